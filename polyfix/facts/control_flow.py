"""Facts across the borders of If, Loop and Scan bodies.

`enter` says what a body's inputs are; once its nodes are known, `leave` says what the node's outputs are.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import Fact, bare, declared_type, either
from polyfix.facts.symbolic import MAX_INPUT_DIM, Dim, Sym, unknown_dim
from polyfix.facts.view import NodeView, normal_axis
from polyfix.ir import graphs

# Each trial of a loop's shapes runs through its inner loops again, so deep nests get no trials.
_MAX_NESTED_TRIALS = 4

# For each iteration number, its loop's trip count.
_TRIPS: weakref.WeakKeyDictionary[symbolic.Atom, Dim] = weakref.WeakKeyDictionary()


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
    if _is_loop(view):
        _begin_iteration(view)
        _find_invariants(view)


def _begin_iteration(view: NodeView) -> None:
    facts, body = view.facts, view.attr("body")
    if view.operator == "Loop":  # runtimes give these two the rank that the body declares
        facts[body.inputs[0]], facts[body.inputs[1]] = Fact(ir.DataType.INT64), Fact(ir.DataType.BOOL)
        if body.inputs[0].shape is not None:
            facts[body.inputs[0]] = Fact.of_elements(
                ir.DataType.INT64, np.full([1] * len(body.inputs[0].shape), _iteration_number(view), object)
            )
    else:
        for value, (fact, axis) in zip(body.inputs[-view.attr("num_scan_inputs") :], _scanned(view), strict=True):
            dropped = None if fact.shape is None else normal_axis(axis, fact.rank)
            facts[value] = Fact(fact.dtype, fact.shape and [d for i, d in enumerate(fact.shape) if i != dropped])


def _iteration_number(view: NodeView) -> Dim:
    trips = view.input(0)
    if trips is None or not trips.is_followed:
        return unknown_dim()
    number = unknown_dim(0, max(symbolic.bounds(trips.items()[0])[1] - 1, 1))
    _TRIPS.update(dict.fromkeys(symbolic.roots(number), trips.items()[0]))
    return number


def at_most(dim: Dim) -> Dim:
    """A bound in which each iteration number that only adds to the formula is replaced by its last value."""
    result = dim
    for monomial, factor in dim.terms.items() if isinstance(dim, Sym) else ():
        numbers = [atom for atom in monomial if atom in _TRIPS]
        if len(numbers) == 1 and factor > 0 and all(atom.lo >= 0 for atom in monomial):
            rest = [Sym({(atom,): 1}, atom.lo, atom.hi) for atom in monomial if atom is not numbers[0]]
            number = Sym({(numbers[0],): 1}, numbers[0].lo, numbers[0].hi)
            result = result + symbolic.product([factor, *rest, _TRIPS[numbers[0]] - 1 - number])
    return result


def _find_invariants(view: NodeView) -> None:
    """Suppose that carried values keep their shapes, and give up each dimension for which a pass refutes that."""
    facts = view.facts
    first, inputs, outputs = _state(view)
    hopeful = facts.nested_trials < _MAX_NESTED_TRIALS
    kept = [set(range(len(fact.shape))) if hopeful and fact.shape is not None else None for fact in first]
    while True:
        for value, result, fact, axes in zip(inputs, outputs, first, kept, strict=True):
            is_typed = fact.dtype or fact.container
            facts[value] = _keeping(fact, axes, is_extended(value, result)) if is_typed else declared_type(value)
        if all(axes is None for axes in kept):
            return
        with facts.trial():
            facts.learn_all(view.attr("body"))
        held = [_held(fact, facts[value], axes) for fact, value, axes in zip(first, outputs, kept, strict=True)]
        if held == kept:
            return
        kept = held


def is_extended(before: ir.Value, after: ir.Value) -> bool:
    """Whether an iteration appends to a carried value with Concat."""
    node = behind_identities(after).producer()
    return node is not None and graphs.operator(node) == "Concat" and node.inputs[0] is before


def behind_identities(value: ir.Value) -> ir.Value:
    while (node := value.producer()) is not None and graphs.operator(node) == "Identity" and node.inputs[0]:
        value = node.inputs[0]
    return value


def _keeping(fact: Fact, axes: set[int] | None, only_grows: bool = False) -> Fact:
    if axes is None:
        return bare(fact)
    least = [symbolic.bounds(dim)[0] * (only_grows and 0 not in fact.dims) for dim in fact.dims]
    return Fact(
        fact.dtype,
        [dim if axis in axes else unknown_dim(least[axis], MAX_INPUT_DIM) for axis, dim in enumerate(fact.dims)],
    )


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


def steady_shapes(view: NodeView) -> dict[ir.Value, tuple[Dim, ...]]:
    """The shapes of those values of a loop's body that provably have the same shape in every iteration.

    A first iteration may still broadcast a carried value, so it is compared with a stand-in for all later ones.
    """
    facts, body = view.facts, view.attr("body")
    first, inputs, outputs = _state(view)
    values = [value for node in body for value in node.outputs]

    def iterate(state: Sequence[Fact]) -> list[Fact]:
        _begin_iteration(view)
        for value, fact in zip(inputs, state, strict=True):
            facts[value] = fact
        facts.learn_all(body)
        return [facts[value] for value in outputs]

    def all_axes(fact: Fact) -> set[int] | None:
        return None if fact.shape is None else set(range(fact.rank))

    with _restoring(view):
        second = iterate([_keeping(fact, all_axes(fact)) for fact in first])
        shapes = {value: shape for value in values if (shape := facts[value].shape) is not None}
        kept, held = None, list(map(all_axes, second))
        while held != kept:
            kept = held
            later = iterate(list(map(_keeping, second, kept, map(is_extended, inputs, outputs))))
            held = list(map(_held, second, later, kept))
        return {value: shape for value, shape in shapes.items() if shape == facts[value].shape}


@contextlib.contextmanager
def supposing(view: NodeView, given: Mapping[ir.Value, Fact]) -> Iterator[None]:
    """Within it, the facts of a loop's body are those of an iteration in which these hold."""
    with _restoring(view):
        for value, fact in given.items():
            view.facts[value] = fact
        view.facts.learn_all(node for node in view.attr("body") if not given.keys() & node.outputs)
        yield


def first_shapes(view: NodeView) -> dict[ir.Value, Fact]:
    """The body's carried inputs as the first iteration has them, for `supposing`."""
    first, inputs, _ = _state(view)
    return {
        value: bare(f) if f.shape is None else Fact(f.dtype, f.shape) for value, f in zip(inputs, first, strict=True)
    }


@contextlib.contextmanager
def _restoring(view: NodeView) -> Iterator[None]:
    bodies = [body for node in graphs.walk([view.node]) for body in graphs.bodies(node)]
    values = [value for body in bodies for value in (*body.inputs, *(x for node in body for x in node.outputs))]
    before = {value: view.facts[value] for value in values}
    try:
        yield
    finally:
        for value, fact in before.items():
            view.facts[value] = fact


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
    going = behind_identities(body.outputs[0])
    stays_true = going is body.inputs[1] or decided(view.facts[going]) is True
    return stays_true and (start is None or decided(start) is True)


def branches(node: ir.Node) -> tuple[ir.Graph, ir.Graph]:
    return node.attributes["then_branch"].as_graph(), node.attributes["else_branch"].as_graph()
