"""Run coroutines from synchronous code on a background event loop, also inside a notebook's own loop."""

import asyncio
import atexit
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

lazy from anyio.from_thread import BlockingPortal, start_blocking_portal

from marl_support.errors import CallFailed

THREAD_NAME = "marl-support-event-loop"

type AsyncCallback = Callable[[], Awaitable[None]]


class _BackgroundLoop:
    """It starts on first use, and stops when the last open scope exits."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.scope_count = 0
        self.close_callbacks: set[AsyncCallback] = set()
        self._portal: BlockingPortal | None = None
        self._exit_stack = ExitStack()

    def get_portal(self) -> BlockingPortal:
        with self.lock:
            if self._portal is None:
                self._portal = self._exit_stack.enter_context(start_blocking_portal(name=THREAD_NAME))
            return self._portal

    def stop(self) -> None:
        with self.lock:
            portal, self._portal = self._portal, None
            if portal is not None:
                with self._exit_stack:
                    portal.call(self._shut_down, portal)

    async def _shut_down(self, portal: BlockingPortal) -> None:
        try:
            while self.close_callbacks:
                await self.close_callbacks.pop()()
        finally:
            await portal.stop(cancel_remaining=True)


_background_loop = _BackgroundLoop()
atexit.register(_background_loop.stop)


@contextmanager
def event_loop_scope() -> Iterator[None]:
    """On exit, cancel pending calls, close the clients' connections and join the loop's thread.

    Scopes may nest or overlap, and the last to exit cleans up. A closed client reconnects on its next call.
    """
    with _background_loop.lock:
        _background_loop.scope_count += 1
    try:
        yield
    finally:
        with _background_loop.lock:
            _background_loop.scope_count -= 1
            if _background_loop.scope_count == 0:
                _background_loop.stop()


def register_close_callback(callback: AsyncCallback) -> None:
    """Await `callback` before the background loop stops. On any other loop the caller must call it."""
    if threading.current_thread().name == THREAD_NAME:
        _background_loop.close_callbacks.add(callback)


def gather_calls[Result](calls: Iterable[Awaitable[Result]]) -> list[Result | None]:
    """Each call's result, or None where it raised `CallFailed`."""
    future = start_calls(calls)
    try:
        return future.result()
    finally:
        future.cancel()


def start_calls[Result](calls: Iterable[Awaitable[Result]]) -> Future[list[Result | None]]:
    """`gather_calls` without blocking. The first other exception cancels the remaining calls."""

    async def await_call(call: Awaitable[Result]) -> Result | None:
        try:
            return await call
        except CallFailed:
            return None

    async def await_all() -> list[Result | None]:
        tasks = [asyncio.ensure_future(await_call(call)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    return _background_loop.get_portal().start_task_soon(await_all)
