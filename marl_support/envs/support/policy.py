"""The part of a domain that `env.policy` can override: limits, windows and drift events."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from marl_support.envs.support.tasks import TaskName
lazy from marl_support.envs.support.domain_file import load_domain

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1)]


class Strict(BaseModel):
    """Settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Limits(Strict):
    """The largest claim that each role may settle, in one currency. The manager has no limit."""

    support: NonNegativeInt
    supervisor: NonNegativeInt


class Windows(BaseModel):
    """The number of days of each of the domain's windows, by name."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[str, NonNegativeInt]


class DriftEvent(Strict):
    kind: str
    """One of the domain's drift kinds."""
    before_action: tuple[PositiveInt, ...] = Field(default=(1,), min_length=1)
    """It fires just before support's nth action, with n drawn from these."""
    odds: Weight = 1.0
    """Its weight among the events that can affect the ticket."""
    cap: dict[str, NonNegativeInt] = {}
    """For an event that caps a remedy: the cap by currency. Empty keeps the domain's."""


class Policy(Strict):
    """A field that is not set keeps the value of the domain in use, and reads as the default domain's."""

    limits: dict[str, Limits] = Field(default_factory=lambda: load_domain().policy.limits)
    windows: Windows = Field(default_factory=lambda: load_domain().policy.windows)
    drift: tuple[DriftEvent, ...] = Field(default_factory=lambda: load_domain().policy.drift)
    drift_chance: dict[TaskName, Probability] = {}
    """The fraction of a task's scenarios with a drift event, where it differs from the task's own."""


def format_money(amount: float, currency: str) -> str:
    digits = 0 if amount % 1 == 0 else 2
    return f"{'Rs' if currency == 'INR' else currency} {amount:.{digits}f}"
