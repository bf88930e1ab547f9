"""Tensors whose size changes from one iteration to the next."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, limited_by, rule
from polyfix.facts import Dim, Fact, NodeView, symbolic
from polyfix.facts.control_flow import (
    at_most,
    behind_identities,
    branches,
    decided,
    first_shapes,
    is_extended,
    runs_to_trip_count,
    steady_shapes,
    supposing,
)
from polyfix.facts.fact import bare
from polyfix.facts.view import normal_axis
from polyfix.forms.loops import carried_shape_changes, has_trip_count, loop_sizes_vary
from polyfix.forms.sizes import is_sized_by_iteration
from polyfix.ir import graphs
from polyfix.rules.support.blocks import INT64, clamp, cut, flip, full, positions, reshape, unsqueeze
from polyfix.rules.support.loops import loop, require_few_copies, start_condition, state_of, trip_count, unit_shapes

MAX_BUFFER_ELEMENTS = 2**28


@rule("Slice", helps=loop_sizes_vary, needs=limited_by(loop_sizes_vary))
def gather_window(op: Site, x: Tensor) -> Tensor | None:
    """In a loop, x[i : i + k] = gather(x, i + range(k)), where the trip count keeps the window inside x."""
    return _window(op, x, is_inside=False)


@rule("Slice", helps=loop_sizes_vary, needs=limited_by(loop_sizes_vary), grade=Grade.ASSUMPTION, opt_in=True)
def assume_window_inside(op: Site, x: Tensor) -> Tensor | None:
    """Like `gather-window`, on your word that no window in a loop reaches past either end of its tensor."""
    return _window(op, x, is_inside=True)


def _window(op: Site, x: Tensor, *, is_inside: bool) -> Tensor | None:
    if _varying_slice(op, op.node.outputs[0]) is None:
        return None
    starts, ends = op.view.formulas("starts") or [], op.view.formulas("ends") or []
    axes, steps = op.view.ints("axes") or range(len(starts)), op.view.ints("steps") or [1] * len(starts)
    for at, (start, end, axis, step) in enumerate(zip(starts, ends, axes, steps, strict=True)):
        if symbolic.is_formula(start) and symbolic.is_formula(end):
            x = op.Slice(x, [start], [end], [axis], [step])
            continue
        is_window = step == 1 and symbolic.is_formula(end - start) and symbolic.less(end, start) is False
        op.require(is_window, "the slice may change its size")
        overruns = symbolic.less(start, 0), symbolic.less(x.shape[axis], at_most(end))
        op.require(is_inside or overruns == (False, False), "it may reach past an end")
        first = op.Gather(op.tensor(op.view.input_value("starts")).cast(INT64), [at])
        x = op.Gather(x, first if end - start == 1 else first + positions(op, end - start), axis=axis)
    return x


def _varying_slice(op: Site, value: ir.Value | None) -> NodeView | None:
    node = None if value is None else value.producer()
    if node is None or graphs.operator(node) != "Slice" or not is_sized_by_iteration(node, op.facts):
        return None
    return NodeView(node, op.facts)


@rule("If", helps=loop_sizes_vary, needs=limited_by(loop_sizes_vary))
def slice_inside_branches(op: Site, condition: Tensor) -> list[Tensor] | None:
    """In a loop, moves a Slice of varying size into the branches that alone read it, for `pad-varying-sizes`."""
    if op.node.graph is op.work.model.graph:
        return None
    inner = dict.fromkeys(node for body in branches(op.node) for node in graphs.walk(body))
    read = dict.fromkeys(x for node in inner for x in node.inputs if x and x.graph is op.node.graph)
    only_here = [x for x in read if not x.is_graph_output() and inner.keys() >= set(x.consumers())]
    slices = [view for value in only_here if (view := _varying_slice(op, value))]
    if not slices:
        return None

    def with_slices(body: ir.Graph) -> list[Tensor]:
        copies = {view.node.outputs[0]: op.redo(view)[0].value for view in slices}
        return op.inline(body, instead=copies)

    then, otherwise = (op.graph(functools.partial(with_slices, body)) for body in branches(op.node))
    return op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(op.outputs))


@rule("If", helps=loop_sizes_vary, needs=limited_by(loop_sizes_vary))
def slice_after_branches(op: Site, condition: Tensor) -> Tensor | None:
    """In a loop, an If whose branches only slice one tensor becomes one Slice, between the bounds that it selects."""
    bodies = branches(op.node)
    a, b = (_varying_slice(op, body.outputs[0]) if len(body) == len(body.outputs) == 1 else None for body in bodies)
    if a is None or b is None or a.input_value(0) is not b.input_value(0) or a[1].size != b[1].size:
        return None
    op.require(a[1].size and all(a.ints(x) == b.ints(x) for x in ("axes", "steps")), "they slice along other axes")
    op.require(not any(body.initializers for body in bodies), "the branches hold constants")
    chosen = op.Reshape(condition, [1])
    start, end = (op.Where(chosen, *(op.tensor(x.input_value(at)).cast(INT64) for x in (a, b))) for at in (1, 2))
    return op.Slice(op.tensor(a.input_value(0)), start, end, axes=a.ints("axes"), steps=a.ints("steps"))


@rule("Loop", cures=carried_shape_changes, cost="Each iteration works on a buffer of the final size.")
def preallocate_carried_value(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Carries a value that Concat extends in a buffer of its final size. The body reads the part written so far.

    Each iteration must add equally many rows, and the Loop needs a trip count. The budget is 268,435,456
    elements. `pad-varying-sizes` then takes the reads.
    """
    pairs = enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
    at = next((at for at, pair in pairs if is_extended(*pair)), None)
    if at is None:
        op.decline("no carried value is extended with Concat")
    op.require(has_trip_count(op.view), "nothing bounds the number of iterations")
    state, concat = state_of(op), op.tensor(behind_identities(body.outputs[1 + at])).made_by("Concat")
    assert concat is not None
    start, steady = state[at][0], steady_shapes(op.view)
    axis = normal_axis(concat.attr("axis"), start.rank)
    shapes = [steady.get(x) if x.graph is body else op.facts[x].shape for x in concat.node.inputs[1:] if x]
    op.require(None not in shapes, "what it appends may change its shape")
    growth = sum(shape[axis] for shape in shapes if shape)
    op.require(symbolic.less(0, growth), "an iteration may append nothing")
    dims, first = list(start.shape), start.shape[axis]
    dims[axis] = room = trip_count(op) * growth
    least = symbolic.bounds(symbolic.product(dims))[0]
    op.require(least <= MAX_BUFFER_ELEMENTS, f"{least:,} elements are past its budget of {MAX_BUFFER_ELEMENTS:,}")
    buffer = op.Concat(start, full(op, dims, 0, start.dtype), axis=axis)
    dims[axis] = first + room
    state[at] = reshape(op, buffer, dims), Fact(start.dtype, dims)
    first_rows, new_rows, place = op.dims([first]), op.dims([growth]), positions(op, first + room)

    def step(number: Tensor, going: Tensor, _: Tensor, *carried: Tensor) -> list[Tensor]:
        filled = first_rows + op.Reshape(number, [1]) * new_rows
        so_far = cut(op, carried[at], 0, filled, axis)
        condition, *results = op.inline(body, number, going, *carried[:at], so_far, *carried[at + 1 :])
        extended = behind_identities(results[at].value)
        new = op.Concat(*map(op.tensor, extended.producer().inputs[1:]), axis=axis)  # type: ignore[union-attr]
        rows = new if growth == 1 else op.Gather(new, clamp(op, place - filled, 0, new_rows - 1), axis=axis)
        results[at] = op.Where(unsqueeze(op, place < filled, after=start.rank - 1 - axis), carried[at], rows)
        return [condition, filled + new_rows, *results]

    length, *results = loop(op, trips, [(first_rows, Fact(INT64, [1])), *state], step)
    if not runs_to_trip_count(op.view):
        results[at] = cut(op, results[at], 0, length, axis)
    return results


@rule("Loop", cures=carried_shape_changes)
def carry_reversed(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor] | None:
    """Carries a value that Concat extends at its front in reverse, for `preallocate-carried-value`."""
    for at, (before, after) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False)):
        concat = op.tensor(behind_identities(after)).made_by("Concat")
        if concat is not None and concat.node.inputs[-1] is before and not is_extended(before, after):
            op.require(has_trip_count(op.view), "nothing bounds the number of iterations")
            return _reversing(op, trips, at, normal_axis(concat.attr("axis"), concat[0].rank))
    return None


def _reversing(op: Site, trips: Tensor | None, at: int, axis: int) -> list[Tensor]:
    def step(number: Tensor, going: Tensor, *carried: Tensor) -> list[Tensor]:
        inputs = [*carried[:at], flip(op, carried[at], axis), *carried[at + 1 :]]
        condition, *results = op.inline(op.view.attr("body"), number, going, *inputs)
        *new, _ = behind_identities(results[at].value).producer().inputs  # type: ignore[union-attr]
        results[at] = op.Concat(carried[at], *(flip(op, op.tensor(x), axis) for x in reversed(new)), axis=axis)
        return [condition, *results]

    state = state_of(op)
    state[at] = flip(op, state[at][0], axis), state[at][1]
    results = loop(op, trips, state, step)
    results[at] = flip(op, results[at], axis)
    return results


@rule("Loop", cures=carried_shape_changes)
def peel_first_iteration(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Runs the first iteration before the Loop, where only that one changes a carried value's shape by broadcasting.

    It must be certain to run.
    """
    state, steady = state_of(op), steady_shapes(op.view)
    carried = [value for value in body.outputs[1 : 1 + len(state)] if op.facts[value].container is None]
    op.require(all(value in steady for value in carried), "later iterations may change a shape too")
    is_bounded = has_trip_count(op.view)
    is_entered = decided(start_condition(op).fact) and (not is_bounded or symbolic.less(0, trip_count(op)))
    op.require(is_entered, "it may run no iteration (--trt-min-shapes can rule that out)")
    require_few_copies(op, body, 1)
    number, going = unit_shapes(body)
    condition, *firsts = op.inline(
        body, op.const(np.full(number, 0)), op.const(np.full(going, True)), *(x for x, _ in state)
    )

    def step(number: Tensor, *inputs: Tensor) -> list[Tensor]:
        return op.inline(body, number + 1, *inputs)

    rest = [(x, bare(x.fact) if x.fact.shape is None else Fact(x.dtype, x.shape)) for x in firsts[: len(state)]]
    results = loop(op, trips - 1 if is_bounded and trips is not None else trips, rest, step, condition)
    for at in range(len(state), len(results)):
        shape = op.Concat(op.Gather(op.Shape(results[at]), [0]), op.Shape(firsts[at]), axis=0)
        results[at] = op.Concat(op.Unsqueeze(firsts[at], axes=[0]), op.Reshape(results[at], shape, allowzero=1), axis=0)
    return results


@rule("Loop", cures=loop_sizes_vary)
def gather_scanned_row(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor] | None:
    """x[i : i + 1] = gather(x, [i]), where an empty slice would change a scan output's shape, which ONNX forbids."""
    views = filter(None, (_varying_slice(op, node.outputs[0]) for node in body))
    row = next((view for view in views if _is_row(op, view) and _cannot_be_empty(op, view)), None)
    if row is None:
        return None
    place, (axis,) = list(body).index(row.node), row.ints("axes") or [0]

    def step(*inputs: Tensor) -> list[Tensor]:
        results, old = op.inline(body, *inputs), op.nodes[place]
        new = op.Gather(op.tensor(old.inputs[0]), op.tensor(old.inputs[1]), axis=axis)
        op.nodes[place] = op.nodes.pop()
        old.outputs[0].replace_all_uses_with(new.value)
        graphs.detach([old])
        return [new if x.value is old.outputs[0] else x for x in results]

    return loop(op, trips, state_of(op), step)


def _is_row(op: Site, view: NodeView) -> bool:
    number = op.facts[op.view.attr("body").inputs[0]]
    if not number.is_informative or view.formulas("starts") != number.items() or view.ints("steps") not in (None, [1]):
        return False
    (axis,) = view.ints("axes") or [0]
    return view.formulas("ends") == [number.items()[0] + 1] and bool(symbolic.less(0, view[0].dims[axis]))


def _cannot_be_empty(op: Site, view: NodeView) -> bool:
    """Whether all shapes stay as they start while the row exists, and a scan output's changes when it does not."""
    body, x, (axis,) = op.view.attr("body"), view[0], view.ints("axes") or [0]
    starts = first_shapes(op.view)

    def shapes(rows: int) -> list[tuple[Dim, ...] | None]:
        piece = Fact(x.dtype, [rows if at == axis % x.rank else dim for at, dim in enumerate(x.dims)])
        with supposing(op.view, {**starts, view.node.outputs[0]: piece}):
            return [op.facts[value].shape for value in body.outputs[1:]]

    usual, empty = shapes(1), shapes(0)
    if any(shape is None or shape != start.shape for start, shape in zip(starts.values(), usual, strict=False)):
        return False
    scanned = list(zip(usual, empty, strict=True))[len(starts) :]
    return any(
        a and b and 0 in b and all(map(symbolic.is_formula, a)) and symbolic.less(0, symbolic.product(a))
        for a, b in scanned
    )
