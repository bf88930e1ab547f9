"""The huge negative constant with which a mask takes scores out of a Softmax."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.ir.traits import PICKING

HUGE = 5000  # older exports have -10,000, and newer ones the least FLOAT or minus infinity
_PLACES = {"Add": (0, 1), "Mul": (0, 1), "Where": (1, 2)}


@dataclass(frozen=True)
class Mask:
    """Input `at` of the node is the constant. It reaches the `carriers`, and through them only `softmaxes`."""

    node: ir.Node
    at: int
    carriers: frozenset[ir.Value]
    softmaxes: tuple[ir.Node, ...]


def masks(facts: Facts) -> list[Mask]:
    """Those of the main graph."""
    if not any(node.op_type == "Softmax" for node in facts.model.graph):
        return []
    found = []
    for view in (NodeView(node, facts) for node in facts.model.graph if node.op_type in _PLACES and not node.domain):
        if view.outputs[0].dtype != ir.DataType.FLOAT or view.outputs[0].is_constant:
            continue
        for at in (at for at in _PLACES[view.operator] if view[at].is_constant):
            constant = view[at].value
            if constant is not None and constant.min(initial=0) <= -HUGE and (mask := _followed(view, at)):
                found.append(mask)
    return found


def _followed(source: NodeView, at: int) -> Mask | None:
    carriers = [source.node.outputs[0]]
    softmaxes: dict[ir.Node, None] = {}
    for value in carriers:
        if value.is_graph_output():
            return None
        for user, place in value.uses():
            view = NodeView(user, source.facts)
            if view.operator == "Softmax" and user.graph is source.node.graph:
                softmaxes[user] = None
            elif _carries(view, place):
                carriers += [each for each in user.outputs if each not in carriers]
            elif view.operator != "Shape":
                return None
    return Mask(source.node, at, frozenset(carriers), tuple(softmaxes)) if softmaxes else None


def _carries(view: NodeView, place: int) -> bool:
    if view.operator in ("Add", "Where"):
        return place in _PLACES[view.operator]
    is_kept = view.outputs[0].dtype == ir.DataType.FLOAT
    return is_kept and (view.operator == "Concat" or (view.operator in {*PICKING, "Cast"} and place == 0))
