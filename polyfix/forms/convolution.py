"""Forms of Conv and ConvTranspose."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.facts import Dim, NodeView, symbolic
from polyfix.forms.form import form
from polyfix.ir import graphs
from polyfix.ir.traits import DEQUANTIZING


def implied_padding(node: NodeView) -> list[Dim]:
    """For each spatial axis of a ConvTranspose, by how much its whole result exceeds `output_shape`."""
    x, w, count = node[0].dims[2:], node[1].dims[2:], node[1].rank - 2
    strides, dilations = (node.attr(name) or [1] * count for name in ("strides", "dilations"))
    extra, wanted = node.attr("output_padding") or [0] * count, node.attr("output_shape")[-count:]
    return [(x[i] - 1) * strides[i] + extra[i] + (w[i] - 1) * dilations[i] + 1 - wanted[i] for i in range(count)]


def single_number(node: NodeView, at: int) -> np.ndarray | None:
    """The input, if it is a constant of one element or that expanded to a dynamic shape."""
    fact = node[at]
    if fact.size is None and (maker := node.producer(at, "ConstantOfShape", "Expand")):
        if maker.operator == "ConstantOfShape":
            return np.zeros((), np.float32) if maker.attr("value") is None else maker.attr("value").numpy()
        fact = maker[0]
    return fact.value if fact.size == 1 else None


def convolved_input(node: NodeView) -> int | None:
    """Which input is a 1-D Conv of several channels that nothing else reads."""
    for at, value in enumerate(node.node.inputs[: 1 if node.operator == "Sub" else 2]):
        if value is None or not node.producer(at, "Conv") or node[at].rank != 3 or node[at].dims[1] == 1:
            continue
        if all(user is node.node or user.op_type == "Shape" for user in value.consumers()):
            return at
    return None


@form("Conv")
def conv_rank(node: NodeView) -> bool:
    """Conv over more than three spatial axes."""
    return node[0].rank > 5


@form("ConvTranspose")
def output_shape_unreachable(node: NodeView) -> bool:
    """ConvTranspose with an `output_shape` that needs dynamic pads, or that adds more than one element to an axis."""
    if not node.attr("output_shape") or node.attr("auto_pad") != "NOTSET":
        return False
    return any(not isinstance(total, int) or total < -1 for total in implied_padding(node))


@form("ConvTranspose")
def output_shape_uneven(node: NodeView) -> bool:
    """ConvTranspose with an `output_shape` that crops an odd number of elements, or that stands beside `auto_pad`."""
    if not (wanted := node.attr("output_shape")):
        return False
    if node.attr("auto_pad") == "NOTSET":
        return any(isinstance(total, int) and total > 0 and total % 2 for total in implied_padding(node))
    sizes = node[0].dims[2:]
    scaled = [size * stride for size, stride in zip(sizes, node.attr("strides") or [1] * len(sizes), strict=True)]
    is_plain = node.attr("auto_pad") != "VALID" and not any(node.attr("output_padding") or ())
    return not is_plain or scaled != list(wanted[-len(sizes) :])


@form("ConvTranspose")
def output_padding_with_auto_pad(node: NodeView) -> bool:
    """ConvTranspose with both `output_padding` and `auto_pad`."""
    is_padded = any(node.attr("output_padding") or ())
    return is_padded and node.attr("auto_pad") != "NOTSET" and not node.attr("output_shape")


@form("ConvTranspose")
def computed_bias_before_padding(node: NodeView) -> bool:
    """ConvTranspose whose bias is no initializer, and whose result reaches past what the kernel covers."""
    return node.input(2) is not None and not node.is_initializer(2) and bool(result_past_kernel.test(node))


@form("ConvTranspose")
def result_past_kernel(node: NodeView) -> bool:
    """ConvTranspose whose `output_padding` or `output_shape` reaches past what the kernel covers."""
    if node.attr("auto_pad") != "NOTSET":
        return False
    extra = node.attr("output_padding") or [0] * (node[1].rank - 2)
    ends = implied_padding(node) if node.attr("output_shape") else (node.attr("pads") or [0] * 2 * len(extra))
    return any(symbolic.less(end, more) for end, more in zip(ends[-len(extra) :], extra, strict=True))


@form("Conv", "ConvTranspose")
def dynamic_channels(node: NodeView) -> bool:
    """A convolution whose input has no static number of channels."""
    return not isinstance(node[0].dims[1], int) and node[1].size is not None


@form("Add", "Sub")
def number_added_to_conv(node: NodeView) -> bool:
    """A single number that is added to the result of a 1-D Conv."""
    return (at := convolved_input(node)) is not None and single_number(node, 1 - at) is not None


@form("ConvTranspose")
def dilated_transpose(node: NodeView) -> bool:
    """ConvTranspose with dilation."""
    return max(node.attr("dilations") or [1]) > 1


def _reading_operators(weights: ir.Value) -> set[str]:
    """Those that read the tensor, as it is or dequantized."""
    found: set[str] = set()
    for user in weights.consumers():
        operator = graphs.operator(user)
        found |= _reading_operators(user.outputs[0]) if operator in DEQUANTIZING else {operator}
    return found - {"Shape", "Size"}


@form("Conv", "ConvTranspose")
def shared_weights(node: NodeView) -> bool:
    """A convolution whose constant weights another operator reads too."""
    dequantize = node.producer(1, *DEQUANTIZING)
    weights = dequantize.input_value(0) if dequantize else node.input_value(1)
    return weights is not None and node.facts[weights].stored is not None and len(_reading_operators(weights)) > 1
