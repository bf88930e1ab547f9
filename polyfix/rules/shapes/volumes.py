"""Tensors that are too large, computed in parts."""

from __future__ import annotations

import functools
import itertools
import math

import onnx_ir as ir

from polyfix.authoring import Decline, Site, Tensor, rule
from polyfix.facts import NodeView, symbolic
from polyfix.forms.form import ANY
from polyfix.forms.volumes import MAX_VOLUME, at_largest, excess_volume, tensor_too_large
from polyfix.ir.traits import ELEMENTWISE
from polyfix.rules.support.blocks import cut

MAX_PARTS = 16
_BY_SAMPLE = {
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "DepthToSpace", "GlobalAveragePool"),
    *("GlobalMaxPool", "InstanceNormalization", "MaxPool"),
}

Plan = dict[ir.Value, tuple[NodeView, list[bool]]]


@rule(ANY, cures=tensor_too_large, cost="The parts run one after the other.")
def compute_in_parts(op: Site) -> Tensor | None:
    """Computes a run of nodes whose tensors are too large in up to 16 parts, and joins the smaller results.

    The parts lie along an axis that no node of the run mixes: the batch, or the heads or the queries of attention.
    """
    result, *others = op.outputs
    if others or excess_volume(result.fact, op.facts):
        return None  # the node that ends the run rewrites all of it
    reasons = ["its result is a scalar"]
    for axis in range(-result.rank, 0):
        try:
            plan = _plan(op, op.view, axis, {})
            count = _count(op, plan, axis)
        except Decline as reason:
            reasons.append(str(reason))
            continue
        ends = [result.shape[axis] * part // count for part in range(count + 1)]
        return op.Concat(*(_part(op, plan, axis, *pair) for pair in itertools.pairwise(ends)), axis=axis)
    return op.decline(reasons[min(1, result.rank)])


def _plan(op: Site, view: NodeView, axis: int, plan: Plan) -> Plan:
    """The run that ends here, by the nodes' results, and which inputs of each node must be cut along the axis."""
    result, operator = view.outputs[0], view.operator
    op.require(len(view.outputs) == 1 and result.rank >= -axis, f"{operator} cannot be computed in parts")
    if operator == "MatMul" and axis < -1 and min(view[0].rank, view[1].rank) > 1:
        has_axis = [True, axis < -2]
    elif operator in _BY_SAMPLE and axis == -result.rank:
        has_axis = [at == 0 for at in range(len(view.inputs))]
    else:
        is_softmax = operator == "Softmax" and axis < -1 and view.attr("axis") % result.rank == result.rank - 1
        op.require(operator in ELEMENTWISE or is_softmax, f"{operator} cannot be computed in parts")
        has_axis = [fact is not None for fact in view.inputs]
    is_cut = [has and view[at].rank >= -axis and view[at].dims[axis] != 1 for at, has in enumerate(has_axis)]
    plan[view.node.outputs[0]] = view, is_cut
    for value, fact, cuts in zip(view.node.inputs, view.inputs, is_cut, strict=True):
        op.require(not cuts or (fact and fact.dims[axis] == result.dims[axis]), "an input may be broadcast")
        if value is not None and value not in plan and excess_volume(fact, op.facts):
            producer = value.producer()
            if not cuts or producer is None or producer.graph is not op.node.graph:
                op.decline("an input is too large itself")
            _plan(op, NodeView(producer, op.facts), axis, plan)
    return plan


def _count(op: Site, plan: Plan, axis: int) -> int:
    """The fewest parts that are small enough."""
    size = op.outputs[0].shape[axis]
    length, volume = at_largest(size, op.facts), max(excess_volume(op.facts[value], op.facts) for value in plan)
    count = math.ceil(length / max(MAX_VOLUME * length // max(volume, 1), 1))
    is_small = volume and volume // length <= MAX_VOLUME and count <= min(MAX_PARTS, symbolic.bounds(size)[0])
    op.require(is_small, f"no axis always has the length for the parts, of which there may be {MAX_PARTS}")
    return count


def _part(op: Site, plan: Plan, axis: int, start: symbolic.Dim, stop: symbolic.Dim) -> Tensor:
    @functools.cache
    def build(value: ir.Value) -> Tensor:
        if value not in plan:
            return cut(op, op.tensor(value), start, stop, axis)
        view, is_cut = plan[value]
        inputs = zip(view.node.inputs, is_cut, strict=True)
        return op.redo(view, *(x and (build(x) if cuts else op.tensor(x)) for x, cuts in inputs))[0]

    return build(op.node.outputs[0])
