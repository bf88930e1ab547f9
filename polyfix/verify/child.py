"""Calls a worker module in a child process, with a time limit, since runtimes and compilers can crash or hang.

A worker imports nothing heavy of polyfix, which keeps a child quick to start.
"""

from __future__ import annotations

import contextlib
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from polyfix.errors import brief
from polyfix.progress import Progress
from polyfix.verify import wire

CPU_WORKER = "polyfix.verify.cpu_worker"
# The child finds modules where its parent does, and not in the current folder, which may hold an `onnx.py`.
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from polyfix.verify import serve; serve.main(sys.argv[1])"
_POLL_SECONDS = 0.2


class ChildError(Exception):
    """The call raised; the message is that of the exception."""


class ChildCrash(ChildError):
    pass


class ChildTimeout(ChildError):
    pass


@dataclass(frozen=True)
class _Call:
    request: tuple[str, tuple[Any, ...]]
    reply: Future[tuple[bool, Any]]
    deadline: float


class Child:
    """The process starts with the first call, and again after a crash or a timeout."""

    def __init__(self, worker: str, timeout: float, progress: Progress) -> None:
        self._worker, self._timeout, self._progress = worker, timeout, progress
        self._process: subprocess.Popen[bytes] | None = None
        self._ahead: deque[_Call] = deque()

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            self._ahead.clear()
            process.kill()
            self._exchanges.shutdown(cancel_futures=True)
            with contextlib.suppress(OSError), process:
                pass

    def ahead(self, function: str, *arguments: Any) -> None:
        """Have the child begin a call that will come next. If another one comes, the process is started anew."""
        if self._process is None:
            command = [sys.executable, "-c", _SERVE, self._worker, *filter(None, sys.path)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            self._exchanges = ThreadPoolExecutor(1)
        reply = self._exchanges.submit(_exchange, self._process, (function, arguments))
        self._ahead.append(_Call((function, arguments), reply, time.monotonic() + self._timeout))

    def call(self, function: str, *arguments: Any) -> Any:
        if self._ahead and self._ahead[0].request != (function, arguments):
            self.stop()
        if not self._ahead:
            self.ahead(function, *arguments)
        process, call = self._process, self._ahead.popleft()
        assert process is not None
        try:
            while not wait([call.reply], min(_POLL_SECONDS, max(0, call.deadline - time.monotonic()))).done:
                if time.monotonic() >= call.deadline:
                    raise ChildTimeout(f"it ran past the time limit of {self._timeout:g} s (--timeout)")
                self._progress.beat()
            succeeded, result = call.reply.result()
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            self.stop()
            raise ChildCrash(f"its process crashed ({_cause(status)})") from None
        except BaseException:
            self.stop()
            raise
        if not succeeded:
            raise ChildError(brief(result, 600))
        return result


def _exchange(process: subprocess.Popen[bytes], request: Any) -> Any:
    assert process.stdin is not None and process.stdout is not None
    wire.send(process.stdin, request)
    return wire.receive(process.stdout, may_spill=True)


def _cause(status: int) -> str | None:
    """Windows tells a crash by a code such as 0xc0000005, an access violation."""
    return signal.strsignal(-status) if status < 0 else f"exit status {hex(status) if status > 255 else status}"
