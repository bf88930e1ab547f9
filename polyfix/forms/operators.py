"""Whole operators, and versions of them."""

from __future__ import annotations

import weakref

import numpy as np
import onnx
import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.forms.form import ANY, Finding, form
from polyfix.ir import graphs

# The attributes that came after opset 24, with the value that each had until then.
LATE_ATTRIBUTES: dict[str, dict[str, float | str]] = {
    "HammingWindow": {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))},
    "MeanVarianceNormalization": {"epsilon": float(np.float32(1e-9))},
    "SpaceToDepth": {"mode": "DCR"},
}
_MAIN_NAMES: weakref.WeakKeyDictionary[Facts, set[str | None]] = weakref.WeakKeyDictionary()


@form(ANY)
def missing_operator(node: NodeView) -> bool | Finding:
    """An operator that the compiler does not have."""
    return True


@form(ANY)
def local_function(node: NodeView) -> bool:
    """A call of one of the model's local functions."""
    return node.node.op_identifier() in node.facts.model.functions


def _called(node: NodeView) -> ir.Function | None:
    return node.facts.model.functions.get(node.node.op_identifier()) if node.node.domain else None


@form(ANY)
def call_without_input(node: NodeView) -> bool:
    """A call of a local function that leaves an input out."""
    function = _called(node)
    return function is not None and sum(fact is not None for fact in node.inputs) < len(function.inputs)


@form(ANY)
def function_name_taken(node: NodeView) -> bool:
    """A call of a local function that has the name of a standard operator, or of another function."""
    if (function := _called(node)) is None:
        return False
    twins = (other for other in node.facts.model.functions.values() if other is not function)
    return onnx.defs.has(function.name) or any(other.name == function.name for other in twins)


@form(ANY)
def function_input_hidden(node: NodeView) -> bool:
    """A call of a local function whose input has the name of another tensor outside it."""
    if _called(node) is None:
        return False
    if (names := _MAIN_NAMES.get(node.facts)) is None:
        names = _MAIN_NAMES[node.facts] = _names(node.facts.model.graph)
    return _is_hidden(node.node, node.facts.model, [names])


def _names(top: ir.Graph) -> set[str | None]:
    own = {value.name for graph in (top, *top.subgraphs()) for value in graphs.own_values(graph)}
    return own | {value.name for node in graphs.walk(top) for value in node.outputs}


def _is_hidden(call: ir.Node, model: ir.Model, scopes: list[set[str | None]]) -> bool:
    """In this call, or in one that it leads to."""
    function = model.functions[call.op_identifier()]
    for own, given in zip(function.inputs, call.inputs, strict=False):
        if given is not None and given.name != own.name and any(own.name in names for names in scopes):
            return True
    calls = [node for node in graphs.walk(function) if node.op_identifier() in model.functions]
    return any(_is_hidden(inner, model, [*scopes, _names(function.graph)]) for inner in calls)


@form(*LATE_ATTRIBUTES)
def attribute_too_new(node: NodeView) -> str | None:
    """An attribute that came after opset 24, with another value than the one that earlier opsets imply."""
    changed = [name for name, former in LATE_ATTRIBUTES[node.operator].items() if node.attr(name, former) != former]
    return f"`{changed[0]}` is {node.attr(changed[0])}." if changed else None


@form("Attention", "SpaceToDepth")
def window_or_crd_mode(node: NodeView) -> bool:
    """Attention with a window, or SpaceToDepth in the mode CRD."""
    return node.attr("mode") == "CRD" or max(node.attr(f"{side}_window_size", -1) for side in ("left", "right")) >= 0


@form("Clip", "Resize")
def version_before_11(node: NodeView) -> bool:
    """Clip or Resize as it was before opset 11."""
    return node.since < 11
