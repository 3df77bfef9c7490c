"""A loopback OpenAI-compatible server. Import `llm_server` into a conftest.py to use it as a fixture."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pytest

from tests.llm.service_rules import find_violations


@dataclass
class Reply:
    content: str | list[dict[str, str]] | None = None
    status: int = 200
    finish_reason: str = "stop"
    refusal: str | None = None
    hang: bool = False
    """Send no response until the server shuts down."""
    trickle: bool = False
    """Send one space every 50 ms, without ever finishing the body."""
    raw: str | None = None
    """The whole body, in place of a completion."""
    headers: Mapping[str, str] = field(default_factory=dict)

    def render_body(self) -> str:
        if self.raw is not None:
            return self.raw
        if self.status != 200:
            return json.dumps({"error": {"message": self.content}})
        message = {"role": "assistant", "content": self.content, "refusal": self.refusal}
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        return json.dumps({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})


@dataclass
class Request:
    body: dict[str, Any]
    key: str
    headers: Mapping[str, str] = field(default_factory=dict)
    path: str = ""

    @property
    def prompt(self) -> str:
        return self.body["messages"][-1]["content"]


class MockServer(ThreadingHTTPServer):
    """Sends the replies in `script` first, then calls `respond`. Every request is kept in `requests`.

    A request that the real service would reject gets HTTP 400.
    """

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script: list[Reply | str] = []
        self.respond: Callable[[Request], Reply | str] = lambda request: "ok"
        self.requests: list[Request] = []
        self.extra_parameters: set[str] = set()
        self.closing = threading.Event()

    def settings(self, **overrides: Any) -> dict[str, Any]:
        """Endpoint settings for this server, with no waiting between retries."""
        return {"base_url": self.url, "model": "mock", "backoff": 0.0, **overrides}


class _Handler(BaseHTTPRequestHandler):
    server: MockServer

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        received = {name.lower(): value for name, value in self.headers.items()}
        request = Request(
            body, received.get("authorization", "").removeprefix("Bearer "), received, self.path
        )
        self.server.requests.append(request)
        reply = self._select_reply(request)
        if isinstance(reply, str):
            reply = Reply(reply)
        if reply.hang:
            self.server.closing.wait()
            return
        payload = b" " * 10_000 if reply.trickle else reply.render_body().encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(payload)), **reply.headers}
        with contextlib.suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            while reply.trickle and not self.server.closing.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(payload)

    def _select_reply(self, request: Request) -> Reply | str:
        if violation := next(find_violations(request.body, self.server.extra_parameters), None):
            return Reply(violation, status=400)
        try:
            return self.server.script.pop(0)
        except IndexError:
            return self.server.respond(request)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep test output quiet."""


@contextlib.contextmanager
def run_mock_server() -> Iterator[MockServer]:
    with MockServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@pytest.fixture
def llm_server() -> Iterator[MockServer]:
    with run_mock_server() as server:
        yield server
