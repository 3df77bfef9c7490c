"""The environment server's HTTP routes. Every other path, including `/ws`, belongs to OpenEnv's own app."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

import jsonref
import openenv  # noqa: F401  Its top level is light. A missing extra fails here, before the port opens.
from fastapi import APIRouter, FastAPI, Request, Response
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from marl_support.rollout.env_runner import EnvRunner
from marl_support.server.json_io import Json, RequestError, make_json_response, read_json_body
from marl_support.server.middleware import AccessMiddleware
from marl_support.server.service import EnvService, ResetParameters, RunnerFactory
from marl_support.server.sessions import SessionStore
from marl_support.server.settings import ServerSettings


def create_env_app(
    runner: EnvRunner,
    make_runner: RunnerFactory,
    settings: ServerSettings,
    runner_settings: Mapping[str, Any],
) -> ASGIApp:
    """`runner_settings` are served as `/settings`, so they must hold no secret."""
    service = EnvService(runner, make_runner, SessionStore(settings.max_sessions, settings.idle_seconds))
    public_settings = {**runner_settings, "max_sessions": settings.max_sessions}
    router = _create_router(service, public_settings)
    openenv_app = _LazyOpenEnvApp(service, router)
    app = FastAPI(
        openapi_url=None,
        lifespan=openenv_app.run_lifespan,
        exception_handlers={RequestError: _handle_request_error},
    )
    app.include_router(router)
    app.router.default = openenv_app
    return AccessMiddleware(app, settings, _render_error)


class _LazyOpenEnvApp:
    """OpenEnv's server takes seconds to import, so it loads while our routes already respond."""

    def __init__(self, service: EnvService, router: APIRouter) -> None:
        self._service, self._router = service, router

    @contextlib.asynccontextmanager
    async def run_lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._service.executor.shutdown, wait=False, cancel_futures=True)
            self._app = asyncio.create_task(self._load_app(stack))
            yield
            self._app.cancel()

    async def _load_app(self, stack: contextlib.AsyncExitStack) -> FastAPI:
        module = await asyncio.to_thread(importlib.import_module, "marl_support.server.openenv_app")
        app = module.create_openenv_app(self._service, self._router)
        await stack.enter_async_context(app.router.lifespan_context(app))
        return app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await asyncio.shield(self._app))(scope, receive, send)


def _create_router(service: EnvService, public_settings: Mapping[str, Any]) -> APIRouter:
    router = APIRouter(tags=["Sessions"])
    action_class = service.http_schema.action

    @router.post("/step", openapi_extra=_describe_parameters(action_class, ["session_id"]))
    async def step_episode(request: Request) -> Response:
        """Apply one action in a session. `{"text": ...}` is a model's raw output."""
        body, session_id = await read_json_body(request), request.query_params.get("session_id")
        if "action" in body and (
            "action" not in action_class.model_fields or isinstance(body["action"], dict)
        ):
            return make_json_response(await _step_in_openenv_form(service, session_id, body))
        if session_id is None:
            raise RequestError(422, "Name the session: /step?session_id=ID.")
        return make_json_response(await service.step(session_id, body))

    @router.post(
        "/reset", openapi_extra=_describe_parameters(ResetParameters, [*ResetParameters.model_fields])
    )
    async def reset_episode(request: Request) -> Response:
        """Start an episode in a new session. Each parameter may be in the query or in a JSON body."""
        parameters = {**await read_json_body(request), **request.query_params}
        if "scripted" in request.query_params:
            parameters["scripted"] = ",".join(request.query_params.getlist("scripted"))
        return make_json_response(await service.reset(parameters))

    @router.get("/state/{session_id}")
    async def get_state(session_id: str) -> Response:
        """The active role's view, and the result once there is one."""
        return make_json_response(service.get_state(session_id))

    @router.delete("/state/{session_id}", status_code=204)
    async def delete_session(session_id: str) -> None:
        """End a session."""
        service.sessions.remove(service.sessions.get(session_id).id)

    @router.get("/replay/{session_id}")
    async def get_replay(session_id: str) -> Response:
        """Every step so far."""
        return make_json_response(service.get_replay(session_id))

    @router.get("/settings")
    async def get_settings() -> Response:
        """The environment's fingerprint and settings, the turn order and the transition."""
        return make_json_response(public_settings)

    @router.get("/health")
    async def get_health() -> Response:
        return make_json_response({"status": "healthy"})

    return router


async def _step_in_openenv_form(service: EnvService, session_id: str | None, body: Json) -> Json:
    """As in OpenEnv's own server, a step without a session is applied to a new episode."""
    session_id, action = session_id or body.get("session_id"), body["action"]
    if isinstance(action, dict) and "metadata" not in service.http_schema.action.model_fields:
        action.pop("metadata", None)
    if session_id:
        reply = await service.step(str(session_id), action)
    else:
        parameters = {name: body[name] for name in ResetParameters.model_fields if name in body}
        session_id = (await service.reset(parameters))["session_id"]
        try:
            reply = await service.step(session_id, action)
        finally:
            service.sessions.remove(session_id)
    result = {"observation": reply["observation"], "reward": reply["reward"]["value"], "done": reply["done"]}
    return result | {"metadata": reply["info"]}


def _render_error(error: RequestError) -> Response:
    return make_json_response({"detail": str(error)}, error.status)


async def _handle_request_error(_: Request, error: RequestError) -> Response:
    return _render_error(error)


def _describe_parameters(body_class: type[BaseModel], query_names: list[str]) -> Json:
    schema = jsonref.replace_refs(body_class.model_json_schema(), proxies=False)
    schema.pop("$defs", None)
    return {
        "parameters": [{"name": name, "in": "query", "schema": {"type": "string"}} for name in query_names],
        "requestBody": {"content": {"application/json": {"schema": schema}}},
    }
