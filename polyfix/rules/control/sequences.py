"""Sequences and optionals. Each reader is rewritten to the tensors that went in, and the rest is then unused."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact, symbolic
from polyfix.facts.control_flow import behind_identities, branches
from polyfix.forms.loops import body_with_sequence
from polyfix.forms.operators import missing_operator
from polyfix.rules.support import sequences
from polyfix.rules.support.blocks import INT64
from polyfix.rules.support.loops import require_few_copies


@rule("SequenceLength", cures=missing_operator)
def count_sequence(op: Site, sequence: Tensor) -> Tensor:
    """Computes a sequence's length from the shapes that it was made of."""
    return op.dims(sequences.length(sequences.runs_of(op, sequence)))


@rule("SequenceAt", cures=missing_operator)
def pick_from_sequence(op: Site, sequence: Tensor, position: Tensor) -> Tensor:
    """Takes the tensor that was put at this position, or that piece of the tensor that was split."""
    runs = sequences.runs_of(op, sequence)
    if len(runs) == 1 and not position.fact.is_constant:
        index = position.cast(INT64) if position.rank == 0 else op.Reshape(position.cast(INT64), [])
        if symbolic.less(position.fact.items()[0], 0) is not False:
            index = op.Where(index < 0, index + runs[0].count, index)
        return sequences.element(op, runs[0], index)
    _, rest = sequences.divided(op, runs, sequences.index_of(position, runs))
    op.require(len(rest) == 1 or (rest and symbolic.less(0, rest[0].count)), "its position is known only at run time")
    return sequences.element(op, rest[0])


@rule("SequenceAt", cures=missing_operator)
def gather_from_stack(op: Site, sequence: Tensor, position: Tensor) -> Tensor:
    """Stacks the elements and gathers one, where the position is known only at run time. They must have one shape."""
    parts = [part for run in sequences.runs_of(op, sequence) for part in sequences.joined(op, run, 0, new_axis=True)]
    op.require(len({part.shape[1:] for part in parts}) == 1, "the elements may differ in shape")
    return op.Gather(op.Concat(*parts, axis=0), op.Reshape(position, []))


@rule("ConcatFromSequence", cures=missing_operator)
def concat_sequence(op: Site, sequence: Tensor, *, axis: int, new_axis: int) -> Tensor:
    """Concatenates the tensors that were put in. The pieces of a split tensor need only a Transpose and a Reshape."""
    runs = [run for run in sequences.runs_of(op, sequence) if run.count != 0]
    parts = [part for run in runs for part in sequences.joined(op, run, axis, new_axis=bool(new_axis))]
    op.require(parts, "the sequence is empty")
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def _listed(op: Site, x: Tensor) -> list[Tensor] | None:
    return None if x.fact.container is None else sequences.elements(op, sequences.runs_of(op, x))


@rule("SequenceMap", cures=missing_operator)
def map_each_element(op: Site, *xs: Tensor, body: ir.Graph) -> list[Tensor]:
    """Copies the body for each element of a sequence of fixed length, up to 4,096 nodes in all."""
    lists = [_listed(op, x) for x in xs]
    if not lists[0]:
        op.decline("the sequence is empty")
    require_few_copies(op, body, len(lists[0]))
    rows = zip(*(each or [x] * len(lists[0]) for x, each in zip(xs, lists, strict=True)), strict=True)
    return [op.SequenceConstruct(*column) for column in zip(*(op.inline(body, *row) for row in rows), strict=True)]


@rule("SequenceMap", cures=missing_operator)
def map_in_loop(op: Site, *xs: Tensor, body: ir.Graph) -> list[Tensor]:
    """A Loop that appends the body's results to lists, for a sequence of any length."""
    trips = op.dims(sequences.length(sequences.runs_of(op, xs[0])))
    starts = [op.SequenceEmpty(dtype=op.tensor(value).dtype) for value in body.outputs]

    def step(number: Tensor, going: Tensor, *lists: Tensor) -> list[Tensor]:
        results = op.inline(body, *(x if x.fact.container is None else op.SequenceAt(x, number) for x in xs))
        return [going, *map(op.SequenceInsert, lists, results)]

    steps = op.graph(step, Fact(INT64, ()), Fact(ir.DataType.BOOL, ()), *(start.fact for start in starts))
    return op.Loop(trips, op.const(True), *starts, body=steps, outputs=len(starts))


def _content(op: Site, optional: Tensor | None) -> Tensor | None:
    """What an optional holds. Since opset 18 a tensor or a sequence stands for itself."""
    if optional is None:
        return None
    optional = op.tensor(behind_identities(optional.value))
    if view := optional.made_by("Optional"):
        return None if view.input(0) is None else op.tensor(view.input_value(0))
    kind = optional.fact.container
    op.require(optional.fact.dtype or (kind and not kind.HasField("optional_type")), "it is decided only at run time")
    return optional


@rule("OptionalGetElement", "OptionalHasElement", cures=missing_operator)
def unwrap_optional(op: Site, optional: Tensor | None) -> Tensor:
    """Reads an optional off the node that made it."""
    content = _content(op, optional)
    if op.view.operator == "OptionalHasElement":
        return op.const(content is not None)
    return op.decline("the optional is empty") if content is None else content


@rule("If", cures=body_with_sequence)
def return_elements(op: Site, condition: Tensor) -> list[Tensor]:
    """Returns each element of a sequence as an output of its own, where both branches give equally many."""
    layouts: list[list[int | None]] = []

    def flattened(body: ir.Graph) -> list[Tensor]:
        results = op.inline(body)
        lists = [_listed(op, x) for x in results]
        layouts.append([None if each is None else len(each) for each in lists])
        return [part for x, each in zip(results, lists, strict=True) for part in ([x] if each is None else each)]

    then, otherwise = (op.graph(functools.partial(flattened, body)) for body in branches(op.node))
    results = iter(op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(then.outputs) or 1))
    op.require(
        layouts[0] == layouts[1] and 0 not in layouts[0], "the branches' sequences are empty or differ in length"
    )
    return [
        next(results) if n is None else op.SequenceConstruct(*(next(results) for _ in range(n))) for n in layouts[0]
    ]


@rule("If", cures=body_with_sequence)
def return_optional_with_flag(op: Site, condition: Tensor) -> dict[ir.Value, Tensor] | None:
    """Returns an optional tensor as a flag and a tensor. A branch that has none gives a single zero."""
    kind = op.outputs[0].fact.container
    if len(op.outputs) > 1 or kind is None or not kind.optional_type.elem_type.HasField("tensor_type"):
        return None
    optional = op.node.outputs[0]
    readers = optional.consumers()
    is_local = all(
        node.op_type in ("OptionalGetElement", "OptionalHasElement") and node.graph is op.node.graph for node in readers
    )
    op.require(is_local and not optional.is_graph_output(), "the optional is passed on")
    contents = [_content(op, op.tensor(body.outputs[0])) for body in branches(op.node)]
    model = next((x for x in contents if x is not None), None)
    if model is None:
        op.decline("the optional is always empty")

    def with_flag(body: ir.Graph) -> list[Tensor]:
        content = _content(op, op.inline(body)[0])
        return [
            op.const(content is not None),
            op.const(np.zeros([1] * model.rank), model.dtype) if content is None else content,
        ]

    then, otherwise = (op.graph(functools.partial(with_flag, body)) for body in branches(op.node))
    flag, content = op.If(condition, then_branch=then, else_branch=otherwise, outputs=2)
    return {node.outputs[0]: op.Identity(flag if node.op_type == "OptionalHasElement" else content) for node in readers}
