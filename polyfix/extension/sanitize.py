"""`polygraphy surgeon polyfix-sanitize`."""

from __future__ import annotations

import argparse

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import DataLoaderArgs
from polygraphy.tools.args.base import BaseArgs
from polygraphy.tools.base import Tool

import polyfix
from polyfix.extension.arguments import FixArgs, ShapeArgs, data_options

BLOCKERS_LEFT = 3


class Sanitize(Tool):
    """
    Rewrite what TensorRT refuses or misreads in an ONNX model, and verify the result.

    Exit status: 0 if no blocker is left and each check that ran passed; 3 if the model was written
    with blockers left; 1 on bad input or changed outputs, in which case nothing is written.
    """

    def __init__(self) -> None:
        super().__init__("polyfix-sanitize")

    def get_subscriptions_impl(self) -> list[BaseArgs]:
        return [FixArgs(), ShapeArgs(), DataLoaderArgs(allow_custom_input_shapes=False)]

    def add_parser_args_impl(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("model_file", help="The ONNX model")
        parser.add_argument("-o", "--output", required=True, help="Where to write the fixed model. May be the input")

    def run_impl(self, args: argparse.Namespace) -> int:
        from polyfix.report.terminal import printable, summary

        options = self.arg_groups[FixArgs].options | self.arg_groups[ShapeArgs].options
        options |= data_options(self.arg_groups[DataLoaderArgs])
        try:
            report = polyfix.fix(args.model_file, output=args.output, progress=G_LOGGER.info, **options).report
        except polyfix.PolyfixError as error:
            G_LOGGER.critical("\n".join(map(printable, str(error).split("\n"))))
        text = summary(report, verbose=G_LOGGER.module_severity.get() <= G_LOGGER.VERBOSE)
        if report.ok:
            G_LOGGER.info(text)
            G_LOGGER.finish(f"Wrote {args.output}")
            return 0
        G_LOGGER.warning(text)
        G_LOGGER.error(f"Wrote {args.output}, with blockers left")
        return BLOCKERS_LEFT
