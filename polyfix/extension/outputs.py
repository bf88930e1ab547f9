"""What `surgeon polyfix-sanitize` and `check polyfix` share: report and folder flags, messages, exit statuses."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import DataLoaderArgs
from polygraphy.tools.args.base import BaseArgs
from polygraphy.tools.base import Tool

import polyfix
from polyfix.extension.arguments import FixArgs, data_options
from polyfix.extension.shapes import ShapeArgs
from polyfix.process import import_onnx_ir, orderly_exit, paused_collector

if TYPE_CHECKING:
    from polyfix.report import Report

EXIT_STATUSES = {"ok": 0, "failed": 1, "blocked": 3}
REPRODUCER_SUFFIX = ".reproducer.onnx"


class OutputArgs(BaseArgs):
    """
    Reports And Folders: what to write besides the summary, and how to work through a folder of models.
    """

    def add_parser_args_impl(self) -> None:
        self.group.add_argument(
            "--report",
            metavar="FILE",
            action="append",
            default=[],
            help="Write a .json or .html report, also if verification fails. Repeatable",
        )
        self.group.add_argument(
            "--jobs",
            metavar="N",
            type=int,
            default=min(4, os.cpu_count() or 1),
            help="How many models of a folder to handle at once. Default: the number of cores, up to 4",
        )

    def parse_impl(self, args: argparse.Namespace) -> None:
        if args.jobs < 1:
            G_LOGGER.critical(f"--jobs must be at least 1, and is {args.jobs}.")
        self.reports: list[str] = args.report
        self.jobs: int = args.jobs


class ModelTool(Tool):
    """A tool that takes a model, or a folder of them, with the options of `polyfix.fix`."""

    def get_subscriptions_impl(self) -> list[BaseArgs]:
        return [FixArgs(), ShapeArgs(), OutputArgs(), DataLoaderArgs(allow_custom_input_shapes=False)]

    def run(self, args: argparse.Namespace) -> int | None:
        return interruptible(super().run, args)

    def options(self) -> dict[str, Any]:
        groups = self.arg_groups
        return groups[FixArgs].options | groups[ShapeArgs].options | data_options(groups[DataLoaderArgs])


def interruptible(command: Callable[[argparse.Namespace], int | None], args: argparse.Namespace) -> int | None:
    """Run the command so that Ctrl-C or SIGTERM ends it with no traceback and no temporary file left."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no letters for the names in some models
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with orderly_exit():
            with paused_collector():
                import_onnx_ir()
            return command(args)
    except KeyboardInterrupt:
        G_LOGGER.error("Interrupted.")
        return 128 + signal.SIGINT


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the command with the message and status 1."""
    from polyfix.report.terminal import printable

    try:
        yield
    except polyfix.PolyfixError as error:
        G_LOGGER.critical("\n".join(map(printable, str(error).split("\n"))))


def show(report: Report) -> int:
    """Log the summary, and give the exit status."""
    from polyfix.report.terminal import summary
    from polyfix.report.wording import status

    code = EXIT_STATUSES[status(report)]
    log = G_LOGGER.warning if code else G_LOGGER.info
    log(summary(report, verbose=G_LOGGER.module_severity.get() <= G_LOGGER.VERBOSE))
    return code
