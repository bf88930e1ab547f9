"""Runs `polygraphy` as a user would, in this process to spare the imports."""

import contextlib
import io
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


def sanitize(model, output, *flags):
    return polygraphy("surgeon", "polyfix-sanitize", model, "-o", output, *flags)


def saved(text, path, opset=18):
    onnx.save(parse(text, opset), path)
    return path
