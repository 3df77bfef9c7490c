import copy
import random

import pytest
import torch

from marl_support.algorithms import critic, losses
from marl_support.algorithms.learner import Learner
from marl_support.engine.settings import LoraSettings
from marl_support.errors import UserError
from marl_support.records.run import RunFolder
from marl_support.records.tree import Sample
from tests.conftest import command
from tests.engine import models
from tests.training import game
from tests.training.test_advantages import PathEnv, collect_rollout


def sample_with_wrong_log_probs(policy):
    rng = random.Random(0)
    (generations,) = policy.generate([models.make_request("support", "the order", 6, grammar=models.GRAMMAR)])
    samples = [(Sample("", 0, rng.uniform(-1, 1), rng.random()), one.completion) for one in generations]
    for _, completion in samples:
        completion.log_probs = [value + rng.uniform(-0.5, 0.5) for value in completion.log_probs]
    return samples


def test_objective_equals_its_formula_with_clipping_kl_and_entropy(tmp_path):
    model = models.make_base_model()
    policy = models.make_policy(model, 30, temperature=0.7)
    algorithm = game.make_algorithm("kl_coef=0.3", "entropy_coef=0.1", "clip_range=0.2")
    samples = sample_with_wrong_log_probs(policy)

    actual = losses.accumulate_gradients(algorithm, policy, "support", "supervisor", samples, 2, False)

    trained, reference = (models.load_stock_model(model, policy, role, tmp_path) for role in models.ROLES)
    expected = 0
    for sample, completion in samples:
        log_probs, ref_log_probs = (
            models.compute_plain_distributions(one, completion, 0.7) for one in (trained, reference)
        )
        ratio = (
            models.compute_plain_log_probs(trained, completion, 0.7)
            - torch.tensor(completion.log_probs).to(log_probs)
        ).exp()
        objective = torch.minimum(ratio * sample.advantage, ratio.clamp(0.8, 1.2) * sample.advantage).sum()
        kl, entropy = (
            (log_probs.exp() * (log_probs - ref_log_probs.detach())).sum(),
            -(log_probs.exp() * log_probs).sum(),
        )
        expected = expected - sample.weight / 2 * (objective - 0.3 * kl + 0.1 * entropy)
    expected.backward()
    assert actual.loss == pytest.approx(expected.item(), abs=1e-4)
    models.assert_same_gradients(policy.backbone.parameters("support"), trained)


def test_first_pass_has_a_ratio_of_one_and_replaces_the_samplers_log_probs():
    policy, algorithm = models.make_policy(models.make_base_model()), game.make_algorithm("kl_coef=0")
    samples = sample_with_wrong_log_probs(policy)
    expected = -sum(sample.weight * sample.advantage * len(one.chosen) for sample, one in samples)
    for is_first_pass in (True, False):
        totals = losses.accumulate_gradients(algorithm, policy, "support", None, samples, 1, is_first_pass)
        assert totals.loss == pytest.approx(expected, abs=1e-4)


def test_update_changes_only_its_own_role_and_a_non_finite_loss_changes_nothing():
    policy, algorithm = models.make_policy(models.make_base_model()), game.make_algorithm("kl_coef=0")
    first, second = (Learner(role, policy.backbone) for role in models.ROLES)
    first_before, second_before = copy.deepcopy((first.get_state(), second.get_state()))
    ((generation, *_),) = policy.generate([models.make_request(second.adapter, "the order")])

    def update(learner, advantage):
        samples = [(Sample("", 0, advantage), generation.completion)]
        losses.accumulate_gradients(algorithm, policy, learner.adapter, None, samples, 1)
        learner.apply_gradients(1e-2, 1.0)

    update(second, 1.0)
    assert not any(torch.equal(second.get_state()[name], tensor) for name, tensor in second_before.items())
    with pytest.raises(UserError, match="loss of support is not finite"):
        update(first, float("nan"))
    torch.testing.assert_close(first.get_state(), first_before, atol=0, rtol=0)


def score_constant(first, second):
    return [1.0]


def test_entropy_term_reaches_a_role_whose_groups_all_tie(tmp_path):
    rows = game.list_rows(game.train_pair(tmp_path, score_constant, entropy_coef=0.5, kl_coef=0.1))
    assert [row["first/tied_share"] for row in rows] == [1, 1]
    assert rows[0]["first/grad_norm"] > 1e-3 and rows[1]["first/kl"] > 1e-6


def test_rounding_error_of_the_kl_term_does_not_move_a_tied_role(tmp_path):
    run = game.train_pair(tmp_path, score_constant, kl_coef=0.1)
    assert game.read_adapters(run.adapters) == game.read_adapters(run.checkpoints / "step-000000")


@pytest.mark.parametrize("settings", [{"kl_coef": 0}, {"algorithm": {"skip_tied_samples": True}}], ids=str)
def test_kl_is_absent_when_it_is_not_measured(settings, tmp_path):
    (row,) = game.list_rows(game.train_pair(tmp_path, score_constant, steps=1, **settings))
    assert "first/kl" not in row and row["first/grad_norm"] == 0


def test_tie_warning_names_truncation_when_most_completions_are_truncated(tmp_path, caplog):
    run = game.train_pair(tmp_path, score_constant, steps=10, min_new_tokens=3, kl_coef=0)
    assert {row["first/truncated_share"] for row in game.list_rows(run)} == {1}
    assert "100% of its completions reach max_new_tokens" in caplog.text


def test_kl_is_zero_at_the_first_step_after_a_warm_start_and_then_grows(tiny_run):
    first, second = (row for row in RunFolder(tiny_run).metrics() if row["phase"] == "train")
    assert first["support/grad_norm"] > 0
    assert abs(first["support/kl"]) < 1e-7 < second["support/kl"]


def run_critic(role, values, *overrides):
    """A three-turn chain with the rewards 1, 2 and 3, under a critic that returns `values`."""
    env = PathEnv(("a", "b"), 3, lambda path: len(path) / 2)
    env.format_prompt = lambda state, role, prompt: f"{role} {state}"
    algorithm = game.make_algorithm("algorithm=iac", "discount=0.5", *overrides)
    rollout = collect_rollout(env, algorithm)
    one = critic.Critic(
        role, env.roles, models.make_policy(models.make_base_model()), LoraSettings(), algorithm.settings
    )
    one.compute_values = lambda hidden: 0 * hidden[..., 0] + torch.tensor(values).to(hidden)
    turn_losses = one.accumulate_gradients([rollout], len(rollout.tree.nodes))
    advantages = {r: [node.samples[r][0].advantage for node in rollout.tree.nodes] for r in env.roles}
    return sum(turn_losses) / len(turn_losses), advantages


def test_td_targets_bootstrap_with_the_discount_except_after_the_last_turn():
    # Targets: 1 + 0.5 * 4, 2 + 0.5 * 8 and 3.
    loss, advantages = run_critic(None, [[2.0], [4.0], [8.0]])
    assert advantages == {"a": [1, 2, -5], "b": [1, 2, -5]}
    assert loss == pytest.approx((1 + 4 + 25) / 3)


def test_an_early_terminated_turn_is_not_bootstrapped():
    _, advantages = run_critic(None, [[2.0], [4.0]], "early_termination_threshold=1.5")
    assert advantages["a"] == [1, -2]


def test_an_independent_q_critic_credits_one_role_with_q_minus_v():
    # Targets: 1 + 0.5 * 6, 2 + 0.5 * 2 and 3.
    loss, advantages = run_critic("b", [[1.0, 4.0], [3.0, 6.0], [3.0, 2.0]], "critic_type=q")
    assert advantages == {"a": [None] * 3, "b": [3, 3, -1]}
    assert loss == pytest.approx((9 + 0 + 0 + 9 + 0 + 1) / 3)


def test_updates_come_at_the_buffer_size_and_the_rest_is_flushed_at_the_epochs_end(tmp_path):
    overrides = ["algorithm=maac", "num_turns=2", "rollout_buffer_size=7", "steps=4"]
    run = RunFolder(tmp_path / "run")
    command("train", *game.get_overrides(tmp_path), *overrides, f"output_dir={run.path}")
    steps = [[tree for tree in run.trees("train") if tree.step == step] for step in (1, 2, 3, 4)]
    assert [len(trees) for trees in steps] == [4, 2, 4, 2]
    assert sorted(tree.seed for tree in steps[0] + steps[1]) == list(range(6))
    assert all(len(tree.nodes) == 2 for trees in steps for tree in trees)
