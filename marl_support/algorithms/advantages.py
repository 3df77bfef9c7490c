"""Returns, and advantages that compare the samples of a group."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from marl_support.algorithms.probabilities import (
    WeightedValues,
    compute_sample_values,
    list_weighted_branches,
)
from marl_support.algorithms.settings import LearningSettings
from marl_support.records.tree import Branch, Tree

TIE_TOLERANCE = 1e-9


class Group(NamedTuple):
    """A role's part in the branching at one node."""

    role: str
    node_index: int
    tied: bool


def get_role_reward(branch: Branch, role: str | None, settings: LearningSettings) -> float:
    """The reward that `role` is trained on. None stands for the team."""
    if role is None or settings.credit == "team":
        return branch.reward
    return (1 - settings.role_share) * branch.reward + settings.role_share * branch.own_reward(role)


def is_tied(group: WeightedValues) -> bool:
    return group.size > 1 and max(group.values) - min(group.values) < TIE_TOLERANCE


def compute_role_returns(tree: Tree, role: str | None, settings: LearningSettings) -> list[WeightedValues]:
    """For each node, the undiscounted returns of its scored branches."""
    returns = [WeightedValues([], [])] * len(tree.nodes)
    for index, node in reversed(list(enumerate(tree.nodes))):
        branches = list_weighted_branches(node)
        values = [
            get_role_reward(branch, role, settings) + (returns[branch.child].mean if branch.child else 0.0)
            for branch, _ in branches
        ]
        returns[index] = WeightedValues(values, [weight for _, weight in branches])
    return returns


def assign_group_advantages(
    tree: Tree,
    compare: Callable[[WeightedValues], Sequence[float]],
    settings: LearningSettings,
    min_group_size: int = 2,
) -> set[Group]:
    """Set each sample's advantage, and each branch's advantage for the team.

    A node with fewer than `min_group_size` scored draws inherits from the branch that leads to it.
    """
    groups: set[Group] = set()
    for role in (None, *{role for node in tree.nodes for role in node.prompts}):
        returns = compute_role_returns(tree, role, settings)
        inherited: dict[int | None, tuple[float, int, bool]] = {}
        for index, node in enumerate(tree.nodes):
            branches = node.scored_branches
            if not branches:
                continue
            if returns[index].size >= min_group_size:
                tied = is_tied(returns[index])
                credits = [(advantage, index, tied) for advantage in compare(returns[index])]
            elif index in inherited:
                credits = [inherited[index]] * len(branches)
            else:
                continue
            for branch, credit in zip(branches, credits, strict=True):
                inherited[branch.child] = credit
                if role is None:
                    branch.advantage = credit[0]
            if role is None or role not in node.samples:
                continue
            advantage, source_index, tied = credits[0]
            sample_indices, values = compute_sample_values(node, role, returns[index])
            advantages: Sequence[float] = [advantage]
            if len(sample_indices) > 1 or node.samples[role][sample_indices[0]].weight > 1:
                advantages, tied = compare(values), is_tied(values)
            elif len(branches) > 1:  # Its alternatives were excluded, and the branches compare other roles.
                continue
            groups.add(Group(role, source_index, tied))
            for sample_index, advantage in zip(sample_indices, advantages, strict=True):
                node.samples[role][sample_index].advantage = advantage
    return groups
