"""OpenEnv's own server, over the same sessions as the HTTP routes."""

import asyncio
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.types import ConcurrencyConfig, EnvironmentMetadata
from pydantic import ConfigDict

from marl_support.server.json_io import Json, RequestError
from marl_support.server.service import EnvService

NAME = "marl-support"
REPLACED_PATHS = ("/reset", "/step", "/health")


class RoleObservation(Observation):
    """The active role's view. An environment's `HttpSchema` may add fields."""

    model_config = ConfigDict(extra="allow")

    active_role: str
    is_done: bool
    prompt: str | None
    grammar: str | None


class SessionEnvironment(Environment):
    """One WebSocket's episode. OpenEnv calls the async methods wherever they are defined."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, service: EnvService, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._service, self._loop = service, loop
        self._session_id: str | None = None

    async def reset_async(self, **settings: Any) -> RoleObservation:
        reply = await self._service.reset(settings, is_claimed=True, replaced_id=self._session_id)
        self._session_id = reply["session_id"]
        return self._make_observation(reply)

    async def step_async(self, action: Action, **_: Any) -> RoleObservation:
        if self._session_id is None:
            # OpenEnv's client reconnects silently after the idle timeout.
            idle_seconds = self._service.sessions.idle_seconds
            raise RequestError(
                409,
                f"Call reset before step. An earlier episode may have expired after {idle_seconds:g} s idle.",
            )
        return self._make_observation(await self._service.step(self._session_id, action.model_extra))

    def reset(self, **settings: Any) -> RoleObservation:
        return asyncio.run_coroutine_threadsafe(self.reset_async(**settings), self._loop).result()

    def step(self, action: Action, **_: Any) -> RoleObservation:
        return asyncio.run_coroutine_threadsafe(self.step_async(action), self._loop).result()

    @property
    def state(self) -> State:
        if self._session_id is None:
            return State()
        return State(episode_id=self._session_id, **self._service.get_state(self._session_id))

    def close(self) -> None:
        """OpenEnv calls this from a worker thread, and only the loop may touch the sessions."""
        if self._session_id:
            self._loop.call_soon_threadsafe(self._service.sessions.remove, self._session_id)

    def get_metadata(self) -> EnvironmentMetadata:
        env = self._service.runner.env
        description = f"{type(env).__name__}, with the roles {', '.join(env.roles)}."
        return EnvironmentMetadata(name=NAME, description=description, version=version(NAME))

    def _make_observation(self, reply: Json) -> RoleObservation:
        reward = dict(reply["reward"] or {"value": None})
        value = reward.pop("value")
        metadata = {"session_id": self._session_id, **reward, **reply["info"]}
        return RoleObservation(**reply["observation"], reward=value, done=reply["done"], metadata=metadata)


def create_openenv_app(service: EnvService, router: APIRouter) -> FastAPI:
    class AnyAction(Action):
        """The service validates it. A failed validator here would make OpenEnv drop the connection."""

        model_config = ConfigDict(extra="allow")

        @classmethod
        def model_json_schema(cls, *arguments: Any, **options: Any) -> dict[str, Any]:
            return service.http_schema.action.model_json_schema(*arguments, **options)

    sessions = service.sessions
    app = create_fastapi_app(
        partial(SessionEnvironment, service, asyncio.get_running_loop()),
        AnyAction,
        RoleObservation,
        concurrency_config=ConcurrencyConfig(
            max_concurrent_envs=sessions.capacity, session_timeout=sessions.idle_seconds
        ),
        env_name=NAME,
        mode="simulation",
    )
    # Our routes respond before this app is reached. They are included so that /docs describes them.
    app.router.routes[:] = [route for route in app.routes if getattr(route, "path", "") not in REPLACED_PATHS]
    app.include_router(router)
    return app
