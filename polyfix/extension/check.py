"""`polygraphy check polyfix`."""

from __future__ import annotations

import argparse
import functools
from pathlib import Path

from polygraphy.logger import G_LOGGER

import polyfix
from polyfix.extension.outputs import REPRODUCER_SUFFIX, ModelTool, OutputArgs, plain_errors, show


class Check(ModelTool):
    """
    List all that the target refuses or misreads in an ONNX model, and what polyfix can fix.

    No fixed model is written. A crash of the compiler, or an error that names no node, is narrowed to
    a small reproducer. Exit status: 0 if the model is clean as it is; 3 if it is not; 1 on bad input.
    """

    def __init__(self) -> None:
        super().__init__("polyfix")

    def add_parser_args_impl(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("model_file", help="The ONNX model, or a folder of them")
        parser.add_argument(
            "--reproducer-dir",
            metavar="FOLDER",
            default=".",
            help=f"Where to save a narrowed failure, as MODEL{REPRODUCER_SUFFIX}. Default: the current folder",
        )
        parser.add_argument("--no-narrow", action="store_true", help="Do not narrow a failure of the compiler")

    def run_impl(self, args: argparse.Namespace) -> int:
        model, saved, narrow = Path(args.model_file), Path(args.reproducer_dir), not args.no_narrow
        with plain_errors():
            if model.is_dir():
                from polyfix.extension import folders

                handle = functools.partial(folders.check, narrow=narrow)
                return folders.run(self, model, saved, REPRODUCER_SUFFIX, handle)
            report = polyfix.diagnose(
                model,
                narrow=narrow,
                reproducer=saved / f"{model.stem}{REPRODUCER_SUFFIX}",
                report=self.arg_groups[OutputArgs].reports,
                progress=G_LOGGER.info,
                **self.options(),
            )
        return show(report)
