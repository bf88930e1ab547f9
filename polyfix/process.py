"""What a run changes in the process while it lasts: the answer to SIGTERM, and the garbage collector."""

from __future__ import annotations

import contextlib
import gc
import signal
import threading
from collections.abc import Iterator

_REQUESTS_TO_STOP = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def orderly_exit() -> Iterator[None]:
    """Within it, SIGTERM and SIGHUP raise `SystemExit` with the shell's status for them, so `with` blocks unwind.

    A signal that the program already handles or ignores is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()  # no other thread may set a handler
    taken = [number for number in _REQUESTS_TO_STOP if is_main and signal.getsignal(number) == signal.SIG_DFL]

    def leave(received: int, _: object) -> None:
        for number in taken:  # a second signal must not cut the clean-up short
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(128 + received)

    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def paused_collector() -> Iterator[None]:
    """A graph is millions of live objects in cycles, which Python's garbage collector would scan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
