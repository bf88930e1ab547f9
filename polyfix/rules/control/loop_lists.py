"""Sequences that a Loop appends to."""

from __future__ import annotations

import functools

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, Fact, NodeView, symbolic
from polyfix.facts.control_flow import behind_identities, runs_to_trip_count, steady_shapes, supposing
from polyfix.facts.fact import bare
from polyfix.forms.loops import body_with_sequence
from polyfix.forms.operators import missing_operator
from polyfix.ir import graphs
from polyfix.rules.support import sequences
from polyfix.rules.support.blocks import INT64, count_kept, cut, flip, positions, scalar
from polyfix.rules.support.loops import loop, state_of


def appends(op: Site, before: ir.Value, after: ir.Value, *, in_front: bool = False) -> list[ir.Node] | None:
    """The SequenceInsert nodes that lead from one sequence to the other, if each only appends, or only prepends."""
    nodes: list[ir.Node] = []
    while after is not before:
        view = op.tensor(after).made_by("Identity", "SequenceInsert")
        if view is None:
            return None
        position = view.input(2)
        is_at_end = position is not None and position.value == 0 if in_front else position is None
        if view.operator == "SequenceInsert" and not is_at_end:
            return None
        nodes += [view.node] * (view.operator == "SequenceInsert")
        after = op.tensor(view.input_value(0)).value
    return nodes[::-1]


def _accumulators(op: Site, body: ir.Graph, *, in_front: bool = False) -> list[tuple[int, list[ir.Node]]]:
    """Each carried sequence that is only appended to, by its place among the carried values."""
    pairs = enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
    found = [
        (at, appends(op, *pair, in_front=in_front)) for at, pair in pairs if op.facts[pair[0]].container is not None
    ]
    return [(at, nodes) for at, nodes in found if nodes is not None]


def _is_read(sequence: ir.Value, result: ir.Value) -> bool:
    """Whether anything but the body's own output depends on a carried sequence."""
    if sequence.is_graph_output() and (sequence is not result or list(result.graph.outputs).count(result) > 1):  # type: ignore[union-attr]
        return True
    passed_on = ("Identity", "SequenceInsert")
    return any(node.op_type not in passed_on or _is_read(node.outputs[0], result) for node in sequence.consumers())


def _is_last(view: NodeView) -> bool:
    return view.operator == "SequenceAt" and view[1].is_constant and view.ints("position") == [-1]


@rule("Loop", cures=body_with_sequence)
def carry_last_element(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor] | None:
    """Where the body reads `list[-1]` or `len(list)` of a list that it appends to, carries that beside the list."""
    for at, inserts in _accumulators(op, body):
        users = [NodeView(node, op.facts) for node in body.inputs[2 + at].consumers()]
        if inserts and any(map(_is_last, users)):
            start = op.tensor(op.node.inputs[2 + at])
            op.require(symbolic.less(0, sequences.length(sequences.runs_of(op, start))), "its list may start empty")
            return _carry(op, trips, at, "SequenceAt")
        if any(user.operator == "SequenceLength" for user in users):
            return _carry(op, trips, at, "SequenceLength", len(inserts))
    return None


def _carry(op: Site, trips: Tensor | None, at: int, reader: str, growth: int = 0) -> list[Tensor]:
    body, state = op.view.attr("body"), state_of(op)
    start = op.SequenceAt(state[at][0], op.const(-1)) if reader == "SequenceAt" else op.SequenceLength(state[at][0])

    def step(number: Tensor, going: Tensor, known: Tensor, *carried: Tensor) -> list[Tensor]:
        condition, *results = op.inline(body, number, going, *carried)
        for node in carried[at].value.consumers():
            if node.op_type == reader and (reader == "SequenceLength" or _is_last(NodeView(node, op.facts))):
                node.outputs[0].replace_all_uses_with(known.value)
                graphs.detach([node])
                (node.graph or op.nodes).remove(node)
                results = [known if x.value is node.outputs[0] else x for x in results]
        if reader == "SequenceLength":
            return [condition, known + growth, *results]
        last = (appends(op, carried[at].value, results[at].value) or [])[-1]
        return [condition, op.tensor(last.inputs[1]), *results]

    return loop(op, trips, [(start, bare(start.fact)), *state], step)[1:]


@rule("Loop", cures=body_with_sequence)
def append_as_scan_output(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Turns a list that the body only appends to into a scan output. All that it appends must have one shape.

    A list that it only prepends to is that output reversed.
    """
    found = [
        (at, inserts, in_front)
        for in_front in (False, True)
        for at, inserts in _accumulators(op, body, in_front=in_front)
        if not _is_read(body.inputs[2 + at], body.outputs[1 + at])
    ]
    op.require(found, "it does not just append to a sequence that it carries")
    (at, inserts, in_front), state = found[0], state_of(op)
    start, _ = state.pop(at)
    is_wanted = bool(inserts) and graphs.is_used(op.node.outputs[at])
    if is_wanted:
        steady = steady_shapes(op.view)
        shapes = {steady.get(x) if x.graph is body else op.facts[x].shape for x in (n.inputs[1] for n in inserts) if x}
        op.require(len(shapes) == 1 and None not in shapes, "what it appends may change its shape")

    def step(number: Tensor, going: Tensor, *carried: Tensor) -> list[Tensor]:
        condition, *results = op.inline(body, number, going, *carried[:at], start, *carried[at:])
        nodes = appends(op, start.value, results.pop(at).value, in_front=in_front)
        new = [op.tensor(node.inputs[1]) for node in nodes or ()]
        if len(new) > 1:
            new = [op.Concat(*(op.Unsqueeze(x, axes=[0]) for x in new), axis=0)]
        return [condition, *results, *new * is_wanted]

    results = loop(op, trips, state, step)
    if is_wanted:
        rows = as_rows(op, results.pop(), len(inserts), shapes.pop() or ())
        start = (_preceded if in_front else _continued)(op, start, rows)
    return [*results[:at], start, *results[at:]]


@rule("Loop", cures=body_with_sequence)
def carry_list_as_tensor(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor] | None:
    """Carries a list that the body both reads and appends to as a stack of its elements, which must have one shape.

    `preallocate-carried-value` then takes the stack.
    """
    found = [
        at for at, inserts in _accumulators(op, body) if inserts and _is_read(body.inputs[2 + at], body.outputs[1 + at])
    ]
    if not found:
        return None
    at, state = found[0], state_of(op)
    parts = [x for run in sequences.runs_of(op, state[at][0]) for x in sequences.joined(op, run, 0, new_axis=True)]
    op.require(len({x.shape[1:] for x in parts}) == 1, "its list starts empty, or with several shapes")
    shape = parts[0].shape[1:]
    state[at] = op.Concat(*parts, axis=0), Fact(parts[0].dtype, [symbolic.unknown_dim(1), *shape])

    def step(number: Tensor, going: Tensor, *carried: Tensor) -> list[Tensor]:
        listed = op.SplitToSequence(carried[at], axis=0, keepdims=0)
        condition, *results = op.inline(body, number, going, *carried[:at], listed, *carried[at + 1 :])
        new = [op.tensor(node.inputs[1]) for node in appends(op, listed.value, results[at].value) or ()]
        op.require(all(x.shape == shape for x in new), "what it appends may have another shape")
        results[at] = op.Concat(carried[at], *(op.Unsqueeze(x, axes=[0]) for x in new), axis=0)
        return [condition, *results]

    results = loop(op, trips, state, step)
    results[at] = op.SplitToSequence(results[at], axis=0, keepdims=0)
    return results


def _continued(op: Site, start: Tensor, rows: Tensor) -> Tensor:
    """The sequence with these rows appended."""
    runs = sequences.runs_of(op, start)
    while not all(isinstance(run.count, int) for run in runs):
        parts = sequences.joined(op, runs.pop(), 0, new_axis=True)
        op.require(all(part.shape[1:] == rows.shape[1:] for part in parts), "its list starts with other shapes")
        rows = op.Concat(*parts, rows, axis=0)
    result = op.SplitToSequence(rows, axis=0, keepdims=0)
    for x in reversed(sequences.elements(op, runs)):
        result = op.SequenceInsert(result, x, op.const(0))
    return result


def _preceded(op: Site, start: Tensor, rows: Tensor) -> Tensor:
    """The sequence with each of these rows prepended in turn."""
    result = op.SplitToSequence(flip(op, rows, 0), axis=0, keepdims=0)
    return functools.reduce(op.SequenceInsert, sequences.elements(op, sequences.runs_of(op, start)), result)


def as_rows(op: Site, scanned: Tensor, each: int, shape: tuple[Dim, ...]) -> Tensor:
    """A row for each element. After no iteration, runtimes make up the other dimensions of a scan output."""
    if each == 1 and scanned.fact.shape is not None and scanned.shape[1:] == shape:
        return scanned
    op.upstream += [x for node in graphs.walk([op.node]) for x in node.inputs if x and _is_outside(op, x)]
    return op.Reshape(scanned, [op.Gather(op.Shape(scanned), [0]) * each, *shape], allowzero=1)


def _is_outside(op: Site, value: ir.Value) -> bool:
    return value.graph in (op.node.graph, op.work.model.graph)


@rule("ConcatFromSequence", cures=missing_operator)
def gather_repeats(op: Site, sequence: Tensor, *, axis: int, new_axis: int) -> Tensor | None:
    """Replaces the Loop that PyTorch exports for `repeat_interleave` with one Gather.

    Each output position finds its source by a binary search in the running sum of the repeats. The size of the
    result still depends on their values.
    """
    view = sequence.made_by("Loop")
    if view is None or new_axis or (found := _repeated(op, view, axis)) is None:
        return None
    x, repeats = found
    trips = op.Reshape(op.tensor(view.input_value(0)), [1])
    repeats = cut(op, repeats, 0, trips)
    starts = op.CumSum(op.Concat([0], repeats, axis=0), op.const(0))
    place, index = positions(op, scalar(op, count_kept(op, repeats))), op.const(0)
    for level in reversed(range(max(min(symbolic.bounds(x.shape[axis])[1], 2**31) - 1, 1).bit_length())):
        further = op.Min(index + 2**level, trips)
        index = op.Where(op.Gather(starts, further) > place, index, further)
    return op.Gather(x, index, axis=axis)


def _repeated(op: Site, view: NodeView, axis: int) -> tuple[Tensor, Tensor] | None:
    """For a Loop that lists row i of x, repeated repeats[i] times: x and repeats."""
    body = view.attr("body")
    is_listing = len(view.inputs) == 3 and op.tensor(view.input_value(2)).made_by("SequenceEmpty")
    inserts = appends(op, body.inputs[2], body.outputs[1]) if is_listing and runs_to_trip_count(view) else None
    if not inserts or len(inserts) > 1:
        return None
    chain = [op.tensor(behind_identities(op.tensor(inserts[0].inputs[1]).value))]
    for operator in ("Reshape", "Expand", "Unsqueeze"):
        if (link := chain[-1].made_by(operator)) is None:
            return None
        chain.append(op.tensor(link.input_value(0)))
    piece, expanded, _, row = chain
    if (x := _picked_from(op, row, body, axis)) is None:
        return None
    for size in (op.tensor(node.outputs[0]) for node in body):
        if (
            size.fact.dtype == INT64
            and size.fact.shape == (1,)
            and (repeats := _picked_from(op, size, body, 0)) is not None
        ):
            count, at = symbolic.unknown_dim(1), axis % x.rank
            with supposing(view, {size.value: Fact.of_elements(INT64, [count])}):
                before, after = x.shape[:at], x.shape[at + 1 :]
                if (expanded.fact.shape, piece.fact.shape) == ((*before, 1, count, *after), (*before, count, *after)):
                    return x, repeats
    return None


def _picked_from(op: Site, row: Tensor, body: ir.Graph, axis: int) -> Tensor | None:
    """The tensor from outside of which this is the current iteration's row."""
    view, number = row.made_by("Gather"), op.facts[body.inputs[0]]
    if view is None or view[1].shape != (1,) or view[1].items() != number.items():
        return None
    x = op.tensor(view.input_value(0))
    return x if x.value.graph is not body and view.attr("axis") % x.rank == axis % x.rank else None
