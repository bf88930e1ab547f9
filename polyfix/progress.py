"""Tells the user what is going on, and that long work is still alive."""

from __future__ import annotations

import time
from collections.abc import Callable

# The pause between two signs of life, at first and once a step has lasted a while.
_SHORT_PAUSE, _LONG_PAUSE, _A_WHILE = 2, 10, 30


class Progress:
    def __init__(self, say: Callable[[str], object] | None = None) -> None:
        self._say = say or (lambda message: None)
        self._step = ""
        self._started = self._spoke = time.monotonic()

    def step(self, message: str) -> None:
        self._step = message
        self._started = self._spoke = time.monotonic()
        self._say(message)

    def beat(self, detail: str = "") -> None:
        """Call this often; it speaks only now and then."""
        now = time.monotonic()
        if now - self._spoke >= (_SHORT_PAUSE if now - self._started < _A_WHILE else _LONG_PAUSE):
            self._spoke = now
            self._say(f"{self._step}: {detail or 'still running'} ({now - self._started:.0f} s)")
