"""The server's address, limits and team."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from marl_support.envs.remote.http_client import KEY_VARIABLE
from marl_support.errors import UserError
from marl_support.llm.endpoint import is_loopback, read_api_key

TEAM_SETTINGS = ("device", "step")


class ServerSettings(BaseModel):
    """The key comes only from the environment, so that no config or command line holds it."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    host: str = Field("127.0.0.1", min_length=1)
    """Any address but loopback needs a key in the environment variable MARL_SUPPORT_API_KEY."""
    port: int = Field(7860, ge=0, le=65535)
    """0 selects any free port."""
    max_sessions: int = Field(1000, ge=1)
    """The most episodes in progress or, for a team, the most completions pending."""
    idle_seconds: float = Field(900.0, gt=0)
    max_body_bytes: int = Field(65536, ge=1)
    team: str | None = Field(None, min_length=1)
    """A run or an export, whose roles are served in place of an environment."""
    device: str = "auto"
    step: NonNegativeInt | Literal["best", "last"] | None = None
    """A checkpoint that the run has kept."""

    def read_api_key(self) -> str | None:
        key = read_api_key(KEY_VARIABLE)
        if key is None and not is_loopback(self.host):
            raise UserError(
                f"host={self.host} can be reached from other machines, so it needs an API key. "
                f"Set {KEY_VARIABLE} to a long random value, or use host=127.0.0.1."
            )
        return key
