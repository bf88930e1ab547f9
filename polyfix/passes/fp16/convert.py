"""The pass: patterns, measured ranges, a trial, and a search if the trial fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol

import onnx_ir as ir

from polyfix.authoring import Change, Grade, Workspace, model_pass
from polyfix.ir import graphs
from polyfix.ir.traits import CASTS
from polyfix.passes.fp16 import patterns
from polyfix.passes.fp16.halving import converted
from polyfix.passes.fp16.placement import half_units
from polyfix.passes.fp16.ports import named_ports
from polyfix.passes.fp16.search import Meter, Search
from polyfix.passes.fp16.units import Layout, Reason, Unit, Why
from polyfix.report.record import Kept


class Bench(Meter, Protocol):
    """Runs versions of the model for the pass."""

    def measure(self, layout: Layout, kept: dict[Unit, Why]) -> dict[Unit, Why] | None:
        """These units and those whose values FP16 cannot hold. None if nothing may be converted."""

    def fault(self, model: ir.Model) -> str | None:
        """How this converted model's outputs are wrong, if they are."""

    def remark(self, text: str, *, fails: bool = False) -> None:
        """For the report."""


@model_pass(grade=Grade.ROUNDING, flag="fp16")
def convert_to_fp16(work: Workspace, *, bench: Bench, tidy: Callable[[ir.Model], None]) -> Iterator[Change | Kept]:
    """With --fp16, converts weights and compute to FP16, except where they would overflow or lose accuracy.

    It runs after all other rules. Inputs and outputs keep their types, unless `--fp16-io` names them. See
    [FP16](fp16.md).
    """
    yield from _convert(work, Layout(work, named_ports(work.model, work.options)), bench, tidy)


def _convert(
    work: Workspace, layout: Layout, bench: Bench, tidy: Callable[[ir.Model], None]
) -> Iterator[Change | Kept]:
    known = patterns.known(layout)
    if (kept := bench.measure(layout, known) if half_units(layout, known) or layout.half_ports else known) is None:
        return
    latest: tuple[set[Unit], ir.Model] | None = None

    def built(half: set[Unit]) -> ir.Model:
        nonlocal latest
        if latest is None or latest[0] != half:
            tidy(model := converted(layout, half, _explained(layout, kept, half)))  # the new casts merge with the old
            latest = half, model
        return latest[1]

    half = half_units(layout, kept)
    first_fault = (half or layout.half_ports) and bench.fault(built(half))
    if first_fault and layout.half_ports and (fault := bench.fault(built(set()))):
        bench.remark(f"No input or output became FP16, since that alone fails: {fault}. Name fewer.", fails=True)
        yield from _convert(work, Layout(work), bench, tidy)
        return
    if first_fault:
        search = Search(layout, kept, bench, work.options.timeout)
        half = search.run(half, lambda units: bench.fault(built(units)))
        bench.remark(f"A search moved more to FP32, since at first {first_fault}. {search.ending}")
    yield from _listed(_explained(layout, kept, half))
    if half or layout.half_ports:
        work.open(built(half))
        work.learn()
        yield Change("", _summary(layout, half))
    for port in layout.half_ports:
        yield Change(port.name or "", "is now FLOAT16", "input" if port.is_graph_input() else "output", Grade.INTERFACE)


def _explained(layout: Layout, kept: dict[Unit, Why], half: set[Unit]) -> dict[Unit, Why]:
    return {unit: kept.get(unit, Why(Reason.CASTS)) for unit in layout.units if unit not in half}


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
