"""If nodes whose two branches give different shapes."""

from __future__ import annotations

from collections.abc import Callable

import onnx_ir as ir

from polyfix.facts import Dim, Fact, Facts, NodeView, symbolic
from polyfix.facts.control_flow import branches, decided
from polyfix.facts.data_sizes import DataSizes
from polyfix.facts.origins import how_to_settle
from polyfix.forms.form import Finding, form
from polyfix.ir import graphs
from polyfix.ir.traits import RECURRENT, SELECTING, SIZING_INPUTS


def ranks_differ(a: Fact, b: Fact) -> bool:
    return a.shape is not None and b.shape is not None and a.rank != b.rank


def sizes_differ(a: Fact, b: Fact) -> bool:
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return False
    return any(map(symbolic.can_differ, a.shape, b.shape))


def branch_facts(node: NodeView) -> list[tuple[Fact, Fact]]:
    """For each output of an If, what the two branches give."""
    then, otherwise = branches(node.node)
    return [(node.facts[a], node.facts[b]) for a, b in zip(then.outputs, otherwise.outputs, strict=True)]


def _mismatch(node: NodeView, differ: Callable[[Fact, Fact], bool]) -> Finding | None:
    details = [
        f"'{value.name}' is {a} in then_branch and {b} in else_branch."
        for value, (a, b) in zip(node.node.outputs, branch_facts(node), strict=True)
        if differ(a, b)
    ]
    condition = node.input_value(0)
    if not details or condition is None or node.is_initializer(0):
        return None
    if decided(node[0]) is not None:
        return Finding(" ".join(details), "Export without the If: in PyTorch, write `x[:, 0]` for `x.squeeze(1)`.")
    return Finding(" ".join(details), f"The condition is open. {how_to_settle(condition, node.facts)}")


def partly_shared_outputs(node: NodeView) -> list[int]:
    """The outputs of an If whose branches have one dynamic dimension in common, by name too, and differ in another."""
    return [
        at
        for at, (a, b) in enumerate(branch_facts(node))
        if sizes_differ(a, b)
        and all(map(symbolic.is_formula, (*a.dims, *b.dims)))
        and any(not isinstance(m, int) and str(m) == str(n) for m, n in zip(a.dims, b.dims, strict=True))
    ]


@form("If")
def if_branch_ranks(node: NodeView) -> Finding | None:
    """An If whose branches give outputs of different ranks."""
    return _mismatch(node, ranks_differ)


@form("If")
def if_branch_shapes(node: NodeView) -> Finding | None:
    """An If whose branches give outputs of different shapes."""
    return _mismatch(node, sizes_differ)


@form("If")
def branches_partly_share_shape(node: NodeView) -> bool:
    """An If whose branches give outputs that share one dynamic dimension and differ in another."""
    return decided(node[0]) is None and bool(partly_shared_outputs(node))


def outer_constants(body: ir.Graph, facts: Facts) -> list[ir.Value]:
    """The constants of the graphs around a body that its nodes read."""
    read = dict.fromkeys(x for node in body for x in node.inputs if x is not None and x.graph is not body)
    return [value for value in read if facts[value].is_constant]


@form("If")
def branch_reads_outer_constant(node: NodeView) -> bool:
    """An If whose branch reads a constant that is stored outside it."""
    return any(outer_constants(body, node.facts) for body in branches(node.node))


@form("If")
def branches_differ_beside_loop(node: NodeView) -> Finding | None:
    """An If whose branches give outputs of different shapes, beside a loop or a recurrent layer or inside a loop."""
    if (found := _mismatch(node, sizes_differ)) is None or decided(node[0]) is not None:
        return None
    around = [each for each in graphs.walk(node.facts.model.graph) if node.node in graphs.walk([each])]
    beside = (other for each in around for other in each.graph or ())
    return found if any(graphs.operator(other) in (*RECURRENT, "Loop", "Scan") for other in beside) else None


@form("If")
def branches_share_data_size(node: NodeView) -> bool:
    """An If whose branches give outputs that share a size which follows the data, and differ in another."""

    def shares(a: Fact, b: Fact, is_wanted: Callable[[Dim], bool]) -> bool:
        return sizes_differ(a, b) and any(m == n and is_wanted(m) for m, n in zip(a.dims, b.dims, strict=True))

    if decided(node[0]) is not None:
        return False
    if not any(shares(a, b, lambda dim: not symbolic.is_formula(dim)) for a, b in branch_facts(node)):
        return False
    sizes = DataSizes.of(node.facts.model)
    return any(shares(a, b, sizes.follows_data) for a, b in branch_facts(NodeView(node.node, sizes.facts)))


@form("If")
def branch_size_from_data(node: NodeView) -> str | None:
    """An If with a branch in which a tensor gets its size from the data."""
    sized = [each for body in branches(node.node) for each in body if _has_unknown_size(each, node)]
    if not sized or decided(node[0]) is not None:
        return None
    first = next((each for each in DataSizes.of(node.facts.model).sources if each in sized), None)
    return None if first is None else f"The size of '{graphs.label(first)}' ({first.op_type}) does."


def _has_unknown_size(inner: ir.Node, outer: NodeView) -> bool:
    """An operator that selects is refused for its own sake, or served by a plugin."""
    if graphs.operator(inner) not in SIZING_INPUTS.keys() - SELECTING:
        return False
    return not all(map(symbolic.is_formula, outer.facts[inner.outputs[0]].shape or ()))


@form("Concat")
def concat_output_beside_if(node: NodeView) -> bool:
    """A Concat along a dynamic axis that gives an output of a model which has an If."""
    if not node.gives_model_output() or isinstance(node.outputs[0].dims[node.attr("axis")], int):
        return False
    conditions = (each.inputs[0] for each in node.facts.model.graph if graphs.operator(each) == "If")
    return any(value is not None and decided(node.facts[value]) is None for value in conditions)
