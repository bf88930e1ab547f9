"""`polygraphy surgeon polyfix-sanitize`."""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib.util
import os
import tempfile
from pathlib import Path
from typing import Any

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args.base import BaseArgs

import polyfix
from polyfix.extension.outputs import ModelTool, OutputArgs, plain_errors, show
from polyfix.process import paused_collector


class DeviceArgs(BaseArgs):
    """
    Deployment: the form in which the model goes to a device.
    """

    def add_parser_args_impl(self) -> None:
        add = self.group.add_argument
        add("--split", action="store_true", help="Write what the HTP cannot run, and all behind it, to NAME.cpu.onnx")
        add(
            "--static-cache",
            type=int,
            metavar="TOKENS",
            help="Have a decoder's KV cache keep its shape from step to step, for a text of up to this many tokens",
        )
        add("--save-context", action="store_true", help="Save the graph that the HTP compiled, as NAME_ctx.onnx")

    def parse_impl(self, args: argparse.Namespace) -> None:
        self.options: dict[str, Any] = {name: getattr(args, name) for name in ("split", "static_cache", "save_context")}


class Sanitize(ModelTool):
    """
    Rewrite what TensorRT refuses or misreads in an ONNX model, and verify the result.

    Exit status: 0 if no blocker is left and each check that ran passed; 3 if the model was written
    with blockers left; 1 on bad input or changed outputs, in which case nothing is written.
    """

    def __init__(self) -> None:
        super().__init__("polyfix-sanitize")

    def get_subscriptions_impl(self) -> list[BaseArgs]:
        return [*super().get_subscriptions_impl(), DeviceArgs()]

    def options(self) -> dict[str, Any]:
        return super().options() | self.arg_groups[DeviceArgs].options

    def add_parser_args_impl(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("model_file", help="The ONNX model, or a folder of them")
        parser.add_argument(
            "-o", "--output", required=True, help="Where to write the fixed model, or a folder. May be the input"
        )
        parser.add_argument("--netron", action="store_true", help="Open the fixed model in Netron, on 127.0.0.1")

    def run_impl(self, args: argparse.Namespace) -> int:
        model, output = Path(args.model_file), Path(args.output)
        if args.output.endswith(("/", os.sep)) and not model.is_dir():
            G_LOGGER.critical(f"Cannot write the output '{args.output}': it names a folder, and the model is one file.")
        if args.netron and model.is_dir():
            G_LOGGER.critical("--netron shows one model, and cannot be used with a folder.")
        if args.netron and importlib.util.find_spec("netron") is None:
            G_LOGGER.critical("--netron needs Netron: pip install netron")
        with plain_errors():
            if model.is_dir():
                from polyfix.extension import folders

                return folders.run(self, model, output, ".onnx", folders.sanitize)
            reports = self.arg_groups[OutputArgs].reports
            atexit.register(gc.freeze)  # the process need not free the graph object by object
            with paused_collector():
                result = polyfix.fix(model, output=output, report=reports, progress=G_LOGGER.info, **self.options())
        written = ", ".join(filter(None, (args.output, result.report.cpu_model, *result.report.context_files)))
        if status := show(result.report):
            G_LOGGER.error(f"Wrote {written}, with blockers left")
        else:
            G_LOGGER.finish(f"Wrote {written}")
        if args.netron:
            _view(output)
        return status


def _view(model: Path) -> None:
    """Netron serves all of a file's folder, so it gets the bytes and an empty one."""
    import netron

    with tempfile.TemporaryDirectory(prefix="polyfix-") as empty:
        content = bytearray(model.read_bytes())
        host, port = netron.serve(str(Path(empty, "fixed.onnx")), content, ("127.0.0.1", 0), browse=True)
        G_LOGGER.info(f"Netron is at http://{host}:{port} until you press Ctrl-C")
        netron.wait()
