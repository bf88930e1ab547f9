"""Sequences that a Loop appends to."""

from __future__ import annotations

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, NodeView, symbolic
from polyfix.facts.control_flow import steady_shapes
from polyfix.facts.fact import bare
from polyfix.rules.support import sequences
from polyfix.rules.support.loops import loop, state_of
from polyfix.targets.tensorrt.loops import body_with_sequence


def appends(op: Site, before: ir.Value, after: ir.Value) -> list[ir.Node] | None:
    """The SequenceInsert nodes that lead from one sequence to the other, if each only appends."""
    nodes: list[ir.Node] = []
    while after is not before:
        view = op.tensor(after).made_by("Identity", "SequenceInsert")
        if view is None or view.input(2) is not None:
            return None
        nodes += [view.node] * (view.operator == "SequenceInsert")
        after = op.tensor(view.input_value(0)).value
    return nodes[::-1]


def _accumulators(op: Site, body: ir.Graph) -> list[tuple[int, list[ir.Node]]]:
    """Each carried sequence that is only appended to, by its place among the carried values."""
    pairs = enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
    found = [(at, appends(op, *pair)) for at, pair in pairs if op.facts[pair[0]].container is not None]
    return [(at, nodes) for at, nodes in found if nodes is not None]


def _readers(op: Site, sequence: ir.Value) -> list[NodeView]:
    """The nodes that read a sequence, or what it becomes. The body's own output is not one."""
    found = []
    for node in sequence.consumers():
        if node.op_type in ("Identity", "SequenceInsert") and not any(x is sequence for x in node.inputs[1:]):
            found += _readers(op, node.outputs[0])
        else:
            found.append(NodeView(node, op.facts))
    return found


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


@rule("Loop", cures=body_with_sequence, order=1)
def append_as_scan_output(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Turns a list that the body only appends to into a scan output. All that it appends must have one shape."""
    found = [(at, inserts) for at, inserts in _accumulators(op, body) if not _readers(op, body.inputs[2 + at])]
    op.require(found, "it does not just append to a sequence that it carries")
    (at, inserts), state = found[0], state_of(op)
    start, _ = state.pop(at)
    is_wanted = bool(inserts) and graphs.is_used(op.node.outputs[at])
    if is_wanted:
        steady = steady_shapes(op.view)
        shapes = {steady.get(x) if x.graph is body else op.facts[x].shape for x in (n.inputs[1] for n in inserts) if x}
        op.require(len(shapes) == 1 and None not in shapes, "what it appends may change its shape")

    def step(number: Tensor, going: Tensor, *carried: Tensor) -> list[Tensor]:
        condition, *results = op.inline(body, number, going, *carried[:at], start, *carried[at:])
        new = [op.tensor(node.inputs[1]) for node in appends(op, start.value, results.pop(at).value) or ()]
        if len(new) > 1:
            new = [op.Concat(*(op.Unsqueeze(x, axes=[0]) for x in new), axis=0)]
        return [condition, *results, *new * is_wanted]

    results = loop(op, trips, state, step)
    if is_wanted:
        earlier = sequences.elements(op, sequences.runs_of(op, start))
        start = op.SplitToSequence(_as_rows(op, results.pop(), len(inserts), shapes.pop() or ()), axis=0, keepdims=0)
        for x in reversed(earlier):
            start = op.SequenceInsert(start, x, op.const(0))
    return [*results[:at], start, *results[at:]]


def _as_rows(op: Site, scanned: Tensor, each: int, shape: tuple[Dim, ...]) -> Tensor:
    """A row for each element. After no iteration, runtimes make up the other dimensions of a scan output."""
    if each == 1 and scanned.fact.shape is not None and scanned.shape[1:] == shape:
        return scanned
    op.upstream += [x for node in graphs.walk([op.node]) for x in node.inputs if x and _is_outside(op, x)]
    return op.Reshape(scanned, [op.Gather(op.Shape(scanned), [0]) * each, *shape], allowzero=1)


def _is_outside(op: Site, value: ir.Value) -> bool:
    return value.graph in (op.node.graph, op.work.model.graph)
