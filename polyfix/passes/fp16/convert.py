"""The pass: patterns, measured ranges, a trial, and a search if the trial fails."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol

import onnx_ir as ir

from polyfix.authoring import Change, Grade, Workspace, model_pass
from polyfix.ir import graphs
from polyfix.ir.traits import CASTS
from polyfix.passes.fp16 import patterns
from polyfix.passes.fp16.halving import converted
from polyfix.passes.fp16.placement import half_units
from polyfix.passes.fp16.units import Layout, Reason, Unit, Why
from polyfix.report.record import Kept

MAX_TRIALS = 48


class Bench(Protocol):
    """Runs versions of the model for the pass."""

    def measure(self, layout: Layout, kept: dict[Unit, Why]) -> dict[Unit, Why] | None:
        """These units and those whose values FP16 cannot hold. None if nothing may be converted."""

    def fault(self, model: ir.Model) -> str | None:
        """How this converted model's outputs are wrong, if they are."""


@model_pass(grade=Grade.ROUNDING, flag="fp16")
def convert_to_fp16(work: Workspace, *, bench: Bench, tidy: Callable[[ir.Model], None]) -> Iterator[Change | Kept]:
    """With --fp16, converts weights and compute to FP16, except where they would overflow or lose accuracy.

    It runs after all other rules. Inputs and outputs keep their types. See [FP16](fp16.md).
    """
    layout = Layout(work)
    known = patterns.known(layout)
    if (kept := bench.measure(layout, known) if half_units(layout, known) else known) is None:
        return

    def built(half: set[Unit]) -> ir.Model:
        tidy(model := converted(layout, half, _explained(layout, kept, half)))  # the new casts merge with the old
        return model

    if (half := half_units(layout, kept)) and bench.fault(model := built(half)):
        deadline = time.monotonic() + work.options.timeout
        half = _search(layout, kept, half, lambda units: bench.fault(built(units)), deadline)
        model = built(half)
    yield from _listed(_explained(layout, kept, half))
    if half:
        work.open(model)
        work.learn()
        yield Change("", _summary(layout, half))


def _explained(layout: Layout, kept: dict[Unit, Why], half: set[Unit]) -> dict[Unit, Why]:
    return {unit: kept.get(unit, Why(Reason.CASTS)) for unit in layout.units if unit not in half}


def _search(
    layout: Layout, kept: dict[Unit, Why], hoped: set[Unit], is_wrong: Callable[[set[Unit]], object], deadline: float
) -> set[Unit]:
    """From all in FP32, convert each stretch of nodes that passes, and halve each that does not. Adds to `kept`.

    The result is always one that passed a trial, so the search can stop at any time.
    """
    suspects = [unit for unit in layout.units if unit in hoped and (unit.is_heavy or not unit.moves)]
    kept.update({unit: Why(Reason.CASTS) for unit in layout.units if unit not in hoped and unit not in kept})
    doubted, half, trials = set(suspects), set[Unit](), 1
    stretches = deque(_halves(suspects))
    while stretches and trials < MAX_TRIALS and time.monotonic() < deadline:
        stretch = stretches.popleft()
        candidate = half_units(layout, kept.keys() | doubted.difference(stretch))
        if candidate != half:
            trials += 1
            if is_wrong(candidate):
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
