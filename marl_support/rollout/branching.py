"""Where a tree branches, and how widely."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self


@dataclass(frozen=True)
class BranchingConfig:
    """The default is one greedy episode."""

    generations: int = 1
    cross: bool = False
    branch_turns: int | Literal["all"] = "all"
    root_share: float = 0.0
    """The fraction of trees that branch from the first turn, without waiting for a deciding one."""
    stop_above: float | None = None
    """A turn whose mean reward is above this is the last."""
    greedy: bool = True
    merge_decisions: bool = False
    """Draws with the same decision share one branch, which continues with that many draws."""

    def count_branching_turns(self, turns: int) -> int:
        return turns if self.branch_turns == "all" else min(self.branch_turns, turns)

    def list_joint_actions(self, samples: Mapping[str, int]) -> list[dict[str, int]]:
        """Each role's sample in each branch, given how many samples each role has."""
        ranges = list(map(range, samples.values()))
        combinations = itertools.product(*ranges) if self.cross else zip(*ranges, strict=True)
        return [dict(zip(samples, indices, strict=True)) for indices in combinations]

    def approximate_without_merging(self) -> Self:
        """For estimates of cost: G draws of a warm-started team make about sqrt(G) distinct episodes."""
        if not self.merge_decisions:
            return self
        return replace(self, generations=math.ceil(math.sqrt(self.generations)), merge_decisions=False)

    def get_max_leaves(self, roles: int, turns: int) -> int:
        """An upper bound. The exponent stops at 64, far beyond any tree that can be collected."""
        return self.generations ** min((roles if self.cross else 1) * self.count_branching_turns(turns), 64)
