"""MAREINFORCE: the return itself is the advantage."""

from marl_support.algorithms.group_relative import GroupRelativeAlgorithm
from marl_support.algorithms.probabilities import WeightedValues


class MAREINFORCE(GroupRelativeAlgorithm):
    min_generations = 1

    def compute_baseline(self, group: WeightedValues, index: int) -> float:
        return 0.0
