"""The opsets that each parser was written for."""

from __future__ import annotations

import numpy as np
import onnx

from polyfix.facts import NodeView
from polyfix.targets.limits import limit
from polyfix.targets.versions import Target

# The number alone stops no parser. It reads each node as the newest version of the operator that it knows.
_RANGES = {
    "trt<10": range(7, 18),
    "trt>=10<10.9": range(9, 21),
    "trt>=10.9<10.14": range(9, 23),
    "trt>=10.14": range(9, 25),
    "qnn": range(11, 29),  # the provider misreads earlier ones, and ONNX Runtime loads no later one
}
# The attributes that came after opset 24, with the value that each had until then.
LATE_ATTRIBUTES: dict[str, dict[str, float | str]] = {
    "HammingWindow": {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))},
    "MeanVarianceNormalization": {"epsilon": float(np.float32(1e-9))},
    "SpaceToDepth": {"mode": "DCR"},
}


def opset_range(target: Target) -> range:
    unlimited = range(7, onnx.defs.onnx_opset_version() + 1)
    return next((opsets for versions, opsets in _RANGES.items() if target.within(versions)), unlimited)


@limit(*LATE_ATTRIBUTES, misread=True, advice="Export the model with opset 24 or lower.")
def attribute_too_new(node: NodeView) -> str | None:
    """The parser is older than this attribute, and ignores it."""
    changed = [name for name, former in LATE_ATTRIBUTES[node.operator].items() if node.attr(name, former) != former]
    return f"`{changed[0]}` is {node.attr(changed[0])}." if changed else None


@limit("Split", on="trt<10", misread=True, advice="Export the model with opset 17.")
def split_num_outputs(node: NodeView) -> bool:
    """The parser ignores Split's `num_outputs`, which allows a shorter last part."""
    return node.attr("num_outputs") is not None


@limit("Resize", on="trt<10", misread=True, advice="Export the model with opset 17.")
def resize_axes(node: NodeView) -> bool:
    """The parser ignores Resize's `axes`."""
    return node.attr("axes") is not None
