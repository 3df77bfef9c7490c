"""What a run asks of a trainer that replaces the native RL step."""

from collections.abc import Callable
from typing import Protocol

from marl_support.algorithms.base import Algorithm
from marl_support.rollout.env_runner import EnvRunner
from marl_support.training.settings import TrainSettings
lazy from marl_support.policies.lineup import Lineup
lazy from marl_support.training.rl_step import StepResult

type StepCallback = Callable[[StepResult], None]


class Backend(Protocol):
    def validate_settings(self, settings: TrainSettings, runner: EnvRunner, algorithm: Algorithm) -> None:
        """Raise `UserError` for what the trainer cannot do. No model is loaded yet."""

    def run_rl(
        self,
        settings: TrainSettings,
        runner: EnvRunner,
        algorithm: Algorithm,
        lineup: Lineup,
        on_step: StepCallback,
    ) -> None:
        """Take `settings.steps` steps. After each, put the new weights in `lineup` and call `on_step`."""
