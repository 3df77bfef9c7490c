"""The settings that algorithms read."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from marl_support.engine.settings import Settings
from marl_support.policies.settings import Fraction


class AlgorithmSettings(Settings):
    """Which algorithm to run. Any other key is an argument of its constructor."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    name: str = "magrpo"
    target: Any = Field(default=None, alias="_target_")
    """An `Algorithm` class, its import path or an instance. It replaces the built-in `name`."""

    @model_validator(mode="before")
    @classmethod
    def _name_after_target(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"name": value}
        fields = dict(value) if isinstance(value, Mapping | AlgorithmSettings) else {"_target_": value}
        target = fields.get("_target_")
        if isinstance(target, str):
            fields["name"] = target.replace(":", ".").rpartition(".")[2]
        elif target is not None:
            fields["name"] = getattr(target, "__name__", type(target).__name__)
        return value if isinstance(value, AlgorithmSettings) else fields


class LearningSettings(Settings):
    algorithm: AlgorithmSettings

    joint_mode: Literal["aligned", "cross"] = "aligned"
    num_generations: PositiveInt | None = None
    """None is the algorithm's own number."""
    branch_turns: PositiveInt | Literal["all"] = 1
    root_share: Fraction = 0.15
    early_termination_threshold: float | None = None
    merge_decisions: bool = False
    """Draws with the same decision share one branch, which continues with that many draws."""

    credit: Literal["team", "role"] = "team"
    role_share: Fraction = 0.5
    advantage_normalization: bool = True
    advantage_scale: Literal["std", "above_worst"] = "std"
    advantage_floor: PositiveFloat = 0.1
    depth_weighting: Literal["reach", "uniform"] = "reach"

    discount: Fraction = 1.0
    critic_type: Literal["v", "q"] = "v"
    critic_learning_rate: PositiveFloat = 0.001

    clip_range: PositiveFloat | None = 0.2
    kl_coef: NonNegativeFloat = 0.02
    entropy_coef: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = 1.0
