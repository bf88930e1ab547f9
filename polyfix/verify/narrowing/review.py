"""Goes through a run's narrowings, and adds what each one's trial finds to the report."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.ir import graphs
from polyfix.report import Check, Fix, Report
from polyfix.rewrite.rewriter import Rewriter
from polyfix.rules.quantized.zero_points import FOLD
from polyfix.verify import reach
from polyfix.verify.narrowing.trial import Trial
from polyfix.verify.original import Original
from polyfix.verify.values import stored
from polyfix.verify.values.kinds import Narrowing, narrowed_types

T = ir.DataType
# The rules that write a narrowing into the model. They are left out where one does not hold.
_WRITTEN_BY = {Narrowing.INT64: "narrow-int64-ports", Narrowing.DOUBLE: "narrow-double"}


def settle(rewriter: Rewriter, original: Original, report: Report, is_simulated: bool) -> tuple[Rewriter, list[Check]]:
    """Gives the model to go on with, and the checks. Where a narrowing does not hold, that is the model without it.

    `is_simulated` says that the target's own check will run the model.
    """
    narrowed, checks = rewriter, []
    applied, left_out = {fix.rule for fix in rewriter.journal.fixes}, set[str]()

    @functools.cache
    def without(*rules: str) -> Rewriter:
        if not rules:
            return narrowed
        other = original.recipe.without({*rules}).start()
        other.rewrite()
        return other

    def tried(*rules: str) -> Workspace:
        """Quantizers would spread the rounding of `FOLD`, and that would hide what a narrowing does."""
        return without(*sorted(applied & {FOLD, *rules})).work

    unnarrowed = functools.partial(tried, *_WRITTEN_BY.values())
    report.ranges = original.domain.earlier
    tolerances = reach.tolerances(rewriter.work.model, rewriter.journal.tolerances)
    for narrowing in original.narrowings:
        if any(blocker.misread for blocker in report.blockers) or not _is_present(
            narrowing, rewriter.work, report.fixes
        ):
            continue
        found = Trial(narrowing, tried(*left_out), tolerances, original, unnarrowed, is_simulated).settle()
        checks += [_with_bindings(found.check, rewriter.work)] if found.check else []
        report.ranges = stored.merged(report.ranges, found.ranges)
        if found.blocker:
            report.blockers.append(found.blocker)
            left_out = applied & {*_WRITTEN_BY.values()}
            rewriter = without(*sorted(left_out))
            rewriter.fill_in(report)
    stored.store(rewriter.work.model, report.ranges)
    return rewriter, checks


def _is_present(narrowing: Narrowing, work: Workspace, fixes: Sequence[Fix]) -> bool:
    """Whether the fixed model has anything that the narrowing touches."""
    if any(fix.rule == _WRITTEN_BY.get(narrowing) for fix in fixes):
        return True
    types = narrowed_types(narrowing, work.target)
    return any(
        fact.dtype in types and not fact.is_constant
        for node in graphs.walk(work.model.graph)
        for fact in map(work.facts.get, filter(None, (*node.inputs, *node.outputs)))
    )


def _with_bindings(check: Check, work: Workspace) -> Check:
    """TensorRT-RTX narrows DOUBLE by itself, so the engine's inputs and outputs are not the declared ones."""
    main = work.model.graph
    ports = [
        v.name for v in dict.fromkeys((*graphs.fed_inputs(main), *main.outputs)) if work.facts[v].dtype is T.DOUBLE
    ]
    if check.name != "double" or not ports or T.DOUBLE in work.target.absent_types:
        return check
    remark = f"The engine takes and gives {', '.join(map(repr, ports))} as FLOAT; --enable narrow-double declares that."
    return replace(check, detail=f"{check.detail} {remark}")
