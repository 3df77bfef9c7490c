"""MAGRPO: the baseline is the group's mean."""

from marl_support.algorithms.group_relative import GroupRelativeAlgorithm
from marl_support.algorithms.probabilities import WeightedValues


class MAGRPO(GroupRelativeAlgorithm):
    def compute_baseline(self, group: WeightedValues, index: int) -> float:
        return group.mean
