"""The statistics, against numbers worked out here."""

import math
import random

import pytest
from scipy import stats

from marl_support.envs.support import SupportEnv
from marl_support.evaluation.episodes import compute_paired_difference, compute_result
from marl_support.evaluation.intervals import compute_paired_proportion_interval, compute_wilson_interval
from marl_support.evaluation.metrics import compute_label_scorecards, compute_pass_k, compute_scorecard
from marl_support.records.tree import Branch, Node, Tree


def episode(seed, success, task="a", **facts):
    branch = Branch({"support": 0}, float(success), success=success, facts=facts)
    return Tree(seed, [Node(0, {}, branches=[branch])], {"task": task})


def lost(seed, task="a"):
    return Tree(seed, [Node(0, {}, failed=True)], {"task": task})


def test_pass_k_is_the_mean_over_scenarios():
    wins = {0: 4, 1: 2, 2: 0}
    trees = [episode(seed, trial < count) for seed, count in wins.items() for trial in range(4)]
    assert compute_pass_k(trees) == pytest.approx({1: 1.5 / 3, 2: (1 + 1 / 6) / 3, 3: 1 / 3, 4: 1 / 3})


def test_paired_success_interval_is_bonett_and_prices():
    gain = compute_paired_difference(
        [episode(seed, seed > 0) for seed in range(8)], [episode(seed, False) for seed in range(8)]
    )
    margin = 1.96 * math.sqrt((0.8 + 0.1 - 0.7**2) / 10)
    assert (gain.mean, *gain.interval) == pytest.approx((0.875, 0.7 - margin, 1), abs=1e-3)


@pytest.mark.parametrize("count", [2, 4, 16, 100])
def test_paired_success_interval_covers_the_true_difference(count):
    rng, covered = random.Random(count), 0
    for _ in range(1000):
        differences = rng.choices([1, 0, -1], [0.3, 0.6, 0.1], k=count)
        low, high = compute_paired_proportion_interval(differences)
        assert low < high and low <= sum(differences) / count <= high
        covered += low <= 0.2 <= high
    assert covered >= 930


def make_scored_episode(seed, score, **branch):
    return Tree(seed, [Node(0, {}, branches=[Branch({}, score, **branch)])])


def test_paired_score_interval_is_students():
    after, before = [0.1, 0.9, 0.4, 0.7], [0.0, 0.2, 0.5, 0.1]
    gain = compute_paired_difference(
        *([make_scored_episode(*pair) for pair in enumerate(scores)] for scores in (after, before))
    )
    assert gain.interval == pytest.approx(tuple(stats.ttest_rel(after, before).confidence_interval()))


def test_equal_differences_give_an_interval_with_width_or_none():
    trees = [make_scored_episode(seed, seed / 10) for seed in range(5)]
    low, high = compute_paired_difference(trees, trees).interval
    assert low < 0 < high
    constant = [make_scored_episode(seed, 1.0) for seed in range(5)]
    assert compute_paired_difference(constant, constant) is None


@pytest.mark.parametrize(("successes", "count"), [(0, 1), (3, 10), (200, 200)])
def test_wilson_interval_equals_scipys(successes, count):
    expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(successes / count, count) == pytest.approx(tuple(expected))


def test_an_unjudged_success_counts_with_the_mean_of_the_judged_successes():
    result = compute_result(
        [
            make_scored_episode(0, 0.6, success=True),
            make_scored_episode(1, 1.0, success=True, unjudged=True),
            make_scored_episode(2, 0.0, success=False),
        ]
    )
    assert (result.success, result.score, result.unjudged) == pytest.approx((2 / 3, 0.4, 1))


def test_an_excluded_episode_is_counted_and_enters_no_mean():
    result = compute_result([make_scored_episode(0, 0.5), make_scored_episode(1, 0.0, excluded=True)])
    assert (result.score, result.episodes, result.errors) == (0.5, 1, 1)


def test_a_lost_trial_is_neither_a_win_nor_a_loss():
    card = compute_scorecard([episode(0, True), lost(0), episode(1, True), episode(1, False)], {})
    assert (card.result.episodes, card.result.errors) == (3, 1)
    assert card.pass_k == {1: 0.75, 2: 0.0}


def test_rates_divide_totals_and_are_none_without_an_occasion():
    zero = dict.fromkeys(("right_escalations", "escalations", "needed_escalations", "violations"), 0)
    zero |= dict.fromkeys(("catches", "wrong_drafts", "false_alarms", "right_drafts"), 0)
    episodes = [
        {"escalations": 1, "needed_escalations": 1, "right_escalations": 1, "catches": 3, "wrong_drafts": 3},
        {"escalations": 1, "violations": 2, "wrong_drafts": 1},
        {"needed_escalations": 1},
        {"needed_escalations": 1},
    ]
    card = compute_scorecard(
        [episode(seed, False, **zero | facts) for seed, facts in enumerate(episodes)], SupportEnv.rates
    )
    assert {name: rate.value for name, rate in card.rates.items()} == {
        "violations": 1 / 4,
        "escalation_precision": 1 / 2,
        "escalation_recall": 1 / 3,
        "supervisor_catches": 3 / 4,
        "supervisor_false_alarms": None,
    }
    assert card.rates["escalation_precision"].interval == pytest.approx((0.0945, 0.9055), abs=1e-4)


def test_splits_leave_out_a_value_with_no_whole_episode():
    cards = compute_label_scorecards(
        [episode(0, True), episode(1, False), episode(2, True, "b"), lost(3, "c")], {}
    )["task"]
    assert {task: card.result.success for task, card in cards.items()} == {"a": 0.5, "b": 1.0}
