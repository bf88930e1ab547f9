"""One conversion: patterns, measured ranges, a trial, and a search if the trial fails."""

from __future__ import annotations

import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Workspace
from polyfix.checks import reach
from polyfix.checks.child import ChildError
from polyfix.engine import Rewriter
from polyfix.fp16 import patterns, scale
from polyfix.fp16.convert import converted
from polyfix.fp16.cut import half_units
from polyfix.fp16.provision import Provision, provide
from polyfix.fp16.trials import BOUND, Trials
from polyfix.fp16.units import CASTS, Layout, Reason, Unit, Why
from polyfix.progress import Progress
from polyfix.report import Blocker, Check, Fix, Outcome
from polyfix.report.record import Kept, OutputError, ValueRange
from polyfix.report.wording import count
from polyfix.values import doubts
from polyfix.values.domain import Domain, told
from polyfix.values.kinds import Narrowing

RULE = "convert-to-fp16"
MAX_TRIALS = 48
_UNMEASURED = (
    "Let the model run on the CPU (--load gives your own operators an implementation), or pass --no-verify to convert "
    "by patterns alone, and check the engine yourself."
)


@dataclass(frozen=True)
class Conversion:
    """`fix` is None, and `model` the one given, if nothing could be converted or a `blocker` stands against it."""

    model: ir.Model
    check: Check
    fix: Fix | None = None
    kept: Sequence[Kept] = ()
    outputs: Sequence[OutputError] = ()
    ranges: Sequence[ValueRange] = ()
    blocker: Blocker | None = None


def convert(work: Workspace, domain: Domain, trials: Trials | None, progress: Progress) -> Conversion:
    """`trials` is None for a model that cannot be run. The model of `work` is not changed."""
    layout = Layout(work)
    plan, basis = Provision(patterns.known(layout)), "Ranges were NOT measured, since the model did not run."
    if half := half_units(layout, plan.kept):
        try:
            if trials:
                progress.step("Measuring ranges for FP16")
                plan = provide(layout, plan.kept, domain, trials)
                half, basis = half_units(layout, plan.kept), ""
        except ChildError as error:
            trials, basis = None, f"Ranges were NOT measured: {error}."
        if not trials and work.options.verify:
            plan.blocker = doubts.blocker(Narrowing.FP16, None, basis, _UNMEASURED, is_question=True)
    if plan.blocker:
        check = Check("fp16", Outcome.NOT_RUN, "Nothing was converted: the written model is in FP32.")
        return Conversion(work.model, check, blocker=plan.blocker)
    check, model = Check("fp16", Outcome.NOT_RUN, f"Not compared in FP16. {basis}".strip()), None
    held = plan.covered + plan.measured
    if trials and half and work.options.verify:
        progress.step("Comparing the outputs, with each FP16 tensor rounded")
        bounds = reach.half_bounds(layout.facts, BOUND)
        runs = [*trials.verifier.runs, *(run for occasion in plan.covered for run in occasion.runs)]
        judge = functools.partial(trials.fault, runs=runs, bounds=bounds)
        if fault := judge(model := _built(work, layout, plan.kept, half)):
            half = _search(work, layout, plan.kept, half, judge, trials, progress)
            model = _built(work, layout, plan.kept, half)
            basis += f" {count(trials.count, 'trial')} moved more to FP32, since at first {fault}."
        worst, outputs = trials.error, trials.outputs
        for occasion in plan.foreign if half else ():
            if trials.fault(model, occasion.runs, bounds):
                basis += f" It does NOT hold for {told(occasion.kinds)}, {scale.FOREIGN}."
            else:
                held, worst = [*held, occasion], max(worst, trials.error)
        trials.outputs = outputs
        detail = f"With each FP16 tensor rounded, the relative error is at most {worst:.2g}.{basis}"
        if random := sorted(trials.verifier.random):
            detail += f" The random outputs {random} were not compared."
        check = Check("fp16", Outcome.PASSED, detail)
    listed = _listed(_explained(layout, plan.kept, half))
    if not half:
        ending = basis if trials and trials.count else ""
        return Conversion(work.model, Check("fp16", Outcome.NOT_RUN, f"Nothing was converted.{ending}"), kept=listed)
    fix = Fix(RULE, "within rounding", "", detail=_summary(layout, half))
    model = _built(work, layout, plan.kept, half) if model is None else model
    if trials is None:
        return Conversion(model, check, fix, listed)
    ranges = domain.relied_on(Narrowing.FP16, trials.verifier.runs, [occasion.kinds for occasion in held])
    return Conversion(model, check, fix, listed, trials.outputs, ranges)


def _explained(layout: Layout, kept: dict[Unit, Why], half: set[Unit]) -> dict[Unit, Why]:
    return {unit: kept.get(unit, Why(Reason.CASTS)) for unit in layout.units if unit not in half}


def _built(work: Workspace, layout: Layout, kept: dict[Unit, Why], half: set[Unit]) -> ir.Model:
    """The rules then merge the new casts with the model's own, as a second run would."""
    model = converted(layout, half, _explained(layout, kept, half))
    Rewriter(Workspace(model, work.target, work.options, work.profiles, work.plugins.loaded)).rewrite()
    return model


def _search(
    work: Workspace,
    layout: Layout,
    kept: dict[Unit, Why],
    hoped: set[Unit],
    judge: Callable[[ir.Model], str | None],
    trials: Trials,
    progress: Progress,
) -> set[Unit]:
    """From all in FP32, convert each stretch of nodes that passes, and halve each that does not. Adds to `kept`.

    The result is always one that passed a trial, so the search can stop at any time.
    """
    suspects = [unit for unit in layout.units if unit in hoped and (unit.is_heavy or not unit.moves)]
    kept.update({unit: Why(Reason.CASTS) for unit in layout.units if unit not in hoped and unit not in kept})
    doubted, half, deadline = set(suspects), set[Unit](), time.monotonic() + work.options.timeout
    stretches = deque(_halves(suspects))
    while stretches and trials.count < MAX_TRIALS and time.monotonic() < deadline:
        stretch = stretches.popleft()
        candidate = half_units(layout, kept.keys() | doubted.difference(stretch))
        if candidate != half:
            progress.step(f"Looking for the nodes that lose accuracy: trial {trials.count + 1} of at most {MAX_TRIALS}")
            if judge(_built(work, layout, kept, candidate)):
                stretches += _halves(stretch)
                continue
        half = candidate
        doubted.difference_update(stretch)
        kept.update({unit: Why(Reason.CASTS) for unit in stretch if unit not in half})  # untried, so it must not follow
    untried = {unit for stretch in stretches for unit in stretch}
    for unit in doubted:
        kept[unit] = Why(Reason.ACCURACY, "The search ended before it was tried alone." * (unit in untried))
    return half


def _halves(units: list[Unit]) -> list[list[Unit]]:
    return [units[: len(units) // 2], units[len(units) // 2 :]] if len(units) > 1 else []


def _listed(reasons: dict[Unit, Why]) -> list[Kept]:
    """Once for each node, also if several values pass through it."""
    by_node = {unit.node: why for unit, why in reversed(reasons.items())}
    nodes = dict.fromkeys(u.node for u, why in reasons.items() if u.operator not in CASTS or why.reason != Reason.CASTS)
    return [Kept(graphs.label(n), graphs.operator(n), by_node[n].reason.value, by_node[n].detail) for n in nodes]


def _summary(layout: Layout, half: set[Unit]) -> str:
    detail = f"{len({unit.node for unit in half}):,} of {len({unit.node for unit in layout.units}):,} float nodes."
    if any(value.is_initializer() and value.is_graph_input() for unit in half for value in unit.inputs):
        detail += " Weights that are also inputs stay in FP32; --enable freeze-default-inputs converts them."
    return detail
