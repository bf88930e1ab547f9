"""The flags of the `--qnn` runner."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args.base import BaseRunnerArgs
from polygraphy.tools.script import Script

from polyfix.extension import internals
from polyfix.extension.flag import invoke


class QnnArgs(BaseRunnerArgs):
    """
    QNN Inference: running on Qualcomm's HTP, or its simulator on x86-64, with no fallback to the CPU.
    """

    model: Callable[[Script], Any]  # set by RunArgs, which decides what each runner gets

    def get_name_opt_impl(self) -> tuple[str, str]:
        return "QNN HTP", "qnn"

    def add_parser_args_impl(self) -> None:
        add = self.group.add_argument
        add("--qnn-soc", type=int, metavar="N", help="QNN's number for the SoC. Default: the device's, or 57 (SM8650)")
        add(
            "--qnn-arch",
            type=int,
            choices=[68, 69, 73, 75, 79, 81],
            help="The HTP architecture. Default: that of the SoC",
        )
        add(
            "--qnn-precision",
            choices=["fp16", "fp32"],
            help="What to ask the HTP to compute a float model in. Default: fp16",
        )

    def parse_impl(self, args: argparse.Namespace) -> None:
        self.settings = {"soc": args.qnn_soc, "arch": args.qnn_arch, "precision": args.qnn_precision}
        if "qnn" not in args.runners and (flags := internals.given_flags(self, args)):
            G_LOGGER.critical(f"{flags[0]} does nothing without --qnn.")

    def add_to_script_impl(self, script: Script) -> None:
        script.add_runner(invoke(script, "QnnRunner", self.model(script), **self.settings))
