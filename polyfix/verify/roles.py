"""What an input is for, read from the nodes that use it, so that made-up data is valid."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

import onnx_ir as ir

from polyfix.facts import Dim, Facts, NodeView, Unknown
from polyfix.ir import graphs
from polyfix.ir.traits import PICKING, SIZING_INPUTS

_MAX_STEPS = 2000
_MAX_FACTORS = 8
_CARRIERS = PICKING | {"Cast", "Concat", "Pad"}


@dataclass
class Role:
    """`indexes` are the dimensions that it selects from, `compared_to` the constants that it is tested against.

    `sum_of` are the sizes that add up to its only valid value.
    """

    indexes: list[Dim] = field(default_factory=list)
    compared_to: list[int] = field(default_factory=list)
    sum_of: list[Dim] = field(default_factory=list)


def role(source: ir.Value, facts: Facts) -> Role:
    found, values = Role(), [source]
    for value in values:
        for node, index in value.uses() if len(values) < _MAX_STEPS else ():
            operator = graphs.operator(node)
            if function := facts.model.functions.get(node.op_identifier()):
                values += function.inputs[index : index + 1]
            elif operator in _CARRIERS and (index == 0 or operator == "Concat"):
                values += node.outputs
            else:
                with contextlib.suppress(Unknown, IndexError):
                    _note(found, node, index, facts)
    return found


def stretches_a_size(source: ir.Value, facts: Facts) -> bool:
    """Whether it is a few floats that only scale other values, and so a size, as the speed of a voice does."""
    if facts[source].largest_size > _MAX_FACTORS:
        return False
    values = [source]
    for value in values:
        for node in value.consumers():
            if graphs.operator(node) in _CARRIERS:
                values += node.outputs
            elif graphs.operator(node) not in ("Div", "Mul"):
                return False
    seen = set(values)
    for value in values:
        for node, index in value.uses():
            if index in SIZING_INPUTS.get(graphs.operator(node), ()):
                return True
            fresh = [] if node.op_type in ("Shape", "Size") else [x for x in node.outputs if x not in seen]
            seen.update(fresh)
            values += fresh
    return False


def _note(found: Role, node: ir.Node, index: int, facts: Facts) -> None:
    match graphs.operator(node), index:
        case "Gather" | "GatherElements" | "Scatter" | "ScatterElements", 1:
            view = NodeView(node, facts)
            found.indexes.append(view[0].dims[view.attr("axis")])
        case "GatherND" | "ScatterND", 1:
            view = NodeView(node, facts)
            count = view[1].dims[-1]
            found.indexes += view[0].dims[view.attr("batch_dims", 0) :][: count if isinstance(count, int) else None]
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", 1:
            found.indexes.append(NodeView(node, facts)[0].dims[1])
        case "OneHot", 0:
            found.indexes += map(int, NodeView(node, facts).ints("depth") or ())
        case "RoiAlign", 2:
            found.indexes.append(NodeView(node, facts)[0].dims[0])
        case "com.microsoft::EmbedLayerNormalization", 0 | 1:
            found.indexes.append(NodeView(node, facts)[2 + 2 * index].dims[0])
        case "com.microsoft::GroupQueryAttention", 5 | 6:  # the last position, and the length
            view = NodeView(node, facts)
            past = view.input(3)
            found.sum_of = [view[0].dims[1], past.dims[2] if past else 0, index - 6]
        case "Equal", _:
            other = NodeView(node, facts)[1 - index]
            if other.size == 1 and other.value is not None and other.value.dtype.kind in "iu":
                found.compared_to.append(int(other.value.item()))
