"""What `--polyfix` means on both `run` and `convert`."""

from __future__ import annotations

import argparse
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polygraphy import config
from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import DataLoaderArgs, ModelArgs, OnnxLoadArgs, TrtConfigArgs, TrtLoadNetworkArgs
from polygraphy.tools.script import Script, inline, make_invocable, safe

from polyfix.extension import internals
from polyfix.extension.arguments import FixArgs
from polyfix.extension.outputs import plain_errors

if TYPE_CHECKING:
    from polyfix.targets.target import Target

BACKEND = "polyfix.extension.backend"
# Polygraphy's flags that a strongly typed network refuses.
_WEAK_TYPING_FLAGS = (
    *("fp16", "bf16", "fp8", "int8", "precision_constraints", "layer_precisions", "tensor_dtypes", "all_tensor_dtypes"),
    "use_dla",
)


def invoke(script: Script, name: str, *args: Any, **kwargs: Any) -> Any:
    """The code that calls one of polyfix's loaders, runners or comparators."""
    script.add_import(imports=[name], frm=BACKEND)
    return make_invocable(name, *args, **kwargs)


def path_of(loader: Any) -> Any:
    return inline(safe("{}.path", loader))


def has_rtx() -> bool:
    return importlib.util.find_spec("tensorrt_rtx") is not None


def is_qnn(target: str | None) -> bool:
    return target is not None and _chosen(target).family == "qnn"


def _chosen(target: str | None) -> Target:
    from polyfix.targets.catalog import choose_target

    with plain_errors():
        return choose_target(target)


class FlagArgs(FixArgs):
    def __init__(self) -> None:
        super().__init__("polyfix-")

    def add_parser_args_impl(self) -> None:
        self.group.add_argument(
            "--polyfix",
            action="store_true",
            help="Rewrite what the target refuses or misreads before it gets the model. --onnxrt keeps the original",
        )
        super().add_parser_args_impl()
        self._add("report", metavar="FILE", action="append", default=[], help="Write a .json or .html report")

    def parse_impl(self, args: argparse.Namespace) -> None:
        super().parse_impl(args)
        self.options["report"] = args.polyfix_report
        self.enabled: bool = args.polyfix
        self._sets_precision = any(
            getattr(args, name, None) not in (None, False, "none") for name in _WEAK_TYPING_FLAGS
        )
        self._takes_over_fp16 = False  # Polygraphy's --fp16, where no builder would act on it
        if not self.enabled and (flags := internals.given_flags(self, args)):
            G_LOGGER.critical(f"{flags[0]} does nothing without --polyfix.")
        for library in self.options["plugins"] if self.enabled else ():
            if not os.path.isfile(library):
                G_LOGGER.critical(f"The plugin library '{library}' does not exist. --polyfix needs its path.")
        kind = self.arg_groups[ModelArgs].model_type
        if self.enabled and kind == "ckpt" and any(Path(self.arg_groups[ModelArgs].path).rglob("*.onnx")):
            G_LOGGER.critical("--polyfix takes one model. For a folder: polygraphy surgeon polyfix-sanitize")
        if self.enabled and not (kind and (kind.is_onnx() or kind.is_tf())):
            G_LOGGER.critical(
                f"--polyfix needs an ONNX model, and got {f'one of the type {kind}' if kind else 'none'}."
            )

    def read_input_files(self) -> None:
        """Have `--load-inputs` take polyfix's formats too, for all that the command runs."""
        data, model = self.arg_groups[DataLoaderArgs], self.arg_groups[ModelArgs]

        def add_to_script(_: object, script: Script, *__: object, **___: object) -> Any:
            shapes = {name: list(meta.shape) for name, meta in model.input_shapes.items()}
            settings = {"shapes": shapes or None, "frozen": list(self.options["freeze"]) or None}
            return script.set_data_loader(invoke(script, "LoadInputs", data.load_inputs_paths, model.path, **settings))

        if data.load_inputs_paths and model.model_type == "onnx":
            internals.around(data, "add_to_script_impl", add_to_script)

    def set_up_tensorrt(self, args: argparse.Namespace) -> None:
        """Switch to TensorRT-RTX if it is the target, or the only one installed. Polygraphy's variable overrules."""
        asked = self.options["target"] is not None and _chosen(self.options["target"]).family == "rtx"
        wanted = has_rtx() and (asked or importlib.util.find_spec("tensorrt") is None)
        if wanted and "POLYGRAPHY_USE_TENSORRT_RTX" not in os.environ and not config.USE_TENSORRT_RTX:
            internals.select_tensorrt(rtx=True)
            self.arg_groups[TrtConfigArgs].parse(args)  # it reads some flags for TensorRT-RTX only
        if self.arg_groups[TrtConfigArgs].fp16 and self._is_strongly_typed(args):
            self._takes_over_fp16, self.arg_groups[TrtConfigArgs].fp16 = True, None
        for profile in self.arg_groups[TrtConfigArgs].profile_dicts:
            for name in self.options["freeze"]:  # TensorRT refuses shapes for an input that is gone
                profile.pop(name, None)
        module = "tensorrt_rtx" if config.USE_TENSORRT_RTX else "tensorrt"
        if not getattr(args, "gen_script", None) and importlib.util.find_spec(module) is None:
            G_LOGGER.critical(f"An engine needs {module}, which is not installed. `convert -o x.onnx` does not.")

    def _is_strongly_typed(self, args: argparse.Namespace) -> bool:
        if config.USE_TENSORRT_RTX or getattr(args, "strongly_typed", False):
            return True
        target = self.options["target"]
        return _chosen(None if is_qnn(target) else target).within("trt>=11 rtx")

    def original(self, script: Script, *, marked_outputs: bool) -> Any:
        """The model's path, which leaves the weights on disk; else the loader that Polygraphy's flags ask for."""
        load = self.arg_groups[OnnxLoadArgs]
        if load.must_use_onnx_loader(disable_custom_outputs=not marked_outputs):
            return load.add_to_script(script, disable_custom_outputs=not marked_outputs)
        return self.arg_groups[ModelArgs].path

    def fixed(self, script: Script, target: str | None, *, marked_outputs: bool, **more: Any) -> Any:
        """The name of the loader of the fixed model."""
        options = self.options | self._shapes(target) | self._data(script) | more
        options["target"] = target or ("trt-rtx" if config.USE_TENSORRT_RTX else None)
        options["check"] = self.options["check"] or more.get("check", "none")
        options["scripts"] = self.scripts
        options["fp16"] |= self._takes_over_fp16 and not is_qnn(target)
        if is_qnn(target):  # on a run with both, the libraries are for --trt
            del options["plugins"]
        usual = {"verify": True, "timeout": 1800, "strict": True}
        given = {k: v for k, v in options.items() if (v != usual[k] if k in usual else v)}
        source = self.original(script, marked_outputs=marked_outputs)
        return script.add_loader(invoke(script, "FixOnnx", source, **given), "fixed_onnx")

    def _shapes(self, target: str | None) -> dict[str, Any]:
        if is_qnn(target):
            given = self.arg_groups[ModelArgs].input_shapes.items()
            return {"input_shapes": {k: list(v.shape) for k, v in given if k not in self.options["freeze"]}}
        profiles = self.arg_groups[TrtConfigArgs].profile_dicts
        return {"profile": [{name: list(map(list, three)) for name, three in each.items()} for each in profiles]}

    def _data(self, script: Script) -> dict[str, Any]:
        data = self.arg_groups[DataLoaderArgs]
        if data.is_using_random_data():
            return {"value_ranges": dict(data.val_range or {}), "seed": data.seed}
        return {"data": data.add_to_script(script)}

    def feed_tensorrt(self, model: Callable[[Script], Any]) -> None:
        """Have TensorRT parse the file that `model(script)` loads. Given a path, it finds external weights."""

        def add_to_script(stock: Callable[[Script], Any], script: Script) -> Any:
            if config.USE_TENSORRT_RTX:
                script.append_preimport(safe(f"from {BACKEND} import select_tensorrt\nselect_tensorrt(rtx=True)"))
            if self.options["plugins"]:
                script.append_preimport(safe(f"from {BACKEND} import prepare_for_plugins\nprepare_for_plugins()"))
            path, network = model(script), self.arg_groups[TrtLoadNetworkArgs]
            typing = network.strongly_typed
            if self.enabled and not (typing or self._sets_precision or config.USE_TENSORRT_RTX):
                typing = inline(invoke(script, "NeedsStrongTyping", path))
            with (
                internals.replaced(network, strongly_typed=typing),
                internals.replaced(self.arg_groups[ModelArgs], path=path),
                internals.replaced(self.arg_groups[OnnxLoadArgs], must_use_onnx_loader=lambda **_: False),
            ):
                return stock(script)

        internals.around(self.arg_groups[TrtLoadNetworkArgs], "add_to_script_impl", add_to_script)
