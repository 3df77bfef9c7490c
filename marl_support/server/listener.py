"""Run an ASGI app with uvicorn on a socket that is bound first, so that `port=0` can be reported."""

import socket

import uvicorn
from starlette.types import ASGIApp

from marl_support.errors import UserError
from marl_support.llm import event_loop_scope
from marl_support.server.settings import ServerSettings

BANNER = "Serving on "


def create_server(app: ASGIApp, settings: ServerSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        settings.host,
        settings.port,
        log_level="warning",
        ws_max_size=settings.max_body_bytes,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(server: uvicorn.Server) -> None:
    """Print the server's URL, and serve until a signal arrives."""
    with open_listener(server.config.host, server.config.port) as listener, event_loop_scope():
        host, port = listener.getsockname()[:2]
        print(f"{BANNER}http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        server.run([listener])
