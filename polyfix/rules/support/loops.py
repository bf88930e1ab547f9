"""Builds a Loop like the one at hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir

from polyfix.authoring import Site, Tensor
from polyfix.facts import Dim, Fact, symbolic
from polyfix.facts.control_flow import runs_to_trip_count
from polyfix.ir import graphs
from polyfix.rules.support.blocks import INT64

MAX_COPIED_NODES = 4096


def require_few_copies(op: Site, body: ir.Graph, copies: int) -> None:
    nodes = copies * sum(node.op_type != "Constant" for node in graphs.walk(body))
    op.require(nodes <= MAX_COPIED_NODES, f"{nodes:,} copied nodes are past its budget of {MAX_COPIED_NODES:,}")


def unit_shapes(body: ir.Graph) -> list[list[int]]:
    """The shapes in which the body takes the iteration number and the condition."""
    return [[1] * len(value.shape or ()) for value in body.inputs[:2]]


def trip_count(op: Site) -> Dim:
    """The most iterations that the Loop at hand can run."""
    trips = op.view.input(0)
    if trips is None or not trips.is_followed:
        op.decline("it has no trip count")
    return symbolic.maximum(trips.items()[0], 0)


def start_condition(op: Site) -> Tensor:
    if (condition := op.view.input_value(1)) is not None:
        return op.tensor(condition)
    op.require(runs_to_trip_count(op.view), "runtimes disagree on whether its body's condition ends it")
    return op.const(True)


def state_of(op: Site) -> list[tuple[Tensor, Fact]]:
    """Each carried value's start, and what holds for it in every iteration."""
    pairs = zip(op.node.inputs[2:], op.view.attr("body").inputs[2:], strict=True)
    return [(op.tensor(start), op.facts[value]) for start, value in pairs]


def loop(
    op: Site,
    trips: Tensor | None,
    state: Sequence[tuple[Tensor, Fact]],
    step: Callable[..., Sequence[Tensor]],
    condition: Tensor | None = None,
) -> list[Tensor]:
    """A Loop whose body is `step`. It starts on the same condition, unless one is given."""
    number, going = unit_shapes(op.view.attr("body"))
    condition = start_condition(op) if condition is None else condition
    body = op.graph(step, Fact(INT64, number), Fact(ir.DataType.BOOL, going), *(fact for _, fact in state))
    return op.Loop(trips, condition, *(start for start, _ in state), body=body, outputs=len(body.outputs) - 1)
