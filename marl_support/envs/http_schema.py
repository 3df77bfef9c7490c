"""An environment's representation over HTTP: its actions, observations and role names."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, TypeAdapter

from marl_support.errors import UserError
lazy from marl_support.envs.protocol import Environment, Observation, Step


class RawText(BaseModel):
    """A model's raw output. If it is malformed it is penalised, as in training."""

    model_config = ConfigDict(extra="forbid")

    text: str
    role: str | None = None


class HttpSchema:
    """Text in, the prompt out. `Observation.data` may hold the answer, so by default it is not sent."""

    action: type[BaseModel] = RawText
    wire_names: ClassVar[Mapping[str, str]] = {}
    view: ClassVar[TypeAdapter[Any] | None] = None
    """Carries `Observation.data` to a client's scripted players, where that is safe."""

    def is_raw_text(self, body: Any) -> bool:
        """Whether `body` is a `RawText`. A typed action may have a `text` field beside others."""
        if self.action is RawText:
            return True
        has_text = isinstance(body, dict) and "text" in body
        return has_text and ("text" not in self.action.model_fields or body.keys() <= {"text", "role"})

    def parse_action(self, body: Any) -> tuple[str | None, str]:
        """The role that an action claims to be from, and its text. Raises `ValidationError`."""
        action = (RawText if self.is_raw_text(body) else self.action).model_validate(body)
        if isinstance(action, RawText):
            return action.role and self.from_wire_name(action.role), action.text
        return self.get_author(action), action.model_dump_json(exclude_none=True)

    def get_author(self, action: Any) -> str | None:
        return None

    def from_wire_name(self, name: str) -> str:
        return next((role for role, wire in self.wire_names.items() if wire == name), name)

    def to_wire_name(self, role: str) -> str:
        return self.wire_names.get(role, role)

    def get_observation_fields(self, observation: Observation) -> dict[str, Any]:
        return {}

    def get_response_fields(self, observation: Observation) -> dict[str, Any]:
        """The task's own fields at the top level of a reset's or a step's response."""
        return {}

    def get_reward_fields(self, steps: Sequence[Step]) -> dict[str, Any]:
        """The task's own fields of the reward for `steps`, the steps since the client last acted."""
        return {}

    def get_task_env(self, task: str) -> Environment:
        """The environment that plays only `task`, for the `task` parameter of a reset."""
        raise UserError("This environment has no tasks to choose from. Omit task.")

    def complete_action(self, observation: Observation, text: str) -> str:
        """Fill in what a client's action only implies. Raises `UserError` with the reason if it cannot."""
        return text

    def compute_final_score(self, total: float) -> float:
        return total
