"""What `--no-bool` adds to any target."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.targets.limits import ANY, Finding, limit

_SETTLE = "ONNX requires a boolean here. Settle the branch or the loop (--freeze-input, --override-input-shapes)."


@limit(ANY, on="no-bool", advice="Export the model with a numeric mask in its place.")
def boolean_tensor(node: NodeView) -> Finding | None:
    """`--no-bool` allows no boolean tensor."""
    for value in (*node.node.inputs, *node.node.outputs):
        if value is not None and value.name and node.facts[value].dtype == ir.DataType.BOOL:
            return Finding(f"'{value.name}' is boolean.", _SETTLE if node.operator in ("If", "Loop") else "")
    return Finding("Its body has a boolean condition.", _SETTLE) if node.operator == "Loop" else None
