import random
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch

from marl_support.algorithms.advantages import assign_group_advantages
from marl_support.engine.sampling import Generation
from marl_support.envs.protocol import Environment, Line, Observation, Step
from marl_support.policies.base import Policy
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training import metrics
from tests.engine import models
from tests.training import game


class IndexPolicy(Policy):
    """The k-th sample of every request is the digit k."""

    def generate(self, requests):
        return [[Generation(str(index)) for index in range(request.count)] for request in requests]


class PathEnv(Environment):
    """The state is the actions so far, and `get_reward` gives each state's reward or None."""

    def __init__(self, roles, turns, get_reward, sequential=False, deciding=lambda state: True):
        self.roles, self.max_turns, self.get_reward, self.sequential = roles, turns, get_reward, sequential
        self.deciding = deciding

    def start(self, seed, split, progress=1.0):
        return ""

    def movers(self, state):
        if len(state) == len(self.roles) * self.max_turns:
            return ()
        return (self.roles[len(state) % len(self.roles)],) if self.sequential else self.roles

    def observe(self, state, role):
        return Observation(role, (Line("path", state),))

    def step(self, state, answers):
        state += "".join(answers.values())
        own = {"a": 4.0 * (state[0] == "0"), "b": 0.0}
        reward, turn_over = self.get_reward(state), len(state) % len(self.roles) == 0
        success = reward == 1 if self.defines_success and not self.movers(state) else None
        return Step(state, reward or 0.0, {}, own, turn_over, success, excluded=reward is None)


def collect_rollout(env, algorithm):
    team = dict.fromkeys(env.roles, IndexPolicy())
    (rollout,) = collect_rollouts(EnvRunner(env), team, [0], "train", algorithm.get_branching())
    return rollout


def build_tree(env, *overrides, root_weights=()):
    """A tree with its advantages and loss weights."""
    # This model has no recipe, so the algorithm keeps its own defaults.
    algorithm = game.make_algorithm("model=smollm2_360m", "branch_turns=all", "root_share=0", *overrides)
    rollout = collect_rollout(env, algorithm)
    root = rollout.tree.nodes[0]
    for sample, branch, weight in zip(root.samples["a"], root.branches, root_weights, strict=False):
        sample.weight = branch.weight = weight
    algorithm.compute_advantages([rollout])
    algorithm.assign_loss_weights(rollout.tree)
    return rollout.tree


def list_groups(tree):
    algorithm = game.make_algorithm()
    return assign_group_advantages(tree, algorithm.compute_group_advantages, algorithm.settings)


def get_advantages(node, role):
    return [sample.advantage for sample in node.samples[role]]


def compute_comlrl_advantages(roles, generations, turns, mode, get_reward):
    """Stock CoMLRL's returns and normalised advantages for the same game, by role and path."""
    from comlrl.trainers.reinforce import MAGRPOConfig, MAGRPOTrainer

    current = {"path": ""}

    def transition(
        prompt, agent_completions, num_agents, prompt_history_per_agent, response_history_per_agent
    ):
        current["path"] = "".join(map("".join, zip(*response_history_per_agent, strict=True)))
        return [current["path"]] * num_agents

    def generate(*_, external_prompts, **__):
        return {
            "prompts": [external_prompts or ""],
            "completions": [list(map(str, range(generations)))],
            "prompt_input_ids": torch.tensor([[9, *map(int, external_prompts or "")]]),
            "completion_input_ids": [[torch.tensor([0, 0])] * generations],
        }

    class Uniform(torch.nn.Linear):
        """Logits of 0 over two tokens: the loss's gradient on them is advantage / (2 G)."""

        def forward(self, input_ids, **_):
            self.logits.append(torch.zeros(1, input_ids.shape[1], 2, requires_grad=True))
            return SimpleNamespace(logits=self.logits[-1])

    config = MAGRPOConfig(
        num_agents=roles, num_generations=generations, num_turns=turns, joint_mode=mode,
        early_termination_threshold=None, rollout_buffer_size=10**6,
    )  # fmt: skip
    trainer = MAGRPOTrainer(
        agents=[models.make_base_model().requires_grad_() for _ in range(roles)],
        num_agents=roles, args=config,
        tokenizer=models.make_tokenizer(), external_transition=transition,
        reward_func=lambda *answers: [get_reward(current["path"] + "".join(text for (text,) in answers))],
    )  # fmt: skip
    trainer._generate_completions_with_external_prompts = generate
    trainer._train_step_returns({"prompt": ""})
    found = {}
    for role, buffer in enumerate(trainer.rollout_buffers):
        for sample in buffer:
            agent = Uniform(1, 1)
            agent.logits = []
            trainer._compute_loss_with_gradients(agent, sample.completions_data, sample.returns).backward()
            path = "".join(map(str, sample.completions_data["prompt_input_ids"][0, 1:].tolist()))
            advantages = [2 * generations * logits.grad[0, -2, 1].item() for logits in agent.logits]
            found["abc"[role], path] = sample.returns, advantages
    return found


@pytest.mark.parametrize(
    ("mode", "roles", "generations", "turns"),
    [
        ("aligned", 3, 4, 2),
        ("aligned", 2, 3, 3),
        ("aligned", 1, 5, 1),
        ("cross", 3, 2, 2),
        ("cross", 2, 3, 2),
        ("cross", 2, 2, 3),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_full_trees_have_comlrls_leaves_returns_and_advantages(mode, roles, generations, turns, seed):
    def get_reward(path):
        return random.Random(f"{seed} {path}").uniform(-1, 1)

    env = PathEnv(tuple("abc"[:roles]), turns, get_reward)
    tree = build_tree(env, f"joint_mode={mode}", f"num_generations={generations}", "advantage_floor=1e-6")

    assert len(list(tree.leaves())) == generations ** (turns * (roles if mode == "cross" else 1))
    expected = compute_comlrl_advantages(roles, generations, turns, mode, get_reward)
    assert len(expected) == roles * len(tree.nodes)
    for node in tree.nodes:
        for role, path in node.prompts.items():
            returns, advantages = expected[role, path]
            sums = [sum(b.value for b in node.branches if b.choice[role] == at) for at in range(generations)]
            assert sums == pytest.approx(returns, abs=1e-9)
            assert get_advantages(node, role) == pytest.approx(advantages, abs=1e-3)


def test_good_review_of_bad_draft_has_positive_advantage():
    # Draft 0 is sound and draft 1 is wrong. Review 0 approves and review 1 rejects.
    rewards = {"00": 1.0, "01": 0.6, "10": -0.4, "11": 0.4}
    env = PathEnv(("a", "b"), 1, lambda path: rewards.get(path, 0.0), sequential=True)
    tree = build_tree(env, "joint_mode=cross", "advantage_normalization=false")
    drafts, of_sound, of_wrong = tree.nodes
    assert get_advantages(drafts, "a") == pytest.approx([0.4, -0.4])
    assert get_advantages(of_wrong, "b") == pytest.approx([-0.4, 0.4])
    assert get_advantages(of_sound, "b") == pytest.approx([0.2, -0.2])


def test_in_aligned_order_later_roles_sample_once_and_inherit_the_drafts_advantage():
    env = PathEnv(("a", "b"), 1, lambda path: float(path == "20"), sequential=True)
    tree = build_tree(env, "advantage_normalization=false")
    assert get_advantages(tree.nodes[0], "a") == [-0.25, -0.25, 0.75, -0.25]
    assert [get_advantages(node, "b") for node in tree.nodes[1:]] == [[-0.25], [-0.25], [0.75], [-0.25]]


def test_turns_before_the_branching_carry_no_loss_and_later_ones_inherit():
    env = PathEnv(("a",), 3, lambda path: float(path == "010"), deciding=lambda state: len(state) > 0)
    tree = build_tree(env, "branch_turns=1", "num_generations=2")
    assert [get_advantages(node, "a") for node in tree.nodes] == [[None], [-1.0, 1.0], [-1.0], [1.0]]


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ("magrpo", [value / 3.5**0.5 for value in (-2, -1, 0, 3)]),
        ("mareinforce", [1, 2, 3, 6]),
        ("marloo", [-8 / 3, -4 / 3, 0, 4]),
        ("maremax", [-5, -4, -3, 0]),
    ],
)
def test_each_baseline_under_its_default_settings(algorithm, expected):
    tree = build_tree(PathEnv(("a",), 1, lambda path: [1, 2, 3, 6][int(path)]), f"algorithm={algorithm}")
    assert get_advantages(tree.nodes[0], "a") == pytest.approx(expected)


@pytest.mark.parametrize(("wins", "expected"), [(1, [3, -1, -1, -1]), (3, [1 / 3, 1 / 3, 1 / 3, -1])])
def test_scaling_above_the_worst_makes_a_rare_success_count_most(wins, expected):
    env = PathEnv(("a",), 1, lambda path: 0.7 if int(path) < wins else -0.2)
    tree = build_tree(env, "advantage_scale=above_worst")
    assert get_advantages(tree.nodes[0], "a") == pytest.approx(expected)


def test_ties_are_exactly_zero_and_near_ties_stay_small():
    tree = build_tree(PathEnv(("a",), 2, lambda path: 0.35), "num_generations=3")
    assert {advantage for node in tree.nodes for advantage in get_advantages(node, "a")} == {0.0}
    assert [group.tied for group in list_groups(tree)] == [True] * 4
    tree = build_tree(PathEnv(("a",), 1, lambda path: 0.35 + 1e-4 * int(path)), "num_generations=2")
    assert get_advantages(tree.nodes[0], "a") == pytest.approx([-5e-4, 5e-4])


@pytest.mark.parametrize(("weighting", "late"), [("reach", 1 / 16), ("uniform", 1 / 4)])
def test_depth_weighting(weighting, late):
    tree = build_tree(PathEnv(("a",), 2, lambda path: int(path[-1])), f"depth_weighting={weighting}")
    assert [{sample.weight for sample in node.samples["a"]} for node in tree.nodes] == [{1 / 4}] + [
        {late}
    ] * 4


def test_role_credit_mixes_in_each_roles_own_reward():
    env = PathEnv(("a", "b"), 1, lambda path: float(path == "11"))
    tree = build_tree(env, "credit=role", "num_generations=2", "advantage_normalization=false")
    assert get_advantages(tree.nodes[0], "a") == [0.75, -0.75]
    assert get_advantages(tree.nodes[0], "b") == [-0.25, 0.25]


def test_a_node_whose_mean_reward_passes_the_threshold_is_the_last():
    env = PathEnv(("a",), 3, lambda path: float(path[0] == "1" and len(path) == 2))
    tree = build_tree(env, "num_generations=2", "early_termination_threshold=0.5")
    assert [node.prompts["a"] for node in tree.nodes] == ["", "0", "1", "00", "01"]


def test_metrics_weigh_each_branch_by_its_probability():
    tree = build_tree(PathEnv(("a",), 2, lambda path: int(path[-1]) * len(path)), "num_generations=2")
    row = metrics.compute_tree_metrics([tree], ["a"])
    assert row["score"] == fmean(score for _, score, _ in tree.leaves()) == 1.5
    assert (row["turn_1/reward_mean"], row["turn_2/reward_mean"]) == (0.5, 1.0)
    assert (row["turn_1/expected_return"], row["turn_2/expected_return"]) == (1.5, 1.0)


def get_weights(node, role):
    return [sample.weight for sample in node.samples[role]]


@pytest.mark.parametrize(
    ("algorithm", "expected"), [("magrpo", [-2, None, -1, 3]), ("marloo", [-3, None, -1.5, 4.5])]
)
def test_excluded_sample_enters_neither_the_baseline_nor_the_loss(algorithm, expected):
    env = PathEnv(("a",), 1, lambda path: [1, None, 2, 6][int(path)])
    tree = build_tree(env, f"algorithm={algorithm}", "advantage_normalization=false")
    assert get_advantages(tree.nodes[0], "a") == expected
    assert get_weights(tree.nodes[0], "a") == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3])
    row = metrics.compute_tree_metrics([tree], ["a"])
    assert (row["excluded_branches"], row["score"], row["turn_1/reward_mean"]) == (1, 3, 3)


def test_branch_with_only_excluded_continuations_is_excluded():
    env = PathEnv(("a",), 2, lambda path: None if path in ("00", "01", "02") else int(path[0]))
    tree = build_tree(env, "num_generations=3", "advantage_normalization=false")
    assert get_advantages(tree.nodes[0], "a") == [None, -1, 1]
    assert get_advantages(tree.nodes[1], "a") == [None] * 3
    assert metrics.compute_tree_metrics([tree], ["a"])["excluded_branches"] == 3


def test_sample_of_weight_three_equals_three_equal_samples():
    weighted = build_tree(
        PathEnv(("a",), 2, lambda path: int(path[0])), "num_generations=2", root_weights=[3, 1]
    )
    repeated = build_tree(PathEnv(("a",), 1, lambda path: 2.0 * (path == "3")))
    assert get_advantages(weighted.nodes[0], "a") == pytest.approx(get_advantages(repeated.nodes[0], "a")[2:])
    assert [get_weights(node, "a") for node in weighted.nodes] == [[3 / 4, 1 / 4], [3 / 8] * 2, [1 / 8] * 2]


def test_rejection_sampling_weighs_every_sample_by_its_successful_episodes():
    env = PathEnv(("a",), 3, lambda path: float(path == "010"), deciding=lambda state: len(state) > 0)
    env.defines_success = True
    tree = build_tree(env, "algorithm=rejection_sampling", "branch_turns=1", "num_generations=2")
    assert [get_advantages(node, "a") for node in tree.nodes] == [[0.5], [0, 1], [0], [1]]


@pytest.mark.parametrize(("rewards", "expected"), [([1, 3, 3, 2], [0, 1, 1, 0]), ([2] * 4, [0] * 4)])
def test_rejection_sampling_accepts_the_best_episodes_if_success_is_undefined(rewards, expected):
    tree = build_tree(PathEnv(("a",), 1, lambda path: rewards[int(path)]), "algorithm=rejection_sampling")
    assert get_advantages(tree.nodes[0], "a") == expected


def test_channel_metric_is_the_probability_that_an_episode_delivers_the_line():
    tree = build_tree(PathEnv(("a",), 3, lambda path: 0.0), "num_generations=2")
    for node in tree.nodes:
        if node.prompts["a"] in ("1", "10", "11", "01"):
            node.marked_lines = {"a": [("hint", "text")]}
    row = metrics.compute_tree_metrics([tree], ["a"], ["hint", "unused"])
    assert (row["channels/hint"], row["channels/unused"]) == (0.75, 0)


def test_fully_merged_node_is_a_tied_group_and_does_not_inherit():
    env = PathEnv(("a",), 2, lambda path: float(path[0] == "1"))
    env.get_decision = lambda state, role, action: "same" if state else action
    tree = build_tree(env, "num_generations=2", "merge_decisions=true")
    assert [get_advantages(node, "a") for node in tree.nodes] == [[-1, 1], [0], [0]]
    assert sorted(group.tied for group in list_groups(tree)) == [False, True, True]
