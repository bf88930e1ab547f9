"""The targets `trtX.Y` and `trt-rtx`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.facts import NodeView
from polyfix.files.inputs import Feed
from polyfix.ir.traits import RECURRENT
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Check
from polyfix.targets.table import Version
from polyfix.targets.target import Target
from polyfix.targets.tensorrt import check, commands
from polyfix.targets.tensorrt.libraries import list_plugins, usage
from polyfix.targets.tensorrt.limits import TABLE
from polyfix.targets.tensorrt.plugins import Registry
from polyfix.targets.tensorrt.precisions import precisions
from polyfix.verify.child import Child
from polyfix.verify.compiler import Verdict
from polyfix.verify.samples import Sampler

T = ir.DataType
# A later opset alone stops no parser. It reads each node as the newest version of the operator that it knows.
_OPSETS = {
    "trt<10": range(7, 18),
    "trt>=10<10.9": range(9, 21),
    "trt>=10.9<10.14": range(9, 23),
    "trt>=10.14": range(9, 25),
}
_ABSENT_TYPES = {T.DOUBLE: "trt", T.BFLOAT16: "trt<9", T.INT64: "trt<9", T.INT8: "trt<10", T.INT4: "trt<10"}


class TensorRT(Target):
    family, title, flag = "trt", "TensorRT", "trt"
    other_flags: ClassVar[Sequence[str]] = ("tensorrt",)
    bundles: ClassVar[Mapping[str, Version]] = {
        **dict.fromkeys(("jetpack5", "jetpack5.1"), (8, 5)),
        **dict.fromkeys(("jetpack6", "jetpack6.1", "jetpack6.2"), (10, 3)),
        "jetpack6.0": (8, 6),
    }
    releases: ClassVar[Sequence[Version]] = [
        (8, 5),
        (8, 6),
        *((10, n) for n in range(17)),
        *((11, n) for n in range(5)),
    ]
    distributions: ClassVar[Sequence[str]] = ("tensorrt", "tensorrt-cu13", "tensorrt-cu12", "tensorrt-cu11")
    table = TABLE
    is_default = True
    module = "tensorrt"

    plugins: Registry
    _warm: Child | None = None

    def __init__(self, version: Version, *, no_bool: bool = False) -> None:
        super().__init__(version, no_bool=no_bool)
        self.opsets = next((opsets for versions, opsets in _OPSETS.items() if self.within(versions)), self.opsets)
        self.absent_types = frozenset(dtype for dtype, versions in _ABSENT_TYPES.items() if self.within(versions))
        self.short_integers = self.absent_types & {T.INT64}
        self.slices_by_data = not self.within("trt<9")
        self.plugins = Registry(self)

    def fp16_obstacle(self, node: NodeView, reads_half_input: bool) -> str | None:
        if node.operator == "TensorScatter" and not reads_half_input:
            return "TensorRT takes the cache only straight from an input. --fp16-io makes that FP16."
        if node.operator in RECURRENT and node.input("sequence_lens") is not None:
            return "TensorRT's parser pads by `sequence_lens` with FP32 zeros, and refuses FP16 beside them."
        return None

    def is_strongly_typed(self, model: ir.Model) -> bool:
        """Whether to build with trtexec's `--stronglyTyped`, which is Polygraphy's `--strongly-typed`.

        TensorRT 11 and TensorRT-RTX always do so, and 8 cannot. TensorRT 10 needs it for a model with types below
        FP32. Any other keeps the default, weak typing, under which the user may still add `--fp16`.
        """
        return self.within("trt>=11 rtx") or (self.within("trt>=10") and bool(precisions(model)))

    def warm_up(self, options: Options, progress: Progress, cleanup: contextlib.ExitStack) -> None:
        if options.check != "none" and self.is_installed:
            self._warm = cleanup.enter_context(check.started(self.module, options, progress))
            cleanup.callback(setattr, self, "_warm", None)

    def begin(self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler) -> None:
        if self._warm:
            self._warm.ahead("compile_model", *check.request(self.module, work, path, sampler, feeds, self._weak(work)))

    def compile(
        self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler, progress: Progress
    ) -> Verdict:
        child, self._warm = self._warm or check.started(self.module, work.options, progress), None
        with child:
            return check.confirm(child, self.module, work, path, sampler, feeds, progress, self._weak(work))

    def _weak(self, work: Workspace) -> list[str] | None:
        """The builder's precision flags for a weakly typed network, and None for a strongly typed one."""
        return None if self.is_strongly_typed(work.model) else precisions(work.model)

    def next_command(self, work: Workspace, output: Path) -> str:
        return commands.convert(self, work, output, strongly_typed=self.is_strongly_typed(work.model))

    def trtexec_command(self, work: Workspace, output: Path) -> str:
        return commands.trtexec(self, work, output, strongly_typed=self.is_strongly_typed(work.model))

    def load_plugins(self, options: Options, progress: Progress) -> None:
        if options.plugins:  # any TensorRT that is installed can tell what a library holds
            module = next((each.module for each in [type(self), *TARGETS] if each.installed_version()), None)
            self.plugins = Registry(self, list_plugins(module, options, progress))

    def plugin_checks(self, work: Workspace) -> list[Check]:
        return [usage(self.plugins, work)] if work.options.plugins else []


class TensorRTRtx(TensorRT):
    family, title, flag = "rtx", "TensorRT-RTX", "trt-rtx"
    other_flags = ("tensorrt-rtx", "rtx")
    bundles: ClassVar[Mapping[str, Version]] = {}
    releases: ClassVar[Sequence[Version]] = [(1, minor) for minor in range(8)]
    distributions = ("tensorrt-rtx", "tensorrt-rtx-cu13", "tensorrt-rtx-cu12")
    module = "tensorrt_rtx"


TARGETS: list[type[TensorRT]] = [TensorRT, TensorRTRtx]
