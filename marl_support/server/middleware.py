"""Checks that every HTTP request and WebSocket passes before it reaches a route."""

import asyncio
import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from marl_support.envs.remote.http_client import KEY_HEADER
from marl_support.llm.endpoint import is_loopback
from marl_support.server.json_io import RequestError
from marl_support.server.settings import ServerSettings

POLICY_VIOLATION, GOING_AWAY = 1008, 1001


class AccessMiddleware:
    """Enforces the API key, the origin, `max_body_bytes` and a WebSocket's `idle_seconds`."""

    def __init__(
        self, app: ASGIApp, settings: ServerSettings, render_error: Callable[[RequestError], Response]
    ) -> None:
        self._app = RequestBodyLimitMiddleware(app, settings.max_body_bytes)
        self._key, self._idle_seconds = settings.read_api_key(), settings.idle_seconds
        self._render_error = render_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = None if scope["type"] == "lifespan" else self._check_access(scope)
        if scope["type"] != "websocket":
            await (self._render_error(error) if error else self._app)(scope, receive, send)
        elif error:
            await send({"type": "websocket.close", "code": POLICY_VIOLATION})
        else:
            await self._app(scope, self._add_idle_timeout(receive), send)

    def _check_access(self, scope: Scope) -> RequestError | None:
        headers = Headers(scope=scope)
        if self._key is None:
            # Any web page can make a browser call loopback, and so spend the judge's API budget.
            if "origin" in headers and not _is_loopback_origin(headers["origin"]):
                return RequestError(403, "Pages of other sites may not call this server.")
        elif scope["path"] != "/health":
            offered = (headers.get(KEY_HEADER, ""), headers.get("authorization", "").removeprefix("Bearer "))
            if not any(secrets.compare_digest(key.encode("latin-1"), self._key.encode()) for key in offered):
                return RequestError(401, f"Send the server's API key as {KEY_HEADER} or as a bearer token.")
        return None

    def _add_idle_timeout(self, receive: Receive) -> Receive:
        """OpenEnv never expires a connected session, so an idle client is reported as disconnected."""

        async def receive_with_timeout() -> Message:
            try:
                async with asyncio.timeout(self._idle_seconds):
                    return await receive()
            except TimeoutError:
                return {"type": "websocket.disconnect", "code": GOING_AWAY}

        return receive_with_timeout


def _is_loopback_origin(origin: str) -> bool:
    try:
        return is_loopback(urlsplit(origin).hostname or "")
    except ValueError:
        return False
