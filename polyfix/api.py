"""`polyfix.fix`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from polyfix.job import Job
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Report


@dataclass(frozen=True)
class Result:
    model: Any
    report: Report


def fix(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    output: str | os.PathLike[str] | None = None,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Result:
    """Rewrite what the target refuses or misreads, and check the result. `options` are the fields of `Options`.

    `Result.model` is the path `output` if that is given, and else a `ModelProto`. The model passed
    in is not changed. Blockers that are left raise nothing: see `Result.report.ok`.

    Raises:
        PolyfixError: on bad input; as `VerificationError` if the outputs changed.
    """
    job = Job(model if isinstance(model, onnx.ModelProto) else Path(model), Options(**options), Progress(progress))
    if output is not None:
        return Result(Path(output), job.run(Path(output)))
    with tempfile.TemporaryDirectory(prefix="polyfix-") as folder:
        report = job.run(path := Path(folder, "fixed.onnx"))
        return Result(onnx.load(path), report)
