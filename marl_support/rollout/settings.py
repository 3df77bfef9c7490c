"""The settings of every command that runs an environment."""

from collections.abc import Callable
from typing import Any, Literal

from pydantic import ConfigDict, Field, PositiveInt, StrictBool

from marl_support.engine.settings import Settings


class TransitionSettings(Settings):
    """Any other key is passed to a user's transition that declares it."""

    model_config = ConfigDict(extra="allow")

    mode: str | Callable[..., Any] = "hierarchy"
    sandbox_slice: int | Literal["all"] | None = 1
    expert_model: str | None = None
    expert: dict[str, Any] = Field(
        default={
            "base_url": None,
            "api_key_env": [],
            "max_tokens": 128,
            "timeout": 120,
            "cache_dir": None,
        }
    )


class RunnerSettings(Settings):
    # The environment validates these three groups.
    env: dict[str, Any]
    judge: dict[str, Any]
    customer: dict[str, Any]

    turn_order: Literal["sequential", "simultaneous"] = "sequential"
    num_turns: PositiveInt | None = None
    external: TransitionSettings = TransitionSettings()
    external_prompt_passthrough: StrictBool = False
    shared_view: StrictBool = False
    """Every role's observation holds the lines of all roles."""
