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
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from polyfix.errors import brief
from polyfix.progress import Progress

CPU_WORKER = "polyfix.verify.cpu_worker"
# The child finds modules where its parent does, and not in the current folder, which may hold an `onnx.py`.
_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from polyfix.verify import serve; serve.main(sys.argv[1])"


class ChildError(Exception):
    """The call raised; the message is that of the exception."""


class ChildCrash(ChildError):
    pass


class ChildTimeout(ChildError):
    pass


class Child:
    """The process starts with the first call, and again after a crash or a timeout."""

    def __init__(self, worker: str, timeout: float, progress: Progress) -> None:
        self._worker, self._timeout, self._progress = worker, timeout, progress
        self._process: subprocess.Popen[bytes] | None = None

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
            process.kill()
            with contextlib.suppress(OSError), process:
                pass

    def call(self, function: str, *arguments: Any) -> Any:
        if self._process is None:
            command = [sys.executable, "-c", _SERVE, self._worker, *filter(None, sys.path)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        process, deadline = self._process, time.monotonic() + self._timeout
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(_exchange, process, (function, arguments))
            try:
                while not wait([reply], min(1, max(0, deadline - time.monotonic()))).done:
                    if time.monotonic() >= deadline:
                        raise ChildTimeout(f"it ran past the time limit of {self._timeout:g} s (--timeout)")
                    self._progress.beat()
            except BaseException:
                process.kill()
                wait([reply])
                self.stop()
                raise
        try:
            succeeded, result = reply.result()
        except (EOFError, OSError, pickle.UnpicklingError):
            status = process.wait()
            self.stop()
            raise ChildCrash(f"its process crashed ({_cause(status)})") from None
        if not succeeded:
            raise ChildError(brief(result, 600))
        return result


def _exchange(process: subprocess.Popen[bytes], request: Any) -> Any:
    assert process.stdin is not None and process.stdout is not None
    pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
    process.stdin.flush()
    return pickle.load(process.stdout)


def _cause(status: int) -> str | None:
    """Windows tells a crash by a code such as 0xc0000005, an access violation."""
    return signal.strsignal(-status) if status < 0 else f"exit status {hex(status) if status > 255 else status}"
