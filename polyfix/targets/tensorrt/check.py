"""Asks the installed TensorRT or TensorRT-RTX to parse or build the fixed model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from polyfix.authoring import Workspace
from polyfix.files.inputs import Feed
from polyfix.ir import graphs
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Blocker, Check, Outcome
from polyfix.rewrite.rewriter import blocker_at
from polyfix.targets.tensorrt.engine import describe
from polyfix.targets.tensorrt.errors import named_node, on_one_line, remedy
from polyfix.targets.tensorrt.libraries import TENSORRT_WORKER, libraries
from polyfix.verify.child import Child, ChildCrash, ChildError, ChildTimeout
from polyfix.verify.compiler import Verdict, build_profiles, not_confirmed
from polyfix.verify.samples import Sampler

_GUESSED = "The sizes were guessed: give the real ones with --trt-min-shapes and --trt-max-shapes."


def started(module: str, options: Options, progress: Progress) -> Child:
    """A child that is loading the compiler."""
    child = Child(TENSORRT_WORKER, options.timeout, progress)
    child.ahead("start", module, libraries(options))
    return child


def request(
    module: str, work: Workspace, path: Path, sampler: Sampler, feeds: Sequence[Feed], weak: Sequence[str] | None
) -> tuple[Any, ...]:
    """The arguments of the worker's `compile_model`."""
    return module, str(path), build_profiles(work, sampler, feeds) if _builds(work, sampler, feeds) else None, weak


def _builds(work: Workspace, sampler: Sampler, feeds: Sequence[Feed]) -> bool:
    return work.options.check == "build" and (bool(feeds) or sampler.obstacle() is None)


def confirm(
    child: Child,
    module: str,
    work: Workspace,
    path: Path,
    sampler: Sampler,
    feeds: Sequence[Feed],
    progress: Progress,
    weak: Sequence[str] | None = None,
) -> Verdict:
    """`feeds` are inputs that the model is known to run on, for the dimensions that no profile gives."""
    target = work.target
    building = _builds(work, sampler, feeds)
    progress.step(f"{'Building' if building else 'Parsing'} with {target}")
    crashed = False
    try:
        child.call("start", module, libraries(work.options))
    except ChildError as error:
        return not_confirmed(f"{target} did not start: {error}")
    try:
        errors = child.call("compile_model", *request(module, work, path, sampler, feeds, weak))
        log = child.call("build_log")
    except ChildTimeout as error:
        advice = "Raise --timeout, or use --check parse."
        blocker = Blocker("compiler", f"{target} did not finish.", "", detail=f"{error}.", advice=advice)
        return Verdict(Check("compiler", Outcome.FAILED, f"{target}: {error}."), [blocker], timed_out=True)
    except ChildError as error:
        crashed = isinstance(error, ChildCrash)
        errors = [(None, "", f"{error}." if crashed else str(error))]
    guessed = building and sampler.is_guessing
    if not errors:
        detail = f"{target} built an engine." if building else f"{target} parsed it; no engine was built."
        check = Check("compiler", Outcome.PASSED, f"{detail} {_GUESSED * guessed}".strip())
        engine, in_floats = describe(log, work.model)
        return Verdict(check, built=building, engine=engine, in_floats=in_floats)
    cause, graph = f"{target} refuses the model, for a reason that no rule knows.", work.model.graph
    nodes, blockers = [named_node(graph, *error) for error in errors], []
    for node, (index, _, message) in zip(nodes, errors, strict=True):
        advice = remedy(graph, message) or (_GUESSED if guessed and index is None else "Change this part at export.")
        blockers.append(blocker_at(node, "compiler", cause, on_one_line(message), advice))
    check = Check("compiler", Outcome.FAILED, f"{target} refuses it: {blockers[0].detail}")
    return Verdict(check, blockers, crashed=crashed, suspect=graphs.label(nodes[0]) if nodes[0] else "")
