"""The settings of `compare`, `perturb` and `crossplay`."""

from typing import Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, StrictBool

from marl_support.engine.settings import Settings


class OutputSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    output_dir: str | None = None
    overwrite: StrictBool = False
    """Replace files that exist in a given `output_dir`."""


class CompareSettings(OutputSettings):
    run: str | list[str] | None = None
    """A sweep's directory, or a list of directories."""
    baseline: str | None = None
    """A variant's name, value or directory. None is the first variant."""
    metric: Literal["success", "score"] | None = None
    """None is success where the task defines it."""
    group_by: Literal["settings", "directory"] = "settings"


class ReplaySettings(OutputSettings):
    episodes: PositiveInt = 100
    split: Literal["validation", "test"] = "test"
    trust_code: StrictBool = False


class PerturbSettings(ReplaySettings):
    team: str = Field("expert", min_length=1)
    """A scripted player, `untrained`, `api`, or the directory of a run or an export."""
    step: NonNegativeInt | Literal["best", "last"] | None = None


class CrossPlaySettings(ReplaySettings):
    run: str | list[str] | None = None
    """A sweep's directory, or a list of directories."""
