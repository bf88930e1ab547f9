"""Nodes that are written in a rare way, where ONNX has several ways to say the same."""

from __future__ import annotations

from polyfix.facts import NodeView
from polyfix.forms.form import form
from polyfix.ir.traits import QUANTIZING_OPERATORS, REDUCTIONS


@form("Constant")
def listed_integers(node: NodeView) -> bool:
    """A Constant that is written with `value_int` or `value_ints`."""
    return "value_int" in node.node.attributes or "value_ints" in node.node.attributes


@form(
    *("Conv", "ConvTranspose", "DeformConv", "DequantizeLinear", "Dropout", "Gemm", "LayerNormalization"),
    *("QuantizeLinear", "Slice", "Split", "Squeeze", "Trilu"),
)
def unnamed_input(node: NodeView) -> bool:
    """An optional input at the end of the list that is given as the empty name."""
    return node.inputs[-1] is None and (node.operator != "Dropout" or len(node.inputs) == 3)


@form("DeformConv", "Slice")
def skipped_input(node: NodeView) -> bool:
    """Slice with `steps` and no `axes`, or DeformConv with a mask and no bias."""
    return node.input(3) is None and node.input(4) is not None


@form("Resize")
def resize_empty_sizes(node: NodeView) -> bool:
    """Resize with an empty tensor as `sizes`."""
    return (sizes := node.input("sizes")) is not None and sizes.size == 0


@form(*REDUCTIONS, "Unsqueeze")
def empty_axes(node: NodeView) -> bool:
    """An empty list as `axes`."""
    return not node.attr("noop_with_empty_axes") and node.ints("axes") == []


@form("Pad", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd")
def axes_input(node: NodeView) -> bool:
    """The input `axes`, which came with opset 18."""
    return node.input("axes") is not None


@form("Conv")
def implied_kernel_shape(node: NodeView) -> bool:
    """Conv without `kernel_shape`, whose weights or bias are no initializer."""
    is_stored = node.is_initializer(1) and (node.input(2) is None or node.is_initializer(2))
    return not is_stored and "kernel_shape" not in node.node.attributes


@form("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")
def pads_beside_auto_pad(node: NodeView) -> bool:
    """`pads` beside an `auto_pad` of SAME_UPPER or SAME_LOWER."""
    return "pads" in node.node.attributes and node.attr("auto_pad").startswith("SAME")


@form("DequantizeLinear")
def implied_zero_point(node: NodeView) -> bool:
    """DequantizeLinear without a zero point."""
    return node.input(2) is None


@form(*QUANTIZING_OPERATORS)
def implied_quantization_axis(node: NodeView) -> bool:
    """Quantization with several scales and no `axis`."""
    return "axis" not in node.node.attributes and node[1].rank == 1 and node[1].size != 1 and node[0].rank > 1


@form("TopK")
def axis_from_end(node: NodeView) -> bool:
    """A negative `axis` other than the last."""
    return node.attr("axis") < -1
