"""If nodes whose outputs have a size that only the run decides."""

from __future__ import annotations

import functools

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, limited_by, rule
from polyfix.facts import Dim, Fact, NodeView, Sym, symbolic
from polyfix.facts.control_flow import branches
from polyfix.facts.origins import origins
from polyfix.forms.branches import (
    branch_facts,
    branch_size_from_data,
    branches_differ_beside_loop,
    branches_share_data_size,
    if_branch_shapes,
    ranks_differ,
)
from polyfix.forms.sizes import size_from_data
from polyfix.forms.types import boolean_tensor
from polyfix.ir import graphs
from polyfix.ir.traits import ELEMENTWISE
from polyfix.rules.support.blocks import cut, on_device, positions, within_budget, zero_padded

MAX_PADDED_ROWS = 2**25
# Once their shapes are known to fit, these cannot fail, whatever the elements are.
_HARMLESS = ELEMENTWISE - {"Div", "Mod"} | {"Concat", "Constant", "Flatten", "NonMaxSuppression", "NonZero", "Shape"}
_HARMLESS |= {"ReduceMax", "ReduceMin", "ReduceSum", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}


@rule(
    "If",
    helps=[if_branch_shapes, branch_size_from_data],
    needs=limited_by(if_branch_shapes, branch_size_from_data, size_from_data),
)
def drop_empty_guard(op: Site, condition: Tensor) -> list[Tensor] | None:
    """Replaces `if x.numel() == 0: return empty; else: return f(x)` by `f(x)`, where that is empty then too.

    torchvision's `batched_nms` has such a guard.
    """
    if (test := _test_for_zero(condition.fact)) is None:
        return None
    size, is_then = test
    guard, work = branches(op.node) if is_then else branches(op.node)[::-1]
    empty = [op.facts[value] for value in guard.outputs]
    if any(fact.size != 0 for fact in empty):
        return None

    def emptied(fact: Fact) -> Fact:
        dims = [0 if isinstance(d, Sym) and size == d * (symbolic.bounds(size)[1] // d.hi) else d for d in fact.dims]
        op.require(all(isinstance(dim, int) for dim in dims), "the other branch reads more than the empty tensors")
        return fact if tuple(dims) == fact.dims else Fact(fact.dtype, dims)

    known: dict[ir.Value, Fact] = {}
    for node in work:
        inputs = [None if x is None else known.get(x) or emptied(op.facts[x]) for x in node.inputs]
        view = NodeView(node, op.facts, inputs)
        results = op.facts.predict(view)
        is_known = len(results) == len(node.outputs) and all(fact.size is not None for fact in results)
        op.require(is_known and _runs_on_empty(view, results[0]), f"'{graphs.label(node)}' may fail on an empty tensor")
        known.update(zip(node.outputs, results, strict=True))
    shapes = [(known.get(value) or op.facts[value]).shape for value in work.outputs]
    op.require(shapes == [fact.shape for fact in empty], "the other branch gives another result for an empty tensor")
    return op.inline(work)


def _test_for_zero(condition: Fact) -> tuple[Dim, bool] | None:
    """The size that a condition compares with 0, and whether it is true where they are equal."""
    item = condition.items()[0] if condition.size == 1 and condition.is_informative else 0
    for atom in item.atoms() if isinstance(item, Sym) else ():
        if atom.op in ("equal", "less") and 0 in atom.args[: 2 if atom.op == "equal" else 1]:
            size, test = sum(atom.args), symbolic.indicator(atom.op, *atom.args)
            if item in (test, 1 - test) and symbolic.bounds(size)[0] >= 0:
                return size, (item == test) == (atom.op == "equal")
    return None


def _runs_on_empty(view: NodeView, result: Fact) -> bool:
    if view.operator == "Gather":
        rows, index = view[0].dims[view.attr("axis")], view[1].value
        return view[1].size == 0 or (index is not None and bool(((index >= -rows) & (index < rows)).all()))
    if view.operator in ("Div", "Mod"):
        return result.size == 0 or (result.dtype is not None and result.dtype.is_floating_point())
    return view.operator in _HARMLESS


@rule(
    "If",
    cures=[branches_differ_beside_loop, branches_share_data_size, branch_size_from_data],
    cost="Each branch gives its outputs at their largest size.",
)
def pad_branches_to_bound(op: Site, condition: Tensor) -> list[Tensor]:
    """Has both branches pad their outputs to the most that either can give, and cuts the padding off after the If.

    A size that follows the data inside a branch then ends there, and `pad-varying-sizes` removes it.
    """
    pairs, found = branch_facts(op.view), origins(condition.value, op.facts)
    op.require(not any(ranks_differ(a, b) for a, b in pairs), "the ranks differ")
    op.require(not op.target.has_limit(boolean_tensor), "it would keep the If's boolean")
    uneven = {
        (at, axis): both
        for at, (a, b) in enumerate(pairs)
        for axis, both in enumerate(zip(a.dims, b.dims, strict=True))
        if both[0] != both[1]
    }
    op.require(uneven, "its outputs have one size already")
    places = {key: positions(op, _room(op, *both)) for key, both in uneven.items()}
    is_planned = not found.switches and not found.on_data
    told = [key for key, both in uneven.items() if not (is_planned and all(map(symbolic.is_formula, both)))]

    def padded(body: ir.Graph) -> list[Tensor]:
        results = op.inline(body)
        lengths = [op.Gather(op.Shape(results[at]), [axis]) for at, axis in told]
        for at, axis in uneven:
            results[at] = zero_padded(op, results[at], axis, places[at, axis])
        return [*results, *lengths]

    then, otherwise = (op.graph(functools.partial(padded, body)) for body in branches(op.node))
    results = op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(pairs) + len(told))
    ends: dict[tuple[Dim, Dim], Tensor] = {}
    for (at, axis), (a, b) in uneven.items():
        if (a, b) not in ends and (at, axis) in told:
            ends[a, b] = on_device(op, results[len(pairs) + told.index((at, axis))])
        elif (a, b) not in ends:
            ends[a, b] = op.Where(op.Reshape(condition, [1]), op.dims([a]), op.dims([b]))
        results[at] = cut(op, results[at], 0, ends[a, b], axis)
    return results[: len(pairs)]


def _room(op: Site, a: Dim, b: Dim) -> Dim:
    rooms = (dim if symbolic.is_formula(dim) else within_budget(op, dim, MAX_PADDED_ROWS, "rows") for dim in (a, b))
    return symbolic.maximum(*rooms)
