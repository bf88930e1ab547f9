"""If and Loop, whose conditions ONNX requires to be booleans."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact, NodeView, symbolic
from polyfix.facts.control_flow import branches, runs_to_trip_count
from polyfix.facts.origins import origins
from polyfix.facts.view import normal_axis
from polyfix.forms.branches import branch_facts, ranks_differ
from polyfix.forms.types import boolean_tensor
from polyfix.ir import graphs
from polyfix.ir.traits import ELEMENTWISE, LAYERS, PICKING, REDUCTIONS
from polyfix.rules.support.blocks import INT64, positions, scalar
from polyfix.rules.support.loops import state_of, trip_count, unit_shapes

_TAKING_ANY_SHAPE = REDUCTIONS | {"Constant", "Flatten", "Shape", "Size", "Softmax", "Transpose", "Unsqueeze"}


@rule("Loop", cures=boolean_tensor)
def loop_as_scan(op: Site, trips: Tensor, *, body: ir.Graph) -> list[Tensor]:
    """A Loop that always runs to its trip count is a Scan over 0, 1, ..., which has no condition.

    It must be certain to run, since ONNX Runtime cannot scan an empty axis.
    """
    op.require(runs_to_trip_count(op.view), "its condition can end it")
    op.require(symbolic.less(0, trip_count(op)), "it may run no iteration (--trt-min-shapes can rule that out)")
    state, (number, going) = state_of(op), unit_shapes(body)
    is_steady = all(fact.shape is not None and fact.shape == start.fact.shape for start, fact in state)
    op.require(is_steady, "a carried value may change its shape")

    def step(*inputs: Tensor) -> list[Tensor]:
        return op.inline(body, inputs[-1], op.const(True if not going else [True]), *inputs[:-1])[1:]

    scan_body = op.graph(step, *(fact for _, fact in state), Fact(INT64, number))
    numbers = positions(op, scalar(op, trips), after=len(number))
    return op.Scan(*(start for start, _ in state), numbers, body=scan_body, num_scan_inputs=1, outputs=len(op.outputs))


@rule("If", cures=boolean_tensor, cost="Both branches run.")
def run_both_branches(op: Site, condition: Tensor) -> list[Tensor]:
    """Computes both branches of an If, and selects the result. Neither may hold a node that can fail.

    Results that differ in size are joined as vectors, from which a Slice takes the one that is meant.
    """
    for node in (node for body in branches(op.node) for node in body):
        op.require(
            _cannot_fail(NodeView(node, op.facts)), f"'{graphs.label(node)}' may fail where it is not meant to run"
        )
    pairs = branch_facts(op.view)
    op.require(not any(ranks_differ(a, b) for a, b in pairs), "the ranks differ")
    if any(a.dims != b.dims for a, b in pairs):
        found = origins(condition.value, op.facts)
        op.require(not found.switches and not found.on_data, "the output's size would depend on an input's values")
    then, otherwise = (op.inline(body) for body in branches(op.node))
    return [_selected(op, scalar(op, condition), a, b) for a, b in zip(then, otherwise, strict=True)]


def _selected(op: Site, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.shape == b.shape:
        return op.Where(condition, a, b)
    joined, first = op.Concat(op.Reshape(a, [-1]), op.Reshape(b, [-1]), axis=0), symbolic.product(a.shape)
    is_then = op.Reshape(condition, [1])
    start = op.Where(is_then, op.const([0]), op.dims([first]))
    stop = op.Where(is_then, op.dims([first]), op.dims([first + symbolic.product(b.shape)]))
    dims = [
        m if m == n else op.Where(is_then, op.dims([m]), op.dims([n])) for m, n in zip(a.shape, b.shape, strict=True)
    ]
    return op.Reshape(op.Slice(joined, start, stop, [0]), dims, allowzero=1)


def _cannot_fail(node: NodeView) -> bool:
    """Whether it runs on any values, and on all shapes that its inputs can have outside the branch too."""
    given, dims = [fact for fact in node.inputs if fact is not None], node.outputs[0].dims
    divides_integers = node.operator in ("Div", "Mod") and not (node[0].dtype and node[0].dtype.is_floating_point())
    if divides_integers and (node[1].value is None or not node[1].value.all()):
        return False
    if node.operator in ELEMENTWISE:
        return all(own in (1, dim) for fact in given for own, dim in zip(fact.dims[::-1], dims[::-1], strict=False))
    if node.operator == "Concat":
        axis = normal_axis(node.attr("axis"), len(dims))
        return len({(*fact.dims[:axis], *fact.dims[axis + 1 :]) for fact in given}) == 1
    if node.operator == "MatMul" and node[1].rank == 2:
        return node[0].dims[-1] == node[1].dims[0]
    if node.operator in _TAKING_ANY_SHAPE or (node.operator == "Reshape" and node.formulas("shape") == [-1]):
        return all(fact.is_constant for fact in given[1:])
    is_static = all(fact.size for fact in (*given, *node.outputs))
    return is_static and node.operator in LAYERS | PICKING and all(fact.is_constant for fact in given[1:])
