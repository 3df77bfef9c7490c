"""The base of algorithms that compare each sample with the other samples for its prompt."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from marl_support.algorithms.advantages import TIE_TOLERANCE, assign_group_advantages
from marl_support.algorithms.base import Algorithm, Metrics
from marl_support.algorithms.probabilities import WeightedValues
from marl_support.errors import UserError
from marl_support.rollout.collector import Rollout
from marl_support.rollout.env_runner import EnvRunner


class GroupRelativeAlgorithm(Algorithm):
    """A subclass implements `compute_baseline`."""

    min_generations: int = 2

    @abstractmethod
    def compute_baseline(self, group: WeightedValues, index: int) -> float:
        """What is subtracted from `group.values[index]`."""

    def compute_group_advantages(self, group: WeightedValues) -> list[float]:
        """Normalisation scales but does not centre, or every baseline would give the same result."""
        settings, scale = self.settings, 1.0
        if settings.advantage_normalization:
            spread = group.std if settings.advantage_scale == "std" else group.mean - min(group.values)
            scale = max(spread, settings.advantage_floor)
        differences = [value - self.compute_baseline(group, at) for at, value in enumerate(group.values)]
        return [0.0 if abs(difference) < TIE_TOLERANCE else difference / scale for difference in differences]

    def validate_settings(self, runner: EnvRunner) -> None:
        if self.get_branching().generations < self.min_generations:
            raise UserError(
                f"algorithm={self.settings.algorithm.name} compares samples, so it needs "
                f"num_generations={self.min_generations} or more. "
                "For a single sample use algorithm=maac, iac or mareinforce."
            )

    def compute_advantages(self, rollouts: Sequence[Rollout]) -> Metrics:
        min_group_size = min(self.get_branching().generations, 2)
        ties = defaultdict(list)
        for rollout in rollouts:
            learning_roles = {role for _, role, _ in rollout.completions}
            for group in assign_group_advantages(
                rollout.tree, self.compute_group_advantages, self.settings, min_group_size
            ):
                if group.role in learning_roles:
                    ties[f"{group.role}/tied_share"].append(float(group.tied))
        return ties
