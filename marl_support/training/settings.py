"""The typed settings of a training run."""

import math
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from marl_support.algorithms.settings import LearningSettings
from marl_support.engine.settings import PolicySettings, Settings
from marl_support.policies.settings import Fraction, LineupSettings, RoleSettings
from marl_support.records.run import Summary
from marl_support.rollout.settings import RunnerSettings


class BackendSettings(Settings):
    name: Literal["native", "comlrl", "trl"]


class WarmStartSettings(Settings):
    steps: NonNegativeInt = 110
    """A config's null is this default with a `dataset`, and 0 without one."""
    episodes: PositiveInt = 6
    """For each role and step: the teacher's episodes in which it acts, or the `dataset`'s conversations."""
    teacher: str = "novice"
    draws: PositiveInt = 1
    """How many of the teacher's completions are imitated for each prompt."""
    dataset: Any = None
    """Logged conversations, which replace the teacher."""
    learning_rate: PositiveFloat = 0.0015
    train_loaded_adapters: bool = False

    @model_validator(mode="before")
    @classmethod
    def _resolve_steps(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("steps", 0) is not None:
            return fields
        return fields | {"steps": 0 if fields.get("dataset") is None else cls.model_fields["steps"].default}


class EvalSettings(Settings):
    split: Literal["validation", "test"] = "test"
    episodes: NonNegativeInt = 200
    untrained_episodes: NonNegativeInt = 16
    every: NonNegativeInt | None = 6
    every_episodes: PositiveInt = 24


class WandbSettings(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "marl-support"
    entity: str | None = None
    trees_every: NonNegativeInt = 6


class TrainSettings(LearningSettings, RunnerSettings, PolicySettings):
    backend: BackendSettings
    lineup: LineupSettings = LineupSettings()
    roles: dict[str, RoleSettings]
    init_from: str | None = None
    """A run whose adapters the roles start from."""

    steps: NonNegativeInt = 12
    rl_tokens: PositiveInt | None = None
    trees_per_step: PositiveInt = 12
    max_leaves: PositiveInt = 4096
    rollout_buffer_size: PositiveInt = 64
    epoch_size: PositiveInt = 1024
    update_epochs: PositiveInt = 1
    optimizer: Literal["adamw", "muon"] = "adamw"
    """For the roles' adapters, in the warm start and in RL."""
    learning_rate: PositiveFloat = 0.0002
    warmup_share: Fraction = 0.05
    decay_share: Fraction = 0.3

    warm_start: WarmStartSettings = WarmStartSettings()
    eval: EvalSettings = EvalSettings()
    wandb: WandbSettings = WandbSettings()
    checkpoint_every: PositiveInt = 20
    keep_every: PositiveInt | None = None
    """Keep the adapters of every RL step that is a multiple of this."""
    select_step: Literal["last", "best"] = "last"
    """Whose adapters become the run's result: the last step's, or the best one's by validation."""
    resume: bool = False
    dry_run: bool = False
    seed: NonNegativeInt = 0
    output_dir: str | int

    def count_planned_steps(self, summary: Summary) -> int:
        """`steps`, or fewer if `rl_tokens` runs out first at the rate so far."""
        if not (self.rl_tokens and summary.tokens):
            return self.steps
        return min(self.steps, math.ceil(self.rl_tokens * summary.steps / summary.tokens))

    def get_role(self, name: str) -> RoleSettings:
        return self.roles.get(name, RoleSettings())

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        if self.min_new_tokens > self.max_new_tokens:
            raise ValueError("min_new_tokens is above max_new_tokens. Lower the first or raise the second.")
        if self.lineup.name == "single_agent" and not self.shared_view:
            raise ValueError("lineup=single_agent needs shared_view=true. Without it, use shared_adapter.")
        for name, role in self.roles.items():
            if role.kind == "frozen" and not (role.adapter or self.init_from):
                raise ValueError(
                    f"roles.{name}.kind=frozen needs roles.{name}.adapter=DIRECTORY or init_from."
                )
            if role.trains[0] >= role.trains[1]:
                raise ValueError(f"roles.{name}.trains is [from, to], as fractions of the steps: from < to.")
        return self
