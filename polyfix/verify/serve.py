"""Serves calls to one worker module: pickled requests on standard input, pickled replies on standard output."""

import importlib
import os
import pickle
import queue
import sys
import threading
from typing import Any


def _listen(requests: queue.Queue[Any]) -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:  # the parent is gone, so a build of many minutes is of no use to anyone
        os._exit(0)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    requests: queue.Queue[Any] = queue.Queue()
    module = importlib.import_module(sys.argv[1])
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        name, arguments = requests.get()
        try:
            reply = True, getattr(module, name)(*arguments)
        except Exception as error:
            reply = False, str(error) or type(error).__name__
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    main()
