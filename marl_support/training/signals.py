"""Turn Ctrl-C and SIGTERM into a request to stop after the current step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM sets the event. A second one has its usual effect."""
    stop_event = threading.Event()
    defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    if threading.current_thread() is not threading.main_thread():
        defaults = {}
    # A launcher or application that handles a signal itself keeps it.
    replaced = {
        number: handler for number, handler in defaults.items() if signal.getsignal(number) == handler
    }

    def restore_handlers() -> None:
        for number, handler in replaced.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        print("\nStopping after this step. Press Ctrl-C again to quit at once.", flush=True)
        stop_event.set()
        restore_handlers()

    for number in replaced:
        signal.signal(number, request_stop)
    try:
        yield stop_event
    finally:
        restore_handlers()
