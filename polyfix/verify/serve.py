"""Serves calls to one worker module: pickled requests on standard input, pickled replies on standard output."""

import importlib
import os
import queue
import threading
from typing import Any, BinaryIO

from polyfix.verify import wire


def _listen(pipe: BinaryIO, requests: queue.Queue[Any]) -> None:
    try:
        while True:
            requests.put(wire.receive(pipe))
    finally:  # the parent is gone, so a build of many minutes is of no use to anyone
        os._exit(0)


def main(worker: str) -> None:
    pipe, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a DLL does not load while standard input is being read
    os.dup2(2, 1)  # libraries print
    requests: queue.Queue[Any] = queue.Queue()
    module = importlib.import_module(worker)
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    while True:
        wire.send(replies, _answer(module, *requests.get()))  # no variable holds the arrays on into the next call


def _answer(module: Any, name: str, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
    try:
        return True, getattr(module, name)(*arguments)
    except Exception as error:
        return False, str(error) or type(error).__name__
