"""Convolutions that the parser refuses or misreads."""

from __future__ import annotations

from polyfix.facts import Dim, NodeView
from polyfix.targets.limits import limit

_STATE_THE_PADS = "Give `pads` and `output_padding` in place of `output_shape`."


@limit("Conv", error="(kernelSize).nbDims == 2 || (kernelSize).nbDims == 3")
def conv_rank(node: NodeView) -> bool:
    """Conv has at most three spatial axes."""
    return node[0].rank > 5


def implied_padding(node: NodeView) -> list[Dim]:
    """For each spatial axis of a ConvTranspose, by how much its whole result exceeds `output_shape`."""
    x, w, count = node[0].dims[2:], node[1].dims[2:], node[1].rank - 2
    strides, dilations = (node.attr(name) or [1] * count for name in ("strides", "dilations"))
    extra, wanted = node.attr("output_padding") or [0] * count, node.attr("output_shape")[-count:]
    return [(x[i] - 1) * strides[i] + extra[i] + (w[i] - 1) * dilations[i] + 1 - wanted[i] for i in range(count)]


@limit(
    "ConvTranspose",
    error="TensorRT does not support negative pre-padding in the ConvTranspose operator!",
    advice=_STATE_THE_PADS,
)
def output_shape_unreachable(node: NodeView) -> bool:
    """ConvTranspose with `output_shape` needs static spatial dimensions, and adds at most one element to each."""
    if not node.attr("output_shape") or node.attr("auto_pad") != "NOTSET":
        return False
    return any(not isinstance(total, int) or total < -1 for total in implied_padding(node))


@limit("ConvTranspose", misread=True, advice=_STATE_THE_PADS)
def output_shape_misread(node: NodeView) -> bool:
    """ConvTranspose crops an odd excess over `output_shape` at the wrong end, and ignores it beside `auto_pad`."""
    if not (wanted := node.attr("output_shape")):
        return False
    if node.attr("auto_pad") == "NOTSET":
        return any(isinstance(total, int) and total > 0 and total % 2 for total in implied_padding(node))
    sizes = node[0].dims[2:]
    scaled = [size * stride for size, stride in zip(sizes, node.attr("strides") or [1] * len(sizes), strict=True)]
    is_plain = node.attr("auto_pad") != "VALID" and not any(node.attr("output_padding") or ())
    return not is_plain or scaled != list(wanted[-len(sizes) :])


@limit("ConvTranspose", misread=True, advice="Give `pads` in place of `auto_pad`.")
def output_padding_ignored(node: NodeView) -> bool:
    """ConvTranspose ignores `output_padding` beside `auto_pad`."""
    is_padded = any(node.attr("output_padding") or ())
    return is_padded and node.attr("auto_pad") != "NOTSET" and not node.attr("output_shape")
