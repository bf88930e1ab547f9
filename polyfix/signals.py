"""Lets a run that is told to stop remove its temporary files first."""

from __future__ import annotations

import contextlib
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
