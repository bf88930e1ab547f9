"""Facts across the borders of If, Loop and Scan bodies.

`enter` says what a body's inputs are; once its nodes are known, `leave` says what the node's outputs are.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import symbolic
from polyfix.facts.fact import Fact, bare, declared_type, either
from polyfix.facts.symbolic import Dim, unknown_dim
from polyfix.facts.view import NodeView, normal_axis

# Each trial of a loop's shapes runs through its inner loops again, so deep nests get no trials.
_MAX_NESTED_TRIALS = 4


def decided(condition: Fact) -> bool | None:
    value = condition.value if condition.size == 1 else None
    return None if value is None else bool(value.item())


def _is_loop(view: NodeView) -> bool:
    return view.operator == "Loop" or (view.operator == "Scan" and view.since >= 9)


def _state(view: NodeView) -> tuple[list[Fact], Sequence[ir.Value], Sequence[ir.Value]]:
    """A loop's carried values: their first facts, the body's inputs and the body's outputs."""
    body: ir.Graph = view.attr("body")
    if view.operator == "Loop":
        first = [view[index] for index in range(2, len(view.inputs))]
        return first, body.inputs[2:], body.outputs[1 : 1 + len(first)]
    count = len(view.inputs) - view.attr("num_scan_inputs")
    return [view[index] for index in range(count)], body.inputs[:count], body.outputs[:count]


def _scanned(view: NodeView) -> list[tuple[Fact, int]]:
    count = view.attr("num_scan_inputs")
    axes = view.attr("scan_input_axes") or [0] * count
    return [(view[len(view.inputs) - count + index], axis) for index, axis in enumerate(axes)]


def enter(view: NodeView) -> None:
    if not _is_loop(view):
        return
    facts, body = view.facts, view.attr("body")
    if view.operator == "Loop":  # runtimes give these two the rank that the body declares
        facts[body.inputs[0]], facts[body.inputs[1]] = Fact(ir.DataType.INT64), Fact(ir.DataType.BOOL)
        if body.inputs[0].shape is not None:
            facts[body.inputs[0]] = Fact(ir.DataType.INT64, [1] * len(body.inputs[0].shape))
    else:
        for value, (fact, axis) in zip(body.inputs[-view.attr("num_scan_inputs") :], _scanned(view), strict=True):
            dropped = None if fact.shape is None else normal_axis(axis, fact.rank)
            facts[value] = Fact(fact.dtype, fact.shape and [d for i, d in enumerate(fact.shape) if i != dropped])
    _find_invariants(view)


def _find_invariants(view: NodeView) -> None:
    """Suppose that carried values keep their shapes, and give up each dimension for which a pass refutes that."""
    facts = view.facts
    first, inputs, outputs = _state(view)
    hopeful = facts.nested_trials < _MAX_NESTED_TRIALS
    kept = [set(range(len(fact.shape))) if hopeful and fact.shape is not None else None for fact in first]
    while True:
        for value, fact, axes in zip(inputs, first, kept, strict=True):
            facts[value] = _keeping(fact, axes) if fact.dtype or fact.container else declared_type(value)
        if all(axes is None for axes in kept):
            return
        with facts.trial():
            facts.learn_all(view.attr("body"))
        held = [_held(fact, facts[value], axes) for fact, value, axes in zip(first, outputs, kept, strict=True)]
        if held == kept:
            return
        kept = held


def _keeping(fact: Fact, axes: set[int] | None) -> Fact:
    if axes is None:
        return bare(fact)
    return Fact(fact.dtype, [dim if axis in axes else unknown_dim() for axis, dim in enumerate(fact.dims)])


def _held(before: Fact, after: Fact, axes: set[int] | None) -> set[int] | None:
    if axes is None or after.shape is None or after.rank != before.rank:
        return None
    return {axis for axis in axes if after.dims[axis] == before.dims[axis]}


def leave(view: NodeView, entered: int) -> list[Fact]:
    """`entered` is `symbolic.mark()` from before `enter`: newer unknowns may change with each iteration."""
    facts = view.facts
    if view.operator == "If":
        then, otherwise = ([facts[value] for value in body.outputs] for body in branches(view.node))
        taken = decided(view[0])
        if taken is not None:
            return then if taken else otherwise
        return [either(a, b) for a, b in zip(then, otherwise, strict=True)]
    if not _is_loop(view):
        return []

    def lasting(dims: Sequence[Dim]) -> list[Dim]:
        return [dim if symbolic.predates(dim, entered) else unknown_dim() for dim in dims]

    first, inputs, _ = _state(view)
    results = [Fact(f.dtype, lasting(f.shape)) if f.shape is not None else bare(f) for f in map(facts.get, inputs)]
    stacked = view.attr("body").outputs[len(first) + (view.operator == "Loop") :]
    length = _iterations(view)
    for value, axis in zip(stacked, view.attr("scan_output_axes") or [0] * len(stacked), strict=True):
        step = facts[value]
        dims = None if step.shape is None else lasting(step.shape)
        if dims is not None:
            if symbolic.bounds(length)[0] == 0:  # with no iteration, a runtime makes the other sizes up
                dims = [dim if isinstance(dim, int) else unknown_dim() for dim in dims]
            dims.insert(normal_axis(axis, len(dims) + 1), length)
        results.append(Fact(step.dtype, dims))
    return results


def _iterations(view: NodeView) -> Dim:
    if view.operator == "Scan":
        fact, axis = _scanned(view)[0]
        return unknown_dim() if fact.shape is None else fact.shape[axis]
    trips = view.input(0)
    if trips is None or not trips.is_followed:
        return unknown_dim()
    count = symbolic.maximum(trips.items()[0], 0)
    return count if runs_to_trip_count(view) else unknown_dim(0, symbolic.bounds(count)[1])


def runs_to_trip_count(view: NodeView) -> bool:
    """Whether a Loop's condition provably never ends it."""
    start, body = view.input(1), view.attr("body")
    going = body.outputs[0]
    while (producer := going.producer()) is not None and graphs.operator(producer) == "Identity":
        going = producer.inputs[0]
    stays_true = going is body.inputs[1] or decided(view.facts[going]) is True
    return stays_true and (start is None or decided(start) is True)


def branches(node: ir.Node) -> tuple[ir.Graph, ir.Graph]:
    return node.attributes["then_branch"].as_graph(), node.attributes["else_branch"].as_graph()
