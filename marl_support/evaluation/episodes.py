"""Run held-out episodes, and summarise them."""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from marl_support.envs.protocol import Environment, Split
from marl_support.errors import UserError
from marl_support.evaluation.intervals import (
    compute_paired_proportion_interval,
    compute_paired_score_interval,
    compute_wilson_interval,
)
from marl_support.policies.base import Team
from marl_support.records.run import Difference, Result
from marl_support.records.tree import Tree
from marl_support.rollout.branching import BranchingConfig
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner

BATCH_SIZE = 64


def get_held_out_seeds(env: Environment, split: Split, episodes: int) -> Sequence[int]:
    """The same scenarios for every team. A finite split may be sorted, so it is sampled as a whole."""
    size = env.get_split_size(split)
    if size is None or size <= episodes:
        return range(episodes if size is None else size)
    # A shuffle, unlike `sample`, makes a smaller evaluation a subset of a larger one.
    indices = list(range(size))
    random.Random(f"held-out {split}").shuffle(indices)
    return sorted(indices[:episodes])


def run_episodes(
    runner: EnvRunner, team: Team, seeds: Sequence[int], split: Split, trial: int | None = None
) -> Iterator[Tree]:
    """One episode for each scenario: greedy, or sampled when it is one trial of several."""
    return itertools.chain.from_iterable(run_episode_batches(runner, team, seeds, split, trial))


def run_episode_batches(
    runner: EnvRunner, team: Team, seeds: Sequence[int], split: Split, trial: int | None = None
) -> Iterator[list[Tree]]:
    branching = BranchingConfig(greedy=trial is None)
    for batch in itertools.batched(seeds, BATCH_SIZE, strict=False):
        rollouts = collect_rollouts(runner, team, batch, split, branching, [f"{trial} {s}" for s in batch])
        yield [rollout.tree for rollout in rollouts]


def compute_outcome(tree: Tree) -> tuple[float, float]:
    """A tree's probability of success and its mean score. A truncated episode did not succeed."""
    leaves = list(tree.leaves())
    return (
        sum(probability * bool(branch.success) for branch, _, probability in leaves),
        sum(probability * score for _, score, probability in leaves),
    )


def defines_success(trees: Sequence[Tree]) -> bool:
    return any(branch.success is not None for tree in trees for branch, _, _ in tree.leaves())


def compute_result(
    trees: Sequence[Tree], env_fingerprint: str | None = None, split_size: int | None = None
) -> Result:
    """Episodes with no result, after a failed API call or a reward of None, are errors and not failures."""
    scored = [tree for tree in trees if not tree.failed]
    if not scored:
        raise UserError(
            "No episode has a result: an API call failed in each, or its reward was None. "
            "Check the endpoint and its key, or the reward."
        )
    outcomes = list(map(compute_outcome, scored))
    success = fmean(success for success, _ in outcomes) if defines_success(scored) else None
    scenario_count = len({tree.seed for tree in scored})
    return Result(
        success=success,
        score=_compute_mean_score(scored, outcomes),
        episodes=len(scored),
        interval=None if success is None else compute_wilson_interval(success, scenario_count),
        errors=len(trees) - len(scored),
        unjudged=sum(tree.unjudged for tree in scored),
        env_fingerprint=env_fingerprint,
        split_size=split_size,
        scenarios=scenario_count,
    )


def _compute_mean_score(trees: Sequence[Tree], outcomes: Sequence[tuple[float, float]]) -> float:
    """An unjudged episode counts with the mean of the judged ones of its outcome, if there are any."""
    judged = defaultdict(list)
    for tree, (success, score) in zip(trees, outcomes, strict=True):
        if not tree.unjudged:
            judged[success].append(score)
    return fmean(
        fmean(judged[success]) if tree.unjudged and success in judged else score
        for tree, (success, score) in zip(trees, outcomes, strict=True)
    )


def compute_paired_difference(after: Sequence[Tree], before: Sequence[Tree]) -> Difference | None:
    """`after` minus `before` on the scenarios that both ran, or None if these give no interval."""
    by_success = defines_success([*after, *before])

    def average_trials(trees: Sequence[Tree]) -> dict[int, float]:
        trials = defaultdict(list)
        for tree in trees:
            if not tree.failed and (by_success or not tree.unjudged):
                trials[tree.seed].append(compute_outcome(tree)[0 if by_success else 1])
        return {seed: fmean(values) for seed, values in trials.items()}

    later, earlier = average_trials(after), average_trials(before)
    differences = [later[seed] - earlier[seed] for seed in later if seed in earlier]
    if len(differences) < 2:
        return None
    if by_success:
        interval = compute_paired_proportion_interval(differences)
        return Difference("success", fmean(differences), interval, len(differences))
    scores = [*later.values(), *earlier.values()]
    score_interval = compute_paired_score_interval(differences, max(scores) - min(scores))
    return score_interval and Difference("score", fmean(differences), score_interval, len(differences))
