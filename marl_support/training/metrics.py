"""The metrics of a step's trees."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from marl_support.evaluation.episodes import compute_result
from marl_support.records.run import Result
from marl_support.records.tree import Tree

logger = logging.getLogger(__name__)
DATASET_LABEL = "dataset"
"""Validation is also reported for each value of this label."""
TIED_STEPS_BEFORE_WARNING = 10


def format_result(prefix: str, result: Result) -> dict[str, float]:
    success = {} if result.success is None else {f"{prefix}success": result.success}
    return success | {f"{prefix}score": result.score}


def compute_validation_metrics(trees: Sequence[Tree]) -> dict[str, float]:
    metrics = format_result("eval/", compute_result(trees))
    datasets = defaultdict(list)
    for tree in trees:
        if DATASET_LABEL in tree.labels and not tree.failed:
            datasets[tree.labels[DATASET_LABEL]].append(tree)
    for name, own in datasets.items():
        metrics |= format_result(f"eval/{name}/", compute_result(own))
    return metrics


def compute_tree_metrics(
    trees: Sequence[Tree], roles: Sequence[str], channels: Sequence[str] = ()
) -> dict[str, float]:
    """Counts of what could not be scored, and means over the other episodes."""
    scored = [tree for tree in trees if not tree.failed]
    counts: dict[str, float] = {
        "failed_trees": len(trees) - len(scored),
        "unjudged_trees": sum(tree.unjudged for tree in scored),
        "excluded_branches": sum(
            branch.excluded and branch.child is None
            for tree in trees
            for node in tree.nodes
            for branch in node.branches
        ),
    }
    if not scored:
        return counts
    deliveries = {
        f"channels/{kind}": fmean(_compute_delivery_probability(tree, kind) for tree in scored)
        for kind in channels
    }
    return (
        format_result("", compute_result(scored)) | _compute_reward_means(scored, roles) | deliveries | counts
    )


def _compute_reward_means(trees: Sequence[Tree], roles: Sequence[str]) -> dict[str, float]:
    """Each branch counts by its probability of being reached."""
    means: dict[str, float] = defaultdict(float)
    turn_returns: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for tree in trees:
        reach = [probability / len(trees) for probability in tree.reach()]
        turn_starts = {0}
        for index, node in enumerate(tree.nodes):
            branches = node.list_branch_probabilities() if reach[index] else []
            for branch, branch_probability in branches:
                probability = reach[index] * branch_probability
                if branch.child and tree.nodes[branch.child].turn > node.turn:
                    turn_starts.add(branch.child)
                means[f"turn_{node.turn + 1}/reward_mean"] += probability * branch.reward
                for name, value in branch.parts.items():
                    means[f"parts/{name}"] += probability * value
                for role in roles:
                    means[f"{role}/reward"] += probability * branch.own_reward(role)
            if index in turn_starts:
                turn_returns[node.turn + 1].append(
                    (reach[index], sum(p * branch.value for branch, p in branches))
                )
    for turn, reached in turn_returns.items():
        probabilities, returns = zip(*reached, strict=True)
        means[f"turn_{turn}/reward_mean"] /= sum(probabilities)
        means[f"turn_{turn}/expected_return"] = fmean(returns, probabilities)
    return dict(means)


def _compute_delivery_probability(tree: Tree, kind: str) -> float:
    """The probability that a line of `kind` is in some role's prompt during an episode."""
    reach, undelivered, probability = tree.reach(), {0}, 0.0
    for index, node in enumerate(tree.nodes):
        if index not in undelivered:
            continue
        if any(line_kind == kind for lines in node.marked_lines.values() for line_kind, _ in lines):
            probability += reach[index]
        else:
            undelivered |= {branch.child for branch in node.branches if branch.child}
    return probability


class TieMonitor:
    """Warns when all of a role's groups have tied for several steps in a row."""

    def __init__(self, roles: Sequence[str]) -> None:
        self._roles, self._tied_steps = roles, Counter[str]()

    def check_step(self, metrics: Mapping[str, float]) -> None:
        for role in self._roles:
            if (tied_share := metrics.get(f"{role}/tied_share")) is None:
                continue
            self._tied_steps[role] = self._tied_steps[role] + 1 if tied_share == 1 else 0
            if self._tied_steps[role] == TIED_STEPS_BEFORE_WARNING:
                truncated_share = metrics.get(f"{role}/truncated_share", 0.0)
                advice = (
                    f"{truncated_share:.0%} of its completions reach max_new_tokens, so raise that first."
                    if truncated_share > 0.5
                    else "If it has not mastered the task, raise entropy_coef or num_generations."
                )
                logger.warning(
                    f"Every group of {role} has tied for {TIED_STEPS_BEFORE_WARNING} steps, so the reward "
                    f"teaches it nothing. {advice}"
                )
