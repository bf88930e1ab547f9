"""If nodes: decide them where the facts do, and else make the branches agree."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, Fact, NodeView, symbolic
from polyfix.facts.control_flow import branches, decided
from polyfix.facts.origins import origins
from polyfix.forms.branches import (
    branch_facts,
    branch_reads_outer_constant,
    branches_partly_share_shape,
    concat_output_beside_if,
    if_branch_ranks,
    if_branch_shapes,
    outer_constants,
    partly_shared_outputs,
    ranks_differ,
    sizes_differ,
)
from polyfix.forms.types import boolean_tensor
from polyfix.ir import graphs
from polyfix.ir.traits import POINTWISE, QUANTIZING_OPERATORS, REDUCTIONS, RESHAPING

_MAX_MOVED_NODES = 16


@rule("If", before_bodies=True, helps=if_branch_ranks)
def inline_if(op: Site, condition: Tensor) -> list[Tensor] | None:
    """Replaces an If by the branch that it always takes.

    The condition must follow from ranks, static dimensions, the profile or a frozen input. PyTorch exports
    `squeeze(dim)` as such an If wherever it has lost track of the dimension, as after `F.interpolate`.
    """
    taken = decided(condition.fact)
    if taken is None:
        return None
    op.detail = f"always takes {'then' if taken else 'else'}_branch"
    return op.inline(branches(op.node)[0 if taken else 1])


@rule("If", cures=[if_branch_ranks, if_branch_shapes])
def bypass_reshaping_if(op: Site) -> Tensor | None:
    """Drops an If whose branches only reshape the same tensor, where no user of the result sees its shape.

    Those are Size, a reduction to a scalar and a Reshape that copies no dimension, also behind pointwise operators.
    """
    sources = {_unreshaped(body.outputs[0], body) for body in branches(op.node)}
    if len(op.node.outputs) > 1 or len(sources) > 1 or None in sources:
        return None
    op.require(_shape_is_unseen(op, op.node.outputs[0]), "what follows the If depends on the shape of its output")
    return op.tensor(sources.pop())


def _unreshaped(value: ir.Value | None, body: ir.Graph) -> ir.Value | None:
    while value is not None and value.graph is body:
        node = value.producer()
        value = node.inputs[0] if node is not None and graphs.operator(node) in RESHAPING else None
    return value


def _shape_is_unseen(op: Site, value: ir.Value) -> bool:
    def ignores_shape(view: NodeView) -> bool:
        if view.operator in (*POINTWISE, "Abs", "Cast", "Identity", "Neg", "Not"):
            return _shape_is_unseen(op, view.node.outputs[0])
        if view.operator == "Reshape":
            return view.attr("allowzero") or all(symbolic.equal(n, 0) is False for n in view.formulas("shape") or ())
        if view.operator in REDUCTIONS:
            return not (view.ints("axes") or view.attr("keepdims") or view.attr("noop_with_empty_axes"))
        return view.operator == "Size"

    uses = value.uses()
    return not value.is_graph_output() and all(not at and ignores_shape(NodeView(n, op.facts)) for n, at in uses)


@rule("If", cures=[if_branch_ranks, if_branch_shapes])
def extend_branches(op: Site, condition: Tensor) -> dict[ir.Value, Tensor]:
    """Moves the nodes after an If into both branches, up to those where the shapes agree again.

    There may be 16 for each output of the If. An output that nothing reads is dropped.
    """
    moved = _nodes_to_agreement(op)
    values = [*op.node.outputs, *(node.outputs[0] for node in moved)]
    ends = [x for x in values if x.is_graph_output() or any(user not in moved for user in x.consumers())]
    op.require(ends, "nothing reads its outputs")

    def extended(body: ir.Graph) -> list[Tensor]:
        inside: dict[ir.Value | None, Tensor] = dict(zip(op.node.outputs, op.inline(body), strict=True))
        for node in moved:
            inputs = [inside[x] if x in inside else _operand(op, x) for x in node.inputs]
            (inside[node.outputs[0]],) = op.redo(NodeView(node, op.facts), *inputs)
        return [inside[value] for value in ends]

    then, otherwise = (op.graph(functools.partial(extended, body)) for body in branches(op.node))
    results = op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(ends))
    return dict(zip(ends, results, strict=True))


def _operand(op: Site, value: ir.Value | None) -> Tensor | None:
    if value is None:
        return None
    return op.tensor(value) if op.is_available(value) else op.const(op.tensor(value).constant)


def _nodes_to_agreement(op: Site) -> list[ir.Node]:
    """In an order of execution: the readers of each value that differs, and what else they wait for."""
    pairs = dict(zip(op.node.outputs, branch_facts(op.view), strict=True))
    pending, moved, seen = list(pairs), [], {op.node}

    def move(node: ir.Node | None, reason: str) -> None:
        if node is None or node in seen:
            return
        op.require(len(seen) <= _MAX_MOVED_NODES * len(op.node.outputs), reason)
        op.require(_can_move(node, op.node.graph), f"'{graphs.label(node)}' cannot move into the branches")
        seen.add(node)
        for x in node.inputs:
            if x is not None and not op.is_available(x) and not op.facts[x].is_constant:
                move(x.producer(), reason)
        pairs[node.outputs[0]] = _through(op, node, pairs, 0), _through(op, node, pairs, 1)
        moved.append(node)
        pending.append(node.outputs[0])

    for value in pending:
        a, b = pairs[value]
        differs = ranks_differ(a, b) or (op.target.has_limit(if_branch_shapes) and sizes_differ(a, b))
        op.require(not (differs and value.is_graph_output()), f"the branches still differ at the output '{value.name}'")
        is_size = value.producer() is not op.node and a.is_informative  # TensorRT takes no shape from an If
        for user in value.consumers() if differs or is_size else ():
            move(user, f"the branches still differ at '{value.name}'")
    return moved


def _can_move(node: ir.Node, graph: ir.Graph | None) -> bool:
    is_plain = len(node.outputs) == 1 and not graphs.bodies(node)
    return node.graph is graph and is_plain and graphs.operator(node) not in QUANTIZING_OPERATORS


def _through(op: Site, node: ir.Node, pairs: Mapping[ir.Value, tuple[Fact, Fact]], branch: int) -> Fact:
    inputs = [None if x is None else pairs[x][branch] if x in pairs else op.facts[x] for x in node.inputs]
    results = op.facts.predict(NodeView(node, op.facts, inputs))
    op.require(results and results[0].shape is not None, f"the shape after '{graphs.label(node)}' is unknown")
    return results[0]


@rule("If", cures=if_branch_shapes)
def pad_branches(op: Site, condition: Tensor) -> list[Tensor]:
    """Pads both branches' outputs to a common size, and slices the result back after the If.

    The sizes and the condition must follow from the input shapes: TensorRT computes the slice's
    size before it runs the network.
    """
    pairs, found = branch_facts(op.view), origins(condition.value, op.facts)
    op.require(not any(ranks_differ(a, b) for a, b in pairs), "the ranks differ")
    op.require(not found.switches and not found.on_data, "the output's size would depend on an input's values")
    op.require(not op.target.has_limit(boolean_tensor), "it would keep the If's boolean")
    sizes = [op.dims(list(map(symbolic.maximum, a.dims, b.dims))) if sizes_differ(a, b) else None for a, b in pairs]

    def padded(body: ir.Graph) -> list[Tensor]:
        return [x if size is None else _padded(op, x, size) for x, size in zip(op.inline(body), sizes, strict=True)]

    then, otherwise = (op.graph(functools.partial(padded, body)) for body in branches(op.node))
    results = op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(pairs))
    return [
        x if size is None else _cropped(op, x, condition, a.dims, b.dims)
        for x, size, (a, b) in zip(results, sizes, pairs, strict=True)
    ]


def _padded(op: Site, x: Tensor, size: Tensor) -> Tensor:
    numbers = x.cast(ir.DataType.INT32) if x.dtype == ir.DataType.BOOL or x.dtype.bitwidth == 8 else x
    return op.Pad(numbers, pads=op.Concat([0] * x.rank, size - op.Shape(x), axis=0)).cast(x.dtype)


def _cropped(op: Site, x: Tensor, condition: Tensor, a: Sequence[Dim], b: Sequence[Dim]) -> Tensor:
    axes = [axis for axis in range(len(a)) if a[axis] != b[axis]]
    ends = (op.dims([dims[axis] for axis in axes]) for dims in (a, b))
    return op.Slice(x, starts=[0] * len(axes), ends=op.Where(op.Reshape(condition, [1]), *ends), axes=axes)


@rule("If", cures=branches_partly_share_shape)
def return_branches_flat(op: Site, condition: Tensor) -> list[Tensor]:
    """Returns an output as a vector, and reshapes it after the If to the sizes that the condition selects."""
    pairs, flat = branch_facts(op.view), partly_shared_outputs(op.view)

    def flattened(body: ir.Graph) -> list[Tensor]:
        return [op.Reshape(x, [-1]) if at in flat else x for at, x in enumerate(op.inline(body))]

    then, otherwise = (op.graph(functools.partial(flattened, body)) for body in branches(op.node))
    results = op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(pairs))
    is_then = op.Reshape(condition, [1])
    for at in flat:
        both = zip(*(fact.dims for fact in pairs[at]), strict=True)
        dims = [m if m == n else op.Where(is_then, op.dims([m]), op.dims([n])) for m, n in both]
        results[at] = op.Reshape(results[at], dims, allowzero=1)
    return results


@rule("If", cures=branch_reads_outer_constant)
def copy_constants_into_branches(op: Site, condition: Tensor) -> list[Tensor]:
    """Gives each branch its own copy of the constants that it reads."""

    def self_contained(body: ir.Graph) -> list[Tensor]:
        copies = {x: op.Constant(value=op.tensor(x).constant).value for x in outer_constants(body, op.facts)}
        return op.inline(body, instead=copies)

    then, otherwise = (op.graph(functools.partial(self_contained, body)) for body in branches(op.node))
    return op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(op.outputs))


@rule("Concat", cures=concat_output_beside_if)
def return_concat_through_identity(op: Site) -> Tensor:
    """Puts an Identity between a Concat and the model's output."""
    return op.Identity(*op.same())
