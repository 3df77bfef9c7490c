"""MAReMax: the baseline is the group's maximum."""

from marl_support.algorithms.group_relative import GroupRelativeAlgorithm
from marl_support.algorithms.probabilities import WeightedValues


class MAReMax(GroupRelativeAlgorithm):
    def compute_baseline(self, group: WeightedValues, index: int) -> float:
        return max(group.values)
