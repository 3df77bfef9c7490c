"""How likely each branch and sample of a tree is, given the branches' weights."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from marl_support.records.tree import Branch, Node, Tree


class WeightedValues(NamedTuple):
    """The values of a group's members, and their relative weights."""

    values: Sequence[float]
    weights: Sequence[float]

    @property
    def mean(self) -> float:
        return fmean(self.values, self.weights)

    @property
    def size(self) -> float:
        """The number of draws, of which several may be merged into one value."""
        return max(len(self.values), sum(self.weights))

    @property
    def std(self) -> float:
        mean = self.mean
        return math.sqrt(fmean([(value - mean) ** 2 for value in self.values], self.weights))


def list_weighted_branches(node: Node) -> list[tuple[Branch, float]]:
    """The scored branches, each with the number of sampled joint actions that it stands for."""
    return [(branch, branch.weight) for branch in node.scored_branches]


def compute_sample_values(node: Node, role: str, returns: WeightedValues) -> tuple[list[int], WeightedValues]:
    """The indices of `role`'s scored samples, and the mean of `returns` over the branches of each."""
    positions: dict[int, list[int]] = {}
    for position, (branch, _) in enumerate(list_weighted_branches(node)):
        positions.setdefault(branch.choice[role], []).append(position)
    groups = [
        WeightedValues([returns.values[at] for at in own], [returns.weights[at] for at in own])
        for own in positions.values()
    ]
    return list(positions), WeightedValues([g.mean for g in groups], [sum(g.weights) for g in groups])


def assign_loss_weights(tree: Tree, by_reach: bool) -> None:
    """Set each sample's weight to its probability at its node, times that of the node if `by_reach`."""
    reach = {0: 1.0}
    for index, node in enumerate(tree.nodes):
        branches = list_weighted_branches(node) if index in reach else []
        total = sum(weight for _, weight in branches)
        for samples in node.samples.values():
            for sample in samples:
                sample.weight = 0.0
        for branch, weight in branches:
            probability = (reach[index] if by_reach else 1.0) * weight / total
            if branch.child is not None:
                reach[branch.child] = probability
            for role, sample_index in branch.choice.items():
                node.samples[role][sample_index].weight += probability
