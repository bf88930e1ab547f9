"""Whole operators, and versions of them."""

from __future__ import annotations

import numpy as np

from polyfix.facts import NodeView
from polyfix.forms.form import ANY, Finding, form

# The attributes that came after opset 24, with the value that each had until then.
LATE_ATTRIBUTES: dict[str, dict[str, float | str]] = {
    "HammingWindow": {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))},
    "MeanVarianceNormalization": {"epsilon": float(np.float32(1e-9))},
    "SpaceToDepth": {"mode": "DCR"},
}


@form(ANY)
def missing_operator(node: NodeView) -> bool | Finding:
    """An operator that the compiler does not have."""
    return True


@form(ANY)
def local_function(node: NodeView) -> bool:
    """A call of one of the model's local functions."""
    return node.node.op_identifier() in node.facts.model.functions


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
