"""What a run changes in its process: the answer to SIGTERM, the garbage collector, and what is imported when."""

from __future__ import annotations

import contextlib
import gc
import importlib
import signal
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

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


class _Deferred(types.ModuleType):
    """Stands in for a module until something is read from it."""

    def __getattr__(self, name: str) -> Any:
        self.step_aside()
        return getattr(importlib.import_module(self.__name__), name)

    def step_aside(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]


def import_onnx_ir() -> None:
    """Import onnx-ir without SymPy, which takes longer than all else and serves only arithmetic on dimensions' names.

    onnx-ir gets SymPy when it first uses it. Whoever imports SymPy later gets the real one.
    """
    stand_ins = [_Deferred(name) for name in ("sympy", "onnx_ir._symbolic_shapes")]
    for each in stand_ins:
        sys.modules.setdefault(each.__name__, each)
    try:
        importlib.import_module("onnx_ir")
    finally:
        for each in stand_ins:
            each.step_aside()
