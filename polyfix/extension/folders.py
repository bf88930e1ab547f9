"""Works through a folder of models, each in a process of its own, so that not even a crash stops the rest."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polygraphy.logger import G_LOGGER
from tqdm import tqdm

from polyfix.diagnosis import Examination
from polyfix.errors import PolyfixError, brief
from polyfix.extension.arguments import FixArgs, load_scripts
from polyfix.extension.outputs import EXIT_STATUSES, REPRODUCER_SUFFIX, ModelTool, OutputArgs
from polyfix.files.inputs import files_named
from polyfix.job import Job, context_path
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Report
from polyfix.report.saving import ReportFiles
from polyfix.report.terminal import table
from polyfix.report.wording import status
from polyfix.stages import kind_of_job
from polyfix.stages.split import tail_path
from polyfix.verify.comparison import VerificationError


@dataclass(frozen=True)
class Task:
    """`destination` is where the fixed model goes, or the reproducer."""

    model: Path
    destination: Path
    options: Options
    pictures: bool


def sanitize(task: Task) -> Report:
    job = kind_of_job(task.options)(task.model, task.options, Progress(), pictures=task.pictures)
    task.destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        job.run(task.destination)
    except VerificationError as error:
        job.report.error = str(error)
    return job.report


def check(task: Task, *, narrow: bool) -> Report:
    examination = Examination(task.model, task.options, Progress(), pictures=task.pictures)
    return examination.run(narrow=narrow, reproducer=task.destination)


def run(tool: ModelTool, folder: Path, destination: Path, suffix: str, handle: Callable[[Task], Report]) -> int:
    """Each model's file goes to its relative path under `destination`, with this suffix. Gives the exit status."""
    options, outputs = Options(**tool.options()), tool.arg_groups[OutputArgs]
    target = Job(folder, options, Progress()).report.target  # a bad option fails here, and not once for each model
    if destination.exists() and not destination.is_dir():
        raise PolyfixError(f"'{folder}' is a folder, so '{destination}' must be one too.")
    names = _models(folder, None if suffix == REPRODUCER_SUFFIX else destination)
    _check_second_files(names, options)
    files = ReportFiles(outputs.reports, files_named(options.data))
    G_LOGGER.info(f"Target: {target}" + " (by default; --target chooses another)" * (not options.target))
    tasks = [
        Task(folder / name, destination / name.with_suffix(suffix), options, files.need_pictures) for name in names
    ]
    pool = ThreadPoolExecutor(outputs.jobs)
    futures: list[Future[Report]] = []
    try:
        futures += (pool.submit(_isolated, handle, task, tool.arg_groups[FixArgs].scripts) for task in tasks)
        is_quiet = G_LOGGER.module_severity.get() > G_LOGGER.INFO
        for _ in tqdm(as_completed(futures), total=len(futures), unit="model", disable=is_quiet):
            pass
    except BaseException:  # Ctrl-C or SIGTERM
        pool.shutdown(wait=False, cancel_futures=True)
        while not all(future.done() for future in futures):
            for process in multiprocessing.active_children():
                process.terminate()
            time.sleep(0.1)
        raise
    finally:
        pool.shutdown()
    reports = [future.result() for future in futures]
    for name, report in zip(names, reports, strict=True):
        report.model, report.target = name.as_posix(), target
    statuses = set(map(status, reports))
    (G_LOGGER.info if statuses == {"ok"} else G_LOGGER.warning)(table(reports))
    files.save(reports)
    return EXIT_STATUSES[min(statuses, key=["failed", "blocked", "ok"].index)]


def _models(folder: Path, output: Path | None) -> list[Path]:
    """Relative paths, less hidden files and what an earlier run wrote."""
    root, written = folder.resolve(), (output or folder).resolve()
    names = [
        name
        for name in sorted(path.relative_to(root) for path in root.rglob("*.onnx") if not path.is_dir())
        if not any(part.startswith(".") for part in name.parts)
        and not name.name.endswith(REPRODUCER_SUFFIX)
        and not (root in written.parents and written in (root / name).parents)
    ]
    if not names:
        raise PolyfixError(f"The folder '{folder}' holds no .onnx file.")
    return names


def _check_second_files(names: Sequence[Path], options: Options) -> None:
    """A model that is named as another's second file would be overwritten, or is one and must not be rewritten."""
    taken = set(names)
    for name in names:
        for flag, is_given, second in (
            ("--split", options.split, tail_path(name)),
            ("--save-context", options.save_context, context_path(name)),
        ):
            if is_given and second in taken:
                raise PolyfixError(
                    f"{flag} names a file '{second}' after '{name}', and the folder holds a model of that name. "
                    "Move that one away, or give the models one by one."
                )


def _isolated(handle: Callable[[Task], Report], task: Task, scripts: Sequence[str]) -> Report:
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (scripts,)) as process:
            return process.submit(_handle_or_end, handle, task).result()
    except PolyfixError as error:
        return Report("", error=str(error))
    except BrokenProcessPool:
        return Report("", error="Its process crashed or was killed. If memory ran out, lower --jobs.")
    except Exception as error:  # a fault in polyfix or in a user's rule, which must not cost the other models
        return Report("", error=f"{type(error).__name__}: {brief(error)}")


def _handle_or_end(handle: Callable[[Task], Report], task: Task) -> Report:
    try:
        return handle(task)
    except SystemExit:  # it has cleaned up after SIGTERM, and the pool would keep the process waiting for more work
        os._exit(1)


def _start(scripts: Sequence[str]) -> None:
    def leave_with(parent: Any) -> None:
        parent.join()
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, and then ends this process
    threading.Thread(target=leave_with, args=(multiprocessing.parent_process(),), daemon=True).start()
    load_scripts(scripts)
