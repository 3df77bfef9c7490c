"""Which policy each role has."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from marl_support.engine.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]
SHARED_ADAPTER = "shared"


class RoleSettings(Settings):
    kind: Literal["trained", "frozen", "scripted", "api"] = "trained"
    model: str | None = None
    adapter: str | None = None
    player: str = "expert"
    api: dict[str, Any] = Field(default_factory=dict)
    trains: tuple[Fraction, Fraction] = (0.0, 1.0)
    """The interval of the RL steps in which the role learns. Before it, `player` acts for the role."""
    optional: bool = False
    """The environment may lack this role, as long as the entry only says `trained` or `scripted`."""

    # None takes the run's own value.
    learning_rate: PositiveFloat | None = None
    lora_rank: PositiveInt | None = None
    temperature: PositiveFloat | None = None


class LineupSettings(Settings):
    name: Literal["joint", "shared_adapter", "frozen_partners", "single_agent"] = "joint"

    @property
    def shares_adapter(self) -> bool:
        return self.name in ("shared_adapter", "single_agent")

    @property
    def freezes_partners(self) -> bool:
        return self.name == "frozen_partners"
