"""MARLOO: the baseline is the mean of the group's other members."""

from marl_support.algorithms.group_relative import GroupRelativeAlgorithm
from marl_support.algorithms.probabilities import WeightedValues


class MARLOO(GroupRelativeAlgorithm):
    def compute_baseline(self, group: WeightedValues, index: int) -> float:
        """One draw is left out, however many were merged into `group.values[index]`."""
        return (group.mean * group.size - group.values[index]) / (group.size - 1)
