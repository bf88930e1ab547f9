"""Runs `polygraphy` as a user would, in this process to spare the imports."""

import contextlib
import io
import os
import subprocess
import sys
from dataclasses import dataclass

import onnx
from harness import parse
from polygraphy.tools._main import main

FAST = ("--check", "none", "--no-verify")


@dataclass
class Finished:
    status: int
    text: str


def polygraphy(*arguments):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Finished(status, printed.getvalue())


def shell(command, folder):
    """Runs a command line in a process of its own, with this environment's `python` and `polygraphy`."""
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"}
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=environment, **merged)


def sanitize(model, output, *flags):
    return polygraphy("surgeon", "polyfix-sanitize", model, "-o", output, *flags)


def saved(text, path, opset=18):
    onnx.save(parse(text, opset), path)
    return path
