"""`polygraphy run --polyfix`: which model each runner gets."""

from __future__ import annotations

import argparse
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import (
    ComparatorRunArgs,
    DataLoaderArgs,
    ModelArgs,
    OnnxLoadArgs,
    OnnxrtSessionArgs,
    RunnerSelectArgs,
)
from polygraphy.tools.script import Script

from polyfix.extension import internals
from polyfix.extension.comparing import CompareArgs
from polyfix.extension.flag import FlagArgs, invoke, is_qnn, path_of
from polyfix.extension.outputs import interruptible, plain_errors
from polyfix.extension.qnn import QnnArgs
from polyfix.extension.raw import SaveRawArgs

TARGET_RUNNERS = ("trt", "qnn")


class RunArgs(FlagArgs):
    """
    polyfix: fixing the model for the --trt and --qnn runners.
    """

    def parse_impl(self, args: argparse.Namespace) -> None:
        super().parse_impl(args)
        self._compare, select = self.arg_groups[CompareArgs], self.arg_groups[RunnerSelectArgs]
        self._runners = list(select.runners.keys())
        self.arg_groups[QnnArgs].model = lambda script: self._model(script, "qnn")
        self._compare.subject = self._subject
        internals.around(internals.tool("run"), "run_impl", interruptible if self.enabled else operator.call)
        if self.enabled:
            self._check_runners()
            if not args.gen_script and self._runners[0] not in TARGET_RUNNERS:
                self._check_model()
            if "trt" in self._runners:
                self.set_up_tensorrt(args)
        paths = self.arg_groups[DataLoaderArgs].load_inputs_paths
        is_beyond_polygraphy = any(path.lower().endswith((".npy", ".npz", ".txt")) for path in paths)
        needs_inputs = self._compare.reads_inputs or self.arg_groups[SaveRawArgs].folder is not None
        if self.enabled or (needs_inputs and is_beyond_polygraphy):
            self.read_input_files()
        if self.enabled or self._compare.layers:
            self.feed_tensorrt(lambda script: self._model(script, "trt"))
        if self._compare.layers:
            internals.around(self.arg_groups[OnnxrtSessionArgs], "add_to_script_impl", self._onnxrt_session)
        if self.enabled or needs_inputs:
            internals.wrap_runners(select, self._wrap)

    def _check_runners(self) -> None:
        target = self.options["target"]
        if not set(TARGET_RUNNERS) & set(self._runners):
            G_LOGGER.critical(
                "--polyfix fixes the model for --trt or --qnn, and neither is selected; other runners keep the "
                "original. To get the fixed model itself: polygraphy convert MODEL --polyfix -o fixed.onnx"
            )
        if self.options["fixed_outputs"] and set(self._runners) - set(TARGET_RUNNERS):
            G_LOGGER.critical(
                "--polyfix-fixed-outputs changes the outputs' shapes, and the other runners keep the original. "
                "Write the model with polyfix-sanitize --fixed-outputs, and run that."
            )
        if self.options["report"] and set(TARGET_RUNNERS) <= set(self._runners):
            G_LOGGER.critical("--polyfix-report describes one fix, and --trt and --qnn each get their own.")
        if target and (needed := "qnn" if is_qnn(target) else "trt") not in self._runners:
            G_LOGGER.critical(f"--polyfix-target {target} does nothing without --{needed}.")

    def _check_model(self) -> None:
        """Another runner would meet a bad file first, and end in a traceback."""
        from polyfix.files import load_model

        if (model := self.arg_groups[ModelArgs]).model_type.is_onnx() and not self.arg_groups[
            OnnxLoadArgs
        ].must_use_onnx_loader():
            with plain_errors():
                load_model(Path(model.path))

    def _fixed_for(self, script: Script, runner: str) -> Any:
        target = self.options["target"]
        if is_qnn(target) != (runner == "qnn"):
            target = "qnn-htp" if runner == "qnn" else None
        return self.fixed(script, target, marked_outputs=runner == "qnn")

    def _plain_model(self, script: Script, runner: str) -> Any:
        if self.enabled and runner in TARGET_RUNNERS:
            return path_of(self._fixed_for(script, runner))
        return self.original(script, marked_outputs=runner != "trt")

    def _model(self, script: Script, runner: str) -> Any:
        model = self._plain_model(script, runner)
        if not self._compare.layers:
            return model
        settings = {"trt": {"untyped": False}, "qnn": {"fused": True}}.get(runner, {})
        loader = invoke(script, "ExposeTensors", model, **settings)
        return path_of(script.add_loader(loader, "exposed_onnx"))

    def _onnxrt_session(self, stock: Callable[..., Any], script: Script) -> Any:
        return stock(script, self._model(script, "onnxrt"))

    def _subject(self, script: Script) -> dict[str, Any]:
        """The comparators' arguments that say which models ran."""
        kind = self.arg_groups[ModelArgs].model_type
        if not (kind and kind.is_onnx()):
            return {}
        target = next((runner for runner in self._runners if self.enabled and runner in TARGET_RUNNERS), None)
        return {"model": self._plain_model(script, "onnxrt"), "fixed": target and self._plain_model(script, target)}

    def _wrap(self, script: Script, option: str, runner: Any) -> Any:
        if self.enabled and option in TARGET_RUNNERS:
            runner = invoke(script, "FixedRunner", runner, self._fixed_for(script, option))
        elif self.options["freeze"]:
            runner = invoke(script, "FrozenRunner", runner, self.options["freeze"])
        if self._compare.reads_inputs and len(script.runners) == 1:
            warm_up = self.arg_groups[ComparatorRunArgs].warm_up
            runner = invoke(script, "RecordingRunner", runner, self._compare.inputs(script), warm_up=warm_up)
        return self.arg_groups[SaveRawArgs].wrap(script, option, runner)
