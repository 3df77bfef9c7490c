"""Merging samples with the same decision changes no expectation."""

import random
from collections import Counter

import pytest

from marl_support import analysis
from marl_support.algorithms.registry import build_algorithm
from marl_support.algorithms.settings import LearningSettings
from marl_support.engine.sampling import Completion, Generation
from marl_support.envs.protocol import Environment, Line, Observation, Step
from marl_support.evaluation.episodes import compute_outcome
from marl_support.policies.base import Policy
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner
from tests.conftest import TINY, command

REWARDS = {"aa": 0.0, "ab": 1.0, "ba": 0.5, "bb": 0.2}


class TwoChoices(Environment):
    """Two roles choose a letter in turn. A digit after the letter is wording, and changes nothing."""

    roles, max_turns, sequential = ("first", "second"), 1, True

    def start(self, seed, split, progress=1.0):
        return ""

    def movers(self, state):
        return self.roles[len(state) :][:1]

    def observe(self, state, role):
        return Observation(role, (Line("task", role),))

    def step(self, state, answers):
        state += answers[self.roles[len(state)]][0]
        return Step(state, REWARDS.get(state, 0.0), turn_over=len(state) == 2)

    def get_decision(self, state, role, action):
        return action[0]


class BiasedCoin(Policy):
    def __init__(self, probability_of_b):
        self.probability_of_b = probability_of_b

    def generate(self, requests):
        return [self.sample_group(random.Random(request.seed), request.count) for request in requests]

    def sample_group(self, rng, count):
        texts = ["ab"[rng.random() < self.probability_of_b] + str(rng.randrange(9)) for _ in range(count)]
        return [Generation(text, Completion([], [ord(text[0])])) for text in texts]


def collect(count, first_probability=0.2, env=TwoChoices, **settings):
    settings = {
        "algorithm": {"name": "magrpo"},
        "num_generations": 6,
        "advantage_normalization": False,
    } | settings
    algorithm = build_algorithm(LearningSettings(**settings))
    team = {"first": BiasedCoin(first_probability), "second": BiasedCoin(0.3)}
    rollouts = collect_rollouts(EnvRunner(env()), team, range(count), "train", algorithm.get_branching())
    algorithm.compute_advantages(rollouts)
    for rollout in rollouts:
        algorithm.assign_loss_weights(rollout.tree)
    return rollouts


def compute_logit_gradient(rollouts):
    """The policy gradient of the first role's logit for b."""
    samples = [sample for rollout in rollouts for sample in rollout.tree.nodes[0].samples["first"]]
    return sum(s.weight * s.advantage * ((s.text[0] == "b") - 0.2) for s in samples) / len(rollouts)


@pytest.mark.parametrize("joint_mode", ["aligned", "cross"])
def test_merging_keeps_the_expected_score_and_gradient(joint_mode):
    rollouts = collect(3000, merge_decisions=True, joint_mode=joint_mode)
    value_a, value_b = 0.3, 0.7 * 0.5 + 0.3 * 0.2
    mean_score = sum(compute_outcome(rollout.tree)[1] for rollout in rollouts) / len(rollouts)
    assert mean_score == pytest.approx(0.8 * value_a + 0.2 * value_b, abs=0.02)
    # The group's own mean as the baseline scales the gradient by 1 - 1/G, with or without merging.
    assert compute_logit_gradient(rollouts) == pytest.approx(5 / 6 * 0.16 * (value_b - value_a), abs=0.004)


def test_each_decision_has_one_sample_with_its_own_completion_and_count():
    merged, plain = collect(20, merge_decisions=True), collect(20, merge_decisions=False)
    for rollout, reference in zip(merged, plain, strict=True):
        root = rollout.tree.nodes[0]
        counts = Counter(sample.text[0] for sample in reference.tree.nodes[0].samples["first"])
        assert {root.samples["first"][b.choice["first"]].text[0]: b.weight for b in root.branches} == counts
        for (node, role, index), completion in rollout.completions.items():
            assert chr(completion.tokens[0]) == rollout.tree.nodes[node].samples[role][index].text[0]


def list_weights(node):
    return [branch.weight for branch in node.branches]


def test_each_merged_draw_continues_with_a_draw_of_its_own():
    trees = [rollout.tree for rollout in collect(30, merge_decisions=True)]
    for tree in trees:
        for branch in tree.nodes[0].branches:
            assert sum(list_weights(tree.nodes[branch.child])) == branch.weight
    assert any(all(len(node.branches) == 2 for node in tree.nodes) for tree in trees)


def test_the_second_role_is_compared_within_its_own_group():
    for rollout in collect(30, first_probability=0.0, merge_decisions=True):
        first, second = rollout.tree.nodes
        assert first.samples["first"][0].advantage == 0
        mean = sum(branch.reward * branch.weight for branch in second.branches) / 6
        for sample in second.samples["second"]:
            assert sample.advantage == pytest.approx(REWARDS["a" + sample.text[0]] - mean)


def test_marloo_leaves_out_one_draw_and_keeps_the_exact_gradient():
    rollouts = collect(3000, merge_decisions=True, algorithm={"name": "marloo"})
    assert compute_logit_gradient(rollouts) == pytest.approx(0.16 * (0.41 - 0.3), abs=0.004)


class BothAtOnce(TwoChoices):
    sequential = False

    def movers(self, state):
        return () if state else self.roles

    def step(self, state, answers):
        state = "".join(answers[role][0] for role in self.roles)
        return Step(state, REWARDS[state])


def test_aligned_roles_that_act_at_once_merge_by_their_joint_decision():
    merged, plain = (collect(20, env=BothAtOnce, merge_decisions=merge) for merge in (True, False))
    for rollout, reference in zip(merged, plain, strict=True):
        (root,), (reference_root,) = rollout.tree.nodes, reference.tree.nodes
        counts = Counter(branch.reward for branch in reference_root.branches)
        assert {branch.reward: branch.weight for branch in root.branches} == counts


def test_the_default_recipe_trains_resumes_and_tabulates_merged_trees(tmp_path):
    settings = [*TINY, "merge_decisions=true", "optimizer=muon", "kl_coef=0", f"output_dir={tmp_path}"]
    command("train", *settings)
    command("train", *settings, "steps=3", "resume=true")
    branches = analysis.load(tmp_path).branches.query("stage == 'train'")
    draw_counts = branches.groupby(["step", "tree", "node"])["weight"].sum()
    assert draw_counts.max() == 12 and branches["weight"].max() > 1
    assert set(branches["step"]) == {1, 2, 3}
