"""Finds an earlier node of the same graph that provably computes the same."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from polyfix.facts import Fact, NodeView
from polyfix.facts.fact import INTEGER_RANGES
from polyfix.facts.schemas import QUANTIZING_OPERATORS, RANDOM_OPERATORS

_NEVER = {"Constant", *RANDOM_OPERATORS, *QUANTIZING_OPERATORS}
_PLAIN = (int, float, str, tuple)


class Twins:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Sequence[ir.Value]] = {}

    def find(self, view: NodeView) -> Sequence[ir.Value] | None:
        """The outputs of an earlier twin. A node without one is remembered."""
        node = view.node
        if view.operator in _NEVER or view.signature is None or (key := _key(view)) is None:
            return None
        earlier = self._seen.setdefault(key, node.outputs)
        if earlier is node.outputs or any(value.is_graph_output() for value in node.outputs):
            return None
        if earlier[0].graph is None:  # rewritten since
            self._seen[key] = node.outputs
            return None
        return earlier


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
