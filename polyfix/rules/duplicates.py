"""Nodes that are computed twice."""

from __future__ import annotations

from collections.abc import Hashable

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact, NodeView
from polyfix.facts.fact import INTEGER_RANGES
from polyfix.forms.form import ANY
from polyfix.ir.traits import QUANTIZING_OPERATORS, RANDOM_OPERATORS

_NEVER = {"Constant", *RANDOM_OPERATORS, *QUANTIZING_OPERATORS}
_PLAIN = (int, float, str, tuple)


@rule(ANY, tidying=True)
def merge_duplicates(op: Site) -> dict[ir.Value, Tensor] | None:
    """Reuses an earlier node that computes the same: one operator on the same inputs, or the same sizes.

    Random operators, Q/DQ nodes and operators without a schema are never merged.
    """
    view, outputs = op.view, op.node.outputs
    if view.operator in _NEVER or view.signature is None or (key := _key(view)) is None:
        return None
    earlier = op.walk.notes.setdefault(key, outputs)
    if earlier is outputs or any(value.is_graph_output() for value in outputs):
        return None
    if earlier[0].graph is None:  # it has been rewritten since
        op.walk.notes[key] = outputs
        return None
    return dict(zip(outputs, map(op.tensor, earlier), strict=True))


def _key(view: NodeView) -> Hashable | None:
    node = view.node
    if len(node.outputs) == 1:
        fact = view.facts[node.outputs[0]]
        if fact.dtype in INTEGER_RANGES and not fact.is_constant and fact.is_informative:
            return fact.dtype, fact.shape, *fact.items()
    attributes = []
    for name, attribute in node.attributes.data.items():
        if not isinstance(attribute.value, _PLAIN) or attribute.type in (
            ir.AttributeType.TENSORS,
            ir.AttributeType.GRAPHS,
        ):
            return None
        attributes.append((name, repr(attribute.value)))
    inputs = tuple(map(_input_key, node.inputs, view.inputs))
    return view.operator, inputs, frozenset(attributes), tuple(bool(value.name) for value in node.outputs)


def _input_key(value: ir.Value | None, fact: Fact | None) -> Hashable:
    if fact is not None and fact.is_constant and fact.is_followed and fact.value is not None:
        return fact.dtype, fact.shape, fact.value.tobytes()
    return value
