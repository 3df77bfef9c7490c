"""Baseline lineups, settings for each role, and the steps whose adapters a run keeps."""

import json

import pytest

from marl_support import evaluate_team
from marl_support.errors import UserError
from marl_support.policies.lora import LoraPolicy
from marl_support.policies.stored import find_adapters_directory, list_snapshot_steps, load_stored_lineup
from marl_support.records.run import RunFolder
from marl_support.training import metrics
from tests.conftest import TINY, command
from tests.training import game
from tests.training.game import list_rows, read_adapters, train_pair


@pytest.fixture
def sampled_adapters(monkeypatch):
    """The adapter and the temperature of each role in each batch that is sampled, not greedy."""
    batches, generate = [], LoraPolicy.generate

    def record(policy, requests):
        if requests[0].seed is not None:
            batches.append(
                {r.role: (policy.get_adapter(r.role), policy.get_temperature(r.role)) for r in requests}
            )
        return generate(policy, requests)

    monkeypatch.setattr(LoraPolicy, "generate", record)
    return batches


def test_shared_adapter_learns_from_every_role_and_is_stored_once(tmp_path):
    run = train_pair(tmp_path / "run", lineup="shared_adapter", steps=1)
    assert list(read_adapters(run.adapters)) == ["shared"]
    assert run.summary().adapters == load_stored_lineup(run.path, chat=False).adapters
    assert run.summary().adapters == dict.fromkeys(game.ROLES, "shared")
    one_role = train_pair(
        tmp_path / "one", lineup="shared_adapter", steps=1, roles={"second": {"trains": [0, 1e-9]}}
    )
    train_pair(run.path, lineup="shared_adapter", resume=True)
    train_pair(one_role.path, lineup="shared_adapter", resume=True, roles={"second": {"trains": [0, 1e-9]}})
    assert read_adapters(run.adapters) != read_adapters(one_role.adapters)


def test_frozen_partners_sample_from_their_initial_weights(tmp_path, sampled_adapters):
    run = train_pair(tmp_path, lineup="frozen_partners", kl_coef=0, trees_per_step=4)
    expected = [["first", "second_reference"], ["first_reference", "second"]]
    assert [[adapter for adapter, _ in batch.values()] for batch in sampled_adapters] == expected * 2
    assert {(row["first/samples"], row["second/samples"]) for row in list_rows(run)} == {(8, 8)}
    initial, final = read_adapters(find_adapters_directory(run, 0)), read_adapters(run.adapters)
    assert all(initial[role] != final[role] for role in game.ROLES)


@pytest.mark.parametrize(
    "baseline",
    [
        "lineup=shared_adapter",
        "lineup=frozen_partners",
        "lineup=single_agent",
        "algorithm=rejection_sampling",
    ],
)
def test_baseline_stops_at_the_token_budget_and_its_team_loads(baseline, tmp_path):
    run = RunFolder(tmp_path / "run")
    overrides = ["steps=50", "rl_tokens=4000", "eval.every=null", "eval.episodes=2", "trees_per_step=3"]
    command("train", *TINY, *overrides, baseline, f"output_dir={run.path}")
    *earlier, last = (row["tokens"] for row in list_rows(run))
    assert max(earlier, default=0) < 4000 <= last
    result = evaluate_team(run.path, eval={"episodes": 2}, output_dir=tmp_path / "evaluation")
    actual, expected = RunFolder(result.output_directory).trees("team"), run.trees("trained")
    assert [tree.nodes for tree in actual] == [tree.nodes for tree in expected]


def test_role_has_its_own_learning_rate_rank_and_temperature(tmp_path, sampled_adapters):
    roles = {"second": {"learning_rate": 0.001, "lora_rank": 4, "temperature": 0.5}}
    run = train_pair(tmp_path, roles=roles, steps=1)
    assert sampled_adapters == [{"first": ("first", 1.0), "second": ("second", 0.5)}]
    for role, learning_rate, rank in [("first", 0.02, 2), ("second", 0.001, 4)]:
        config = json.loads((run.adapters / role / "adapter_config.json").read_text())
        assert (config["r"], config["lora_alpha"]) == (rank, rank)
        # Adam's first step moves a weight by the learning rate.
        moved = max(
            w.abs().max().item() for name, w in game.read_weights(run, role).items() if "lora_B" in name
        )
        assert list_rows(run)[0][f"{role}/learning_rate"] == learning_rate == pytest.approx(moved, rel=0.01)


@pytest.mark.parametrize("includes_loaded", [False, True])
def test_init_from_loads_every_role_and_skips_the_warm_start_unless_asked(
    includes_loaded, tiny_run, tmp_path
):
    overrides = [
        "steps=0",
        "eval.episodes=2",
        "eval.every=null",
        f"warm_start.train_loaded_adapters={includes_loaded}",
    ]
    command("train", *TINY, *overrides, f"init_from={tiny_run}", f"output_dir={tmp_path}")
    run = RunFolder(tmp_path)
    assert (read_adapters(run.adapters) != read_adapters(tiny_run / "adapters")) == includes_loaded
    assert list(run.summary().eval) == ["warm_start", "trained"]
    assert "Use the same model" in game.get_training_error(
        tmp_path / "other", env={"roles": run.summary().roles[:2]}, init_from=str(tiny_run)
    )


def test_best_step_becomes_the_result_and_the_checkpoint_keeps_the_last(tmp_path, monkeypatch):
    scores = iter([0.1, 0.3, 0.9, 0.2] * 2)
    monkeypatch.setattr(metrics, "compute_validation_metrics", lambda _: {"eval/score": next(scores)})
    settings = {"steps": 5, "eval.every": 2, "keep_every": 3}
    run, last = (train_pair(tmp_path / name, select_step=name, **settings) for name in ("best", "last"))

    assert [row["step"] for row in list_rows(run, "eval")] == [0, 2, 4, 5]
    assert (run.summary().selected_step, last.summary().selected_step, last.summary().best_step) == (
        4,
        None,
        4,
    )
    assert list_snapshot_steps(run) == [0, 3, 4, 5] and {tree.step for tree in run.trees("trained")} == {4}
    assert read_adapters(run.adapters) == read_adapters(find_adapters_directory(last, "best"))
    assert read_adapters(find_adapters_directory(run, "last")) == read_adapters(last.adapters)
    with pytest.raises(UserError, match="the steps 0, 3, 4, 5"):
        find_adapters_directory(run, 2)
    train_pair(run.path, select_step="last", resume=True, **settings)
    assert read_adapters(run.adapters) == read_adapters(last.adapters)


def test_chosen_step_is_evaluated(tiny_run, tmp_path):
    result = evaluate_team(tiny_run, eval={"episodes": 8}, step=0, output_dir=tmp_path)
    actual, expected = (
        RunFolder(result.output_directory).trees("team"),
        RunFolder(tiny_run).trees("warm_start"),
    )
    assert [tree.nodes for tree in actual] == [tree.nodes for tree in expected]


def test_each_validation_file_has_its_own_metrics(tmp_path):
    env = {"validation_dataset": {"short": game.ROWS[:1], "long": game.ROWS[1:4]}}
    row = list_rows(train_pair(tmp_path, env=env, steps=0), "eval")[0]
    assert row["eval/score"] == pytest.approx((row["eval/short/score"] + 3 * row["eval/long/score"]) / 4)
