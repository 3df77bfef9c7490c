"""The settings of `env=support`."""

from typing import Any, Literal, Self

from pydantic import ValidationError, field_validator, model_validator

from marl_support.envs.support.domain import Domain
from marl_support.envs.support.domain_schema import DriftSpec
from marl_support.envs.support.policy import Probability, Strict, Weight
from marl_support.envs.support.tasks import TaskName
from marl_support.errors import UserError


class Settings(Strict):
    turn_order: Literal["sequential", "simultaneous"] = "sequential"
    tasks: tuple[TaskName, ...] = ("hierarchy_easy", "hierarchy_medium", "hierarchy_hard")
    weights: tuple[Weight, ...] | None = None
    curriculum: bool = False
    drift_kinds: tuple[str, ...] | None = None
    held_out_drift: tuple[str, ...] = ()
    drift_chance: Probability | None = None
    randomize_rules: bool = False
    handbook: bool = False

    @field_validator("tasks", "drift_kinds", "held_out_drift", mode="before")
    @classmethod
    def _accept_one_name(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if not self.tasks:
            raise ValueError("env.tasks needs at least one task")
        if self.weights is not None and (len(self.weights) != len(self.tasks) or not any(self.weights)):
            raise ValueError(f"env.weights needs {len(self.tasks)} numbers, one for each task, not all zero")
        return self

    @classmethod
    def validate_values(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            if not first["loc"]:
                raise UserError(first["msg"].removeprefix("Value error, ") + ".") from None
            raise UserError(f"env.{first['loc'][0]} cannot be {first['input']!r}. {first['msg']}.") from None

    def select_drift(self, domain: Domain, training: bool) -> tuple[DriftSpec, ...]:
        """The domain's drift events that these settings allow."""
        kinds = [event.kind for event in domain.spec.drift]
        for name in ("drift_kinds", "held_out_drift"):
            if unknown := [kind for kind in getattr(self, name) or () if kind not in kinds]:
                raise UserError(
                    f"env.{name} cannot be {unknown[0]!r}. The domain has: {', '.join(kinds) or 'none'}."
                )
        return tuple(
            event
            for event in domain.active_drift
            if (self.drift_kinds is None or event.kind in self.drift_kinds)
            and not (training and event.kind in self.held_out_drift)
        )

    def get_task_weights(self, progress: float) -> tuple[float, ...]:
        """Each task's weight. A curriculum adds the tasks in the order listed, at even intervals."""
        weights = self.weights or (1.0,) * len(self.tasks)
        if not self.curriculum:
            return weights
        unlocked = 1 + int(max(0.0, progress) * len(weights))
        stage = tuple(weight * (index < unlocked) for index, weight in enumerate(weights))
        return stage if any(stage) else weights
