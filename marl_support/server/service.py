"""Reset and step, for both HTTP and OpenEnv's WebSocket."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from marl_support.envs.protocol import Environment, Player, Split
from marl_support.envs.remote.http_client import CALL_FAILED_ADVICE
from marl_support.errors import CallFailed, UserError
from marl_support.rollout.env_runner import EnvRunner
from marl_support.server import responses
from marl_support.server.episode import ENV_LOCK, Episode
from marl_support.server.json_io import Json, RequestError
from marl_support.server.sessions import Session, SessionStore

LOGGER = logging.getLogger(__name__)

type RunnerFactory = Callable[[Environment], EnvRunner]
"""Joins one task's environment to the configured transition."""


class ResetParameters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: str | None = Field(None, description="One task, in place of the configured mix.")
    seed: int | None = Field(None, ge=0, lt=2**63, description="If omitted, the server draws one.")
    split: Split = "train"
    scripted: list[str] = Field([], description="The roles that the server plays.")
    player: str = Field("expert", description="The scripted player that plays them.")
    view: bool = Field(False, description="Add the typed view that scripted players read.")
    evaluation: bool = Field(False, description="Continue if the judge fails, and return the final tree.")
    episode_id: str | None = Field(None, description="Accepted from OpenEnv's callers, and not used.")

    @field_validator("scripted", mode="before")
    @classmethod
    def _split_commas(cls, roles: object) -> object:
        return [role for role in roles.split(",") if role] if isinstance(roles, str) else roles

    @model_validator(mode="after")
    def _require_evaluation_seed(self) -> Self:
        if self.evaluation and self.seed is None:
            raise ValueError("evaluation=true needs a seed.")
        return self


class EnvService:
    """Resets and steps run on worker threads, so that a slow model never blocks the event loop."""

    def __init__(self, runner: EnvRunner, make_runner: RunnerFactory, sessions: SessionStore) -> None:
        self.runner, self.sessions, self.http_schema = runner, sessions, runner.env.get_http_schema()
        self._get_task_runner = cache(lambda task: make_runner(self.http_schema.get_task_env(task)))
        runner.env.prepare()
        # A session that waits for an LLM has its own thread, so that it delays no other.
        waits_for_llm = runner.uses_llm or runner.transition.is_async
        self.executor = ThreadPoolExecutor(sessions.capacity if waits_for_llm else 1, "session")

    async def reset(
        self, settings: Mapping[str, Any], *, is_claimed: bool = False, replaced_id: str | None = None
    ) -> Json:
        """The session `replaced_id` is removed only once the new episode has started."""
        try:
            parameters = ResetParameters.model_validate(settings)
        except ValidationError as error:
            raise RequestError.from_validation_error(error) from None
        episode, body = await self._run_in_thread(self._start_episode, parameters)
        if replaced_id:
            self.sessions.remove(replaced_id)
        self.sessions.add(session := Session(episode, is_claimed or parameters.evaluation))
        return {"session_id": session.id, **body}

    async def step(self, session_id: str, action: Any) -> Json:
        """The rewards of scripted steps come with the client's next step, so that the rewards add up."""
        session = self.sessions.get(session_id)
        session.is_claimed = True
        self.sessions.touch(session)
        async with session.lock:
            session.episode, body = await self._run_in_thread(self._step_episode, session, action)
            session.reported_step_count = len(session.episode.history)
            self.sessions.touch(session)
        return body

    def get_state(self, session_id: str) -> Json:
        with _convert_env_errors():
            episode = self.sessions.get(session_id).episode
            return {"session_id": session_id, **responses.build_state_body(self.http_schema, episode)}

    def get_replay(self, session_id: str) -> Json:
        with _convert_env_errors():
            episode = self.sessions.get(session_id).episode
            return {"session_id": session_id, **responses.build_replay_body(self.http_schema, episode)}

    def _start_episode(self, parameters: ResetParameters) -> tuple[Episode, Json]:
        with _reject_invalid_input():
            runner = self.runner if parameters.task is None else self._get_task_runner(parameters.task)
        if runner.env.get_split_size(parameters.split) == 0:
            raise RequestError(422, f"This environment has no {parameters.split} scenarios.")
        seed = secrets.randbits(48) if parameters.seed is None else parameters.seed
        players = self._get_scripted_players(runner.env, parameters)
        episode = Episode.start(
            runner, seed, parameters.split, players, parameters.view, parameters.evaluation
        )
        return episode, responses.build_step_body(self.http_schema, episode, 0 if episode.done else None)

    def _step_episode(self, session: Session, action: Any) -> tuple[Episode, Json]:
        episode, http_schema = session.episode, self.http_schema
        with _reject_invalid_input():
            role, text = http_schema.parse_action(action)
            if episode.done:
                raise RequestError(409, "The episode is over. Call /reset for a new one.")
            if role not in (None, episode.role):
                raise RequestError(409, f"It is the turn of {http_schema.to_wire_name(episode.role)}.")
            if not http_schema.is_raw_text(action):
                with ENV_LOCK:
                    text = http_schema.complete_action(
                        episode.runner.observe(episode.current, episode.role), text
                    )
        episode = episode.apply_action(text)
        return episode, responses.build_step_body(http_schema, episode, session.reported_step_count)

    def _get_scripted_players(self, env: Environment, parameters: ResetParameters) -> dict[str, Player]:
        roles = [self.http_schema.from_wire_name(name) for name in parameters.scripted]
        known_roles = dict.fromkeys([*self.runner.env.roles, *env.roles])
        if not known_roles.keys() >= set(roles):
            names = ", ".join(map(self.http_schema.to_wire_name, known_roles))
            raise RequestError(422, f"scripted takes any of: {names}.")
        if (roles or "player" in parameters.model_fields_set) and parameters.player not in env.players:
            choices = f"player must be one of: {', '.join(env.players)}."
            raise RequestError(422, choices if env.players else "This environment has no scripted player.")
        return dict.fromkeys(roles, env.players[parameters.player]) if roles else {}

    async def _run_in_thread[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        call = _convert_env_errors()(function)
        return await asyncio.get_running_loop().run_in_executor(self.executor, call, *arguments)


@contextmanager
def _reject_invalid_input() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise RequestError.from_validation_error(error) from None
    except UserError as error:
        raise RequestError(422, str(error)) from None


@contextmanager
def _convert_env_errors() -> Iterator[None]:
    try:
        yield
    except RequestError:
        raise
    except CallFailed as error:
        raise RequestError(502, f"{error} {CALL_FAILED_ADVICE}") from None
    except (Exception, SystemExit) as error:
        # The message may quote other roles' actions, so only the operator sees it.
        LOGGER.error("%s", error, exc_info=not isinstance(error, UserError))
        raise RequestError(
            503, "The environment failed on this request. The server's log says why."
        ) from None
