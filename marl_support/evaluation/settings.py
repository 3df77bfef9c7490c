"""The settings of `evaluate`."""

from typing import Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, StrictBool

from marl_support.engine.settings import Settings


class EpisodeSettings(Settings):
    episodes: PositiveInt = 300
    trials: PositiveInt = 1
    """One trial is greedy. Several are sampled, and give pass^k."""
    split: Literal["validation", "test"] = "test"
    batch_size: PositiveInt = 32
    """Episodes that run together and are then stored."""


class EvaluationSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    team: str = Field("expert", min_length=1)
    """A scripted player, `untrained`, `api`, or the directory of a run or an export."""
    against: str | None = None
    """A second team, compared on the same scenarios."""
    step: NonNegativeInt | Literal["best", "last"] | None = None
    """The checkpoint of `team`. None is its `adapters/` directory."""
    scripted: list[str] = Field(default_factory=list)
    """Roles that the expert plays in both teams."""
    url: str | None = Field(None, pattern=r"^https?://[^@?#\s]+$")
    """A `marl-support serve` to run the episodes on."""
    trust_code: StrictBool = False
    """Let a run's stored config name its own environment, reward and transition."""
    eval: EpisodeSettings = EpisodeSettings()
    conversations: Literal["none", "all", "successful"] = "none"
    """Which episodes of `team` to write to `conversations.jsonl`, for `warm_start.dataset`."""
    output_dir: str | None = None
    """None is a directory under `runs/evaluate`, named after the settings."""
