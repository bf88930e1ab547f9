"""`polyfix.fix` and `polyfix.diagnose`."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx

from polyfix.errors import PolyfixError, brief
from polyfix.files.inputs import files_named
from polyfix.options import Options
from polyfix.process import orderly_exit
from polyfix.progress import Progress
from polyfix.report import Report
from polyfix.report.saving import Destinations, ReportFiles
from polyfix.stages import kind_of_job
from polyfix.verify.comparison import VerificationError

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

Model: TypeAlias = "str | os.PathLike[str] | onnx.ModelProto | gs.Graph"


@dataclass(frozen=True)
class Result:
    model: Any
    report: Report


def fix(
    model: Model,
    *,
    output: str | os.PathLike[str] | None = None,
    report: Destinations = None,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Result:
    """Rewrite what the target refuses or misreads, and check the result. `options` are the fields of `Options`.

    `Result.model` is the path `output` if that is given; else a `gs.Graph` for a `gs.Graph`, and a
    `ModelProto` for the rest. The model passed in is not changed. Blockers that are left raise
    nothing: see `Result.report.ok`. `report` names one or more .json or .html files to write.

    Raises:
        PolyfixError: on bad input; as `VerificationError` if the outputs changed, with the report written.
    """
    if output is not None:
        return Result(Path(output), fix_into(model, Path(output), report=report, progress=progress, **options))
    with orderly_exit(), tempfile.TemporaryDirectory(prefix="polyfix-") as folder:
        path = Path(folder, "fixed.onnx")
        found = fix_into(model, path, is_temporary=True, report=report, progress=progress, **options)
        return Result(_surgeon().import_onnx(onnx.load(path)) if _is_graph(model) else onnx.load(path), found)


def fix_into(
    model: Model,
    path: Path,
    *,
    is_temporary: bool = False,
    report: Destinations = None,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Report:
    """`fix`, to a file. The reports do not name a temporary one."""
    source = _source(model)
    data = files_named(options.get("data"))
    if any(path.resolve() == file.resolve() for file in data):
        raise PolyfixError(f"Cannot write the output '{path}': it holds the input data.")
    files = ReportFiles(report, spare=[source, path, *data] if isinstance(source, Path) else [path, *data])
    settings = Options(**options)
    if is_temporary and (settings.split or settings.save_context):
        raise PolyfixError(
            f"`{'split' if settings.split else 'save_context'}` writes a second file, so it needs `output`."
        )
    job = kind_of_job(settings)(source, settings, Progress(progress), pictures=files.need_pictures)
    try:
        job.run(path)
    except VerificationError as error:
        job.report.error = str(error)
        files.save(job.report)
        raise
    if is_temporary:
        job.report.forget(path)
    files.save(job.report)
    return job.report


def diagnose(
    model: Model,
    *,
    narrow: bool = True,
    reproducer: str | os.PathLike[str] | None = None,
    report: Destinations = None,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Report:
    """Find every blocker of the model as it is, and whether `fix` removes it: see `Report.diagnosis`.

    With `narrow`, a crash of the compiler or an error that names no node is narrowed to the nodes that
    it takes, and those are saved as the model `reproducer` if that is given. The rest is as in `fix`.
    """
    from polyfix.diagnosis import Examination

    if asked := [name for name in ("split", "static_cache", "save_context") if options.get(name)]:
        raise PolyfixError(f"`{asked[0]}` is an option of `fix`: a diagnosis writes no model.")
    source, saved = _source(model), None if reproducer is None else Path(reproducer)
    spare = [source] if isinstance(source, Path) else []
    if saved and any(saved.resolve() == path.resolve() for path in spare):
        raise PolyfixError(f"Cannot write the reproducer '{saved}': that is the model's file.")
    files = ReportFiles(report, [*spare, *files_named(options.get("data"))])
    examination = Examination(source, Options(**options), Progress(progress), pictures=files.need_pictures)
    files.save(found := examination.run(narrow=narrow, reproducer=saved))
    return found


def _surgeon() -> Any:
    """Whoever has a `gs.Graph` has imported it, so polyfix does not depend on it."""
    return sys.modules.get("onnx_graphsurgeon")


def _is_graph(model: Model) -> bool:
    return _surgeon() is not None and isinstance(model, _surgeon().Graph)


def _source(model: Model) -> Path | onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return model
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if not _is_graph(model):
        raise PolyfixError(f"The model must be a path, a ModelProto or a gs.Graph, and is a {type(model).__name__}.")
    try:
        return _surgeon().export_onnx(model)
    except Exception as error:  # GraphSurgeon raises all kinds
        raise PolyfixError(f"GraphSurgeon cannot export the graph: {brief(error)}") from None
