"""An environment whose episodes run on a server."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from marl_support.envs.protocol import Environment, Line, Observation, Split, Step
from marl_support.envs.remote.http_client import CONNECTION_COUNT, ServerClient
from marl_support.errors import CallFailed, UserError
from marl_support.records.prompt import ChatPrompt


@dataclass(frozen=True, slots=True)
class RemoteState:
    seed: int
    session_id: str
    reply: Mapping[str, Any]
    """The server's latest response."""
    call_failed: bool = False
    """An LLM call of the server's transition failed, so the last action was not applied."""

    @property
    def prompt(self) -> str:
        observation = self.reply["observation"]
        return ChatPrompt(observation["messages"]) if "messages" in observation else observation["prompt"]


class RemoteEnv(Environment[RemoteState]):
    """`local` is the same environment in this process. A session cannot branch, so this cannot train.

    Roles act one at a time, even in a simultaneous turn.
    """

    def __init__(self, url: str, local: Environment) -> None:
        self.roles, self.max_turns, self.stop_strings = local.roles, local.max_turns, local.stop_strings
        self.http_schema, self.client = local.get_http_schema(), ServerClient(url)
        self.latest_states: dict[int, RemoteState] = {}
        """The latest state of each open session, by seed."""

    def get_fingerprint_data(self) -> Any:
        return self.client.redacted_url

    def start(self, seed: int, split: Split, progress: float = 1.0) -> RemoteState:
        reply = self.client.send("POST", "/reset", seed=seed, split=split, view=True, evaluation=True)
        state = self.latest_states[seed] = RemoteState(seed, reply["session_id"], reply)
        return state

    def movers(self, state: RemoteState) -> tuple[str, ...]:
        role = self.http_schema.from_wire_name(state.reply["observation"]["active_role"])
        return () if state.reply["done"] else (role,)

    def observe(self, state: RemoteState, role: str) -> Observation:
        fields, view = state.reply["observation"], self.http_schema.view
        source = fields["source"]
        lines, pending = (tuple(map(Line._make, source[name])) for name in ("lines", "pending"))
        data = view.validate_python(fields["view"]) if view else None
        return Observation(role, lines, pending, fields["grammar"], data, source["luck"])

    def step(self, state: RemoteState, answers: Mapping[str, str]) -> Step[RemoteState]:
        ((role, text),) = answers.items()
        try:
            reply = self.client.send(
                "POST", "/step", {"role": role, "text": text}, session_id=state.session_id
            )
        except CallFailed:
            return Step(replace(state, call_failed=True), 0.0)
        state = self.latest_states[state.seed] = RemoteState(state.seed, state.session_id, reply)
        reward, info = reply["reward"], reply["info"]
        return Step(
            state,
            reward["value"],
            reward["breakdown"],
            {self.http_schema.from_wire_name(name): value for name, value in reward["role_reward"].items()},
            **{name: info[name] for name in ("success", "facts", "cause", "cause_kind", "excluded") if info},
        )

    def step_batch(
        self, states: Sequence[RemoteState], actions: Sequence[Mapping[str, str]]
    ) -> list[Step[RemoteState]]:
        with ThreadPoolExecutor(CONNECTION_COUNT) as executor:
            return list(executor.map(self.step, states, actions))

    def close(self) -> None:
        """Delete unfinished sessions and close the connections. A later call reconnects."""
        states, self.latest_states = self.latest_states.values(), {}
        with closing(self.client), suppress(UserError):  # A session that remains expires on its own.
            for state in states:
                if not state.reply["done"]:
                    self.client.send("DELETE", f"/state/{state.session_id}")
