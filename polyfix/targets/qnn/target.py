"""The target `qnn-htp`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from polyfix import shell
from polyfix.authoring import Workspace
from polyfix.files.inputs import Feed
from polyfix.progress import Progress
from polyfix.targets import commands
from polyfix.targets.qnn import check, context
from polyfix.targets.qnn.limits import TABLE
from polyfix.targets.target import Target
from polyfix.verify.compiler import Verdict
from polyfix.verify.samples import Sampler

T = ir.DataType


class Htp(Target):
    family, title, flag = "qnn", "QNN HTP", "qnn-htp"
    other_flags = ("qnn", "htp")
    releases = ((2, 7),)
    distributions = ("onnxruntime-qnn",)
    table = TABLE

    opsets = range(11, 29)  # the provider misreads earlier ones, and ONNX Runtime loads no later one
    absent_types = frozenset({T.DOUBLE, T.BFLOAT16, T.INT8, T.INT4})
    short_integers = frozenset({T.INT32, T.INT64})
    integers_as_floats = frozenset({"ArgMax", "ArgMin", "CumSum", "ReduceSum", "ScatterND", "TopK"})
    saturates_integers = True
    computes_in_fp16 = True
    saves_context = True
    has_coarse_kernels = True
    has_loops = False
    needs_whole_units = True

    def __str__(self) -> str:
        return self.title  # its version is that of ONNX Runtime's provider, which would pass for the SDK's

    def compile(
        self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler, progress: Progress
    ) -> Verdict:
        return check.confirm(work, path, feeds, progress)

    def save_context(self, work: Workspace, path: Path, destination: Path, progress: Progress) -> list[Path]:
        return context.save(path, destination, work.options.timeout, progress)

    @property
    def is_simulated(self) -> bool:
        return self.is_installed

    def confirm_best(
        self, work: Workspace, path: Path, feeds: Sequence[Feed], sampler: Sampler, progress: Progress
    ) -> Verdict:
        if self.is_installed and work.options.check == "build":
            return check.confirm(work, path, feeds, progress, searches=True)
        return self.confirm(work, path, feeds, sampler, progress)

    def next_command(self, work: Workspace, output: Path) -> str:
        return shell.join(["polygraphy", "run", *commands.model_arguments(output), "--qnn", "--onnxrt"])


TARGETS = [Htp]
