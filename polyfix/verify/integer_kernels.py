"""Counts the quantized layers that still have an integer kernel."""

from __future__ import annotations

from collections.abc import Set

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.forms.quantization import QUANTIZED_LAYERS, asymmetric_quantization, unmoved
from polyfix.ir import graphs
from polyfix.ir.provenance import RULE_KEY, origin
from polyfix.report.record import QuantizedLayers
from polyfix.rules.quantized.zero_points import CENTRE

_DEQUANTIZING_RULES = (CENTRE, "dequantize-in-float", "dequantize-table-first")
_REQUANTIZE = (
    "Quantize to symmetric INT8, with one scale for each activation: in ONNX Runtime, QInt8 with ActivationSymmetric "
    "and WeightSymmetric."
)
_LEAVE_OUT = "The compiler chose no such kernel there, so leave those layers out of the quantization."


def quantized_layers(work: Workspace, in_floats: Set[str]) -> QuantizedLayers | None:
    """`in_floats` are layers that the built engine computes in floating point, whatever their operands."""
    if not work.target.has_limit(asymmetric_quantization):
        return None
    has_pattern: dict[str, bool] = {}
    for node in graphs.walk(work.model.graph):
        sources = [*map(unmoved, node.inputs[:2])] if graphs.operator(node) in QUANTIZED_LAYERS else []
        if sources and all(_is_native(source) or _is_emulated(source) for source in sources):
            has_pattern[origin(node)] = all(map(_is_native, sources))
    lost = [name for name, is_kept in has_pattern.items() if not is_kept or name in in_floats]
    advice = _REQUANTIZE if not all(has_pattern.values()) else _LEAVE_OUT if lost else ""
    return QuantizedLayers(len(has_pattern), lost, advice) if has_pattern else None


def _is_native(node: ir.Node | None) -> bool:
    return node is not None and graphs.operator(node) == "DequantizeLinear"


def _is_emulated(node: ir.Node | None) -> bool:
    return node is not None and node.metadata_props.get(RULE_KEY) in _DEQUANTIZING_RULES
