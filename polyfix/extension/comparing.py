"""The flags of polyfix's comparators."""

from __future__ import annotations

import argparse
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from polygraphy import config
from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import (
    ComparatorCompareArgs,
    CompareFuncSimpleArgs,
    DataLoaderArgs,
    ModelArgs,
    RunnerSelectArgs,
    TrtConfigArgs,
)
from polygraphy.tools.args.base import BaseArgs
from polygraphy.tools.script import Script, safe

from polyfix.extension import internals
from polyfix.extension.flag import invoke
from polyfix.extension.raw import RAW_RUNNER

# Each choice of --compare, with its class and the options that it takes.
_COMPARATORS = {
    "polyfix": ("CompareOutputs", ("precision", "tolerance", "mask", "layers")),
    "polyfix-unordered": ("CompareUnordered", ("precision", "tolerance", "row_axis")),
    "polyfix-boxes": ("CompareBoxes", ("iou", "score_tolerance", "min_score", "box_format", "box_outputs")),
}
_RAW_TYPES = ["float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]


class CompareArgs(BaseArgs):
    """
    polyfix Comparators: --compare polyfix, polyfix-unordered and polyfix-boxes, which say what went wrong.
    """

    subject: Callable[[Script], dict[str, Any]]  # set by RunArgs, which decides what each runner gets

    def add_parser_args_impl(self) -> None:
        for name in _COMPARATORS:
            internals.add_comparison(self.arg_groups[ComparatorCompareArgs], name, functools.partial(self._add, name))

        def add(name: str, text: str, **settings: Any) -> None:
            self.group.add_argument(f"--polyfix-{name}", help=text, default=None, **settings)

        add(
            "precision",
            "The precision that the tolerances suit. Default: the coarsest of the runners, the model and the output",
            choices=["fp32", "tf32", "fp16", "bf16", "int8"],
        )
        add(
            "tolerance",
            "The relative tolerance, for all outputs or by name",
            nargs="+",
            type=_tolerance,
            metavar="[NAME:]VALUE",
        )
        add("mask", "Leave out the positions at which this input is zero", metavar="INPUT")
        add("layers", "Also compare the tensors inside, and name the first node that diverges", action="store_true")
        add("row-axis", "The axis whose order is free. Default: the last but one", type=int, metavar="AXIS")
        add("iou", "The least overlap of matching boxes. Default: 0.9", type=float, metavar="IOU")
        add(
            "score-tolerance",
            "How far the scores of matching boxes may be apart. Default: 0.02",
            type=float,
            metavar="D",
        )
        add("min-score", "Detections up to this score need no match. Default: 0", type=float, metavar="SCORE")
        add("box-format", "Default: xyxy", choices=["xyxy", "xywh", "cxcywh"])
        add("box-outputs", "The boxes, then scores, classes and counts. Default: by shape", nargs="+", metavar="NAME")
        add(
            "raw",
            "Compare with a device's headerless outputs: a folder as qnn-net-run writes it, or [OUTPUT:]FILE. "
            "Give it twice to compare two sets",
            action="append",
            nargs="+",
            metavar="PATH",
        )
        add("raw-type", "The type in those files. Default: the model's", choices=_RAW_TYPES)

    def parse_impl(self, args: argparse.Namespace) -> None:
        self._args = args
        stock, select = self.arg_groups[ComparatorCompareArgs], self.arg_groups[RunnerSelectArgs]
        flags = internals.given_flags(self, args)
        given = [flag.removeprefix("--polyfix-").replace("-", "_") for flag in flags]
        takers = [[name for name, (_, options) in _COMPARATORS.items() if option in options] for option in given]
        tunes_simple = internals.given_flags(self.arg_groups[CompareFuncSimpleArgs], args)
        # Polygraphy's default tolerance is finer than FP16, so no run on the HTP or in FP16 could pass it.
        self._converts = args.polyfix_fp16 or args.polyfix_fp16_io is not None or (args.polyfix and args.fp16)
        in_half = "qnn" in args.runners or self._converts
        if (flags or in_half) and not tunes_simple and not internals.comparison_was_chosen(stock, args):
            stock.compare_funcs = list(dict.fromkeys(names[0] for names in takers if len(names) == 1)) or ["polyfix"]
        chosen = set() if stock.compare_func_script else _COMPARATORS.keys() & stock.compare_funcs
        for flag, names in zip(flags, takers, strict=True):
            if names and chosen.isdisjoint(names):
                G_LOGGER.critical(f"{flag} does nothing without --compare {' or '.join(names)}.")
        if args.polyfix_raw:
            self._require_onnx("--polyfix-raw")
            for index, paths in enumerate(args.polyfix_raw):
                add_runner = functools.partial(self._add_raw_runner, paths)
                internals.select_runner(select, f"{RAW_RUNNER}-{index}", "raw files", add_runner)
        elif args.polyfix_raw_type:
            G_LOGGER.critical("--polyfix-raw-type does nothing without --polyfix-raw.")
        self.layers = bool(args.polyfix_layers)
        if self.layers:
            self._require_onnx("--polyfix-layers")
        only_saves = self.layers and args.save_outputs_path  # every tensor, to be compared on another machine
        if flags and len(select.runners) < 2 and not stock.load_outputs_paths and not only_saves:
            second = ", or a second --polyfix-raw" * bool(args.polyfix_raw)
            G_LOGGER.critical(f"{flags[0]} needs two runs to compare. Add a runner, such as --onnxrt{second}.")
        if chosen:
            internals.around(stock, "add_to_script_impl", functools.partial(self._with_recap, sorted(chosen)))
        self.reads_inputs = bool(chosen - {"polyfix-boxes"}) and bool(select.runners)
        if args.polyfix_raw and not args.runners and (data := self.arg_groups[DataLoaderArgs]).is_using_random_data():
            # Nothing runs, so made-up inputs serve only to go through all the files.
            data.iterations = data.iterations or max(map(_count_runs, args.polyfix_raw))
            self.reads_inputs = False

    def _with_recap(self, chosen: list[str], stock: Callable[..., Any], script: Script, **settings: Any) -> Any:
        success = stock(script, **settings)
        for name in chosen:
            script.append_suffix(safe("{}.recap()", self._add(name, script)))
        return success

    def _require_onnx(self, flag: str) -> None:
        if self.arg_groups[ModelArgs].model_type != "onnx":
            G_LOGGER.critical(f"{flag} needs the ONNX model.")

    def inputs(self, script: Script) -> Any:
        """The name of the script's record of what the runners were fed."""
        streaming = getattr(self.arg_groups[ComparatorCompareArgs], "streaming", False)
        return script.add_loader(invoke(script, "Inputs", last_only=streaming or None), "inputs")

    def _add_raw_runner(self, paths: list[str], script: Script) -> None:
        model = self.subject(script)["model"]
        script.add_runner(invoke(script, "RawRunner", model, paths, dtype=self._args.polyfix_raw_type))

    def _add(self, name: str, script: Script) -> Any:
        comparator, options = _COMPARATORS[name]
        settings = {option: getattr(self._args, f"polyfix_{option}") for option in options}
        if "precision" in settings:
            settings["precision"] = settings["precision"] or self._precision_of_runners()
            settings["tolerance"] = dict(settings["tolerance"] or ()) or None
            settings |= self.subject(script) | {"inputs": self.inputs(script) if self.reads_inputs else None}
        if name == "polyfix" and "trt" not in (runners := self._args.runners):
            settings["on_htp"] = "qnn" in runners or bool(self._args.polyfix_raw) or None
        return script.add_loader(invoke(script, comparator, **settings), name.replace("-", "_") + "_compare")

    def _precision_of_runners(self) -> str | None:
        runners, build = self._args.runners, self.arg_groups[TrtConfigArgs]
        trt = "trt" in runners
        uses = {
            "int8": trt and (build.int8 or build.fp8),
            "bf16": trt and build.bf16,
            "fp16": self._converts or (trt and build.fp16) or ("qnn" in runners and self._args.qnn_precision != "fp32"),
            "tf32": trt and (build.tf32 or config.USE_TENSORRT_RTX),  # on by default in TensorRT-RTX
        }
        return next((precision for precision, used in uses.items() if used), None)


def _count_runs(paths: list[str]) -> int:
    from polyfix.compare.raw import result_folders

    folders = [path for path in map(Path, paths) if path.is_dir()]
    return sum(len(result_folders(folder)) or 1 for folder in folders) + (len(folders) < len(paths))


def _tolerance(argument: str) -> tuple[str, float]:
    name, _, value = argument.rpartition(":")
    with contextlib.suppress(ValueError):
        if float(value) >= 0:
            return name, float(value)
    raise argparse.ArgumentTypeError(f"cannot read {argument!r}: write 0.01 or logits:0.01")
