"""Tensors that a Loop builds row by row with Concat."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import Dim, NodeView, symbolic
from polyfix.facts.control_flow import runs_to_trip_count, steady_shapes
from polyfix.facts.view import normal_axis
from polyfix.forms.loops import carried_shape_changes, has_trip_count
from polyfix.rules.control.loop_lists import as_rows
from polyfix.rules.support.blocks import move_axis
from polyfix.rules.support.loops import loop, state_of
from polyfix.rules.support.on_demand import OnDemand


@rule("Loop", cures=carried_shape_changes)
def stack_appended_rows(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor] | None:
    """Turns a tensor that the body only extends with Concat into a scan output.

    The new rows may be put together from parts whose sizes follow the data, as where Mask R-CNN resizes each mask to
    its box and pastes it into the image. Each pixel is then computed from the part that it falls in. That takes Resize,
    Slice, Concat, Pad, ConstantOfShape and elementwise operators, and costs a few passes over the new rows.
    """
    found = [(at, view) for at in range(len(body.inputs) - 2) if (view := _only_extended(op, body, at))]
    if not found or not has_trip_count(op.view) or not runs_to_trip_count(op.view):
        return None
    (at, concat), state = found[0], state_of(op)
    start, _ = state.pop(at)
    axis, piece = normal_axis(concat.attr("axis"), start.rank), op.tensor(concat.input_value(1)).value
    steady = steady_shapes(op.view).get(piece) if piece.graph is body else op.facts[piece].shape
    rows = (steady or concat[1].dims)[axis]
    op.require(symbolic.is_formula(rows), "the number of rows that it appends may change")
    dims = [*start.shape[:axis], rows, *start.shape[axis + 1 :]]
    op.require(0 not in dims, "what it appends may have another shape than what it starts with")
    op.upstream.append(start.value)

    def step(number: Tensor, going: Tensor, *carried: Tensor) -> list[Tensor]:
        inputs = [number, going, *carried[:at], start, *carried[at:]]
        copy = OnDemand(op, body, inputs, skipped=_chain(body, at), is_needed=steady is None)
        condition, *results = (copy[value] for place, value in enumerate(body.outputs) if place != 1 + at)
        if copy.has_resized:
            op.grade, op.detail = Grade.ROUNDING, "Assumes finite values."
        return [condition, *results, copy.with_shape(piece, dims)]

    *results, scanned = loop(op, trips, state, step)
    return [*results[:at], _joined(op, start, scanned, dims, axis), *results[at:]]


def _joined(op: Site, start: Tensor, scanned: Tensor, dims: list[Dim], axis: int) -> Tensor:
    stacked = move_axis(op, as_rows(op, scanned, 1, tuple(dims)), 0, axis)
    length = op.Gather(op.Shape(scanned), [0]) * dims[axis]
    if dims[axis] == 1:
        new = op.Squeeze(stacked, axes=[axis + 1])
    else:
        new = op.Reshape(stacked, [*dims[:axis], length, *dims[axis + 1 :]], allowzero=1)
    return new if start.shape[axis] == 0 else op.Concat(start, new, axis=axis)


def _chain(body: ir.Graph, at: int) -> list[ir.Node]:
    """The nodes that lead from a carried value to its next state, for as long as each has one reader."""
    nodes, value = [], body.inputs[2 + at]
    while len(value.uses()) == 1 and not value.is_graph_output():
        ((node, place),) = value.uses()
        if place or node.graph is not body:
            break
        nodes.append(node)
        value = node.outputs[0]
    is_whole = value is body.outputs[1 + at] and not value.uses() and list(body.outputs).count(value) == 1
    return nodes if is_whole else []


def _only_extended(op: Site, body: ir.Graph, at: int) -> NodeView | None:
    views = [NodeView(node, op.facts) for node in _chain(body, at)]
    is_copy = [v.operator in ("Cast", "Identity") and v[0].dtype == v.outputs[0].dtype for v in views]
    rest = [view for view, skip in zip(views, is_copy, strict=True) if not skip]
    return rest[0] if len(rest) == 1 and rest[0].operator == "Concat" and len(rest[0].inputs) == 2 else None
