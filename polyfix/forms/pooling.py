"""Forms of pooling, and of LRN."""

from __future__ import annotations

import math

from polyfix.facts import Dim, NodeView, symbolic
from polyfix.facts.ranges import range_of
from polyfix.forms.form import form
from polyfix.forms.indexing import can_be_negative
from polyfix.forms.quantization import is_dequantized
from polyfix.forms.volumes import at_largest

_POOLS = ("AveragePool", "LpPool", "MaxPool")


@form(*_POOLS)
def pool_dilation(node: NodeView) -> bool:
    """Pooling with dilation."""
    return any(dilation != 1 for dilation in node.attr("dilations") or ())


@form(*_POOLS)
def pool_rank(node: NodeView) -> bool:
    """Pooling over more than three spatial axes, or LpPool over one."""
    rank = len(node.attr("kernel_shape"))
    return rank > 3 or (rank == 1 and node.operator == "LpPool")


@form("AveragePool", "LpPool", "MaxPool")
def pool_dilation_or_volume(node: NodeView) -> bool:
    """Pooling with dilation, or over more than two spatial axes (three for AveragePool)."""
    most = 3 if node.operator == "AveragePool" else 2
    return len(node.attr("kernel_shape")) > most or max(node.attr("dilations") or [1]) > 1


@form(*_POOLS)
def pool_window(node: NodeView) -> bool:
    """A pooling window of one or two axes that holds 100,000 elements or more."""
    kernel = node.attr("kernel_shape")
    return len(kernel) < 3 and math.prod(kernel) >= 100_000


def spare_room(node: NodeView) -> list[Dim]:
    """For each spatial axis, by how much the padded input is longer than the window."""
    kernel = node.attr("kernel_shape")
    pads, dilations = node.attr("pads") or [0] * 2 * len(kernel), node.attr("dilations") or [1] * len(kernel)
    axes = zip(node[0].dims[2:], kernel, dilations, pads, pads[len(kernel) :], strict=False)
    return [size + before + after - (length - 1) * step - 1 for size, length, step, before, after in axes]


@form(*_POOLS, sees_profile=True)
def window_past_input(node: NodeView) -> bool:
    """A pooling window that is larger than its padded input."""
    return not node.attr("auto_pad").startswith("SAME") and any(symbolic.less(room, 0) for room in spare_room(node))


@form("AveragePool", sees_profile=True)
def pool_of_large_batch(node: NodeView) -> bool:
    """AveragePool of a batch that reaches 65,536."""
    return at_largest(node[0].dims[0], node.facts) >= 2**16


@form("AveragePool")
def pool_padding(node: NodeView) -> bool:
    """AveragePool without `count_include_pad` whose pads are as large as its kernel."""
    pairs = zip(node.attr("pads") or (), [*node.attr("kernel_shape")] * 2, strict=False)
    return not node.attr("count_include_pad") and any(pad >= size for pad, size in pairs)


@form(*_POOLS)
def window_starts_in_padding(node: NodeView) -> bool:
    """Pooling with `ceil_mode` whose last window would start past the input."""
    if not node.attr("ceil_mode") or node.attr("auto_pad").startswith("SAME"):
        return False
    kernel = node.attr("kernel_shape")
    rank, sizes = len(kernel), node[0].dims[2:]
    pads, strides = node.attr("pads") or [0] * 2 * rank, node.attr("strides") or [1] * rank
    for size, length, stride, before, after in zip(sizes, kernel, strides, pads, pads[rank:], strict=False):
        last = symbolic.ceil_divide(size + before + after - length, stride) * stride
        if after + stride > length and not symbolic.less(last, size + before):
            return True
    return False


@form("AveragePool")
def padded_average(node: NodeView) -> bool:
    """AveragePool of floats whose window reaches past the data."""
    if is_dequantized(node):
        return False
    kernel, is_same = node.attr("kernel_shape"), node.attr("auto_pad").startswith("SAME")
    if any(node.attr("pads") or ()) or (is_same and max(kernel) > 1):
        return True
    return _overhangs(node)


def _overhangs(node: NodeView) -> bool:
    """Whether `ceil_mode` adds a window."""
    if not node.attr("ceil_mode") or node.attr("auto_pad").startswith("SAME"):
        return False
    rooms = spare_room(node)
    pairs = zip(rooms, node.attr("strides") or [1] * len(rooms), strict=True)
    return any(isinstance(room, int) and room % stride for room, stride in pairs)


@form("AveragePool")
def quantized_overhang(node: NodeView) -> bool:
    """AveragePool behind a DequantizeLinear, whose `ceil_mode` or pads reach further at one end than at the other."""
    pads = list(node.attr("pads") or ())
    return is_dequantized(node) and (pads[: len(pads) // 2] != pads[len(pads) // 2 :] or _overhangs(node))


@form("MaxPool")
def pool_indices(node: NodeView) -> bool:
    """MaxPool with an Indices output."""
    return len(node.node.outputs) > 1


@form("LpPool")
def lp_pool_ceil_mode(node: NodeView) -> bool:
    """LpPool with `ceil_mode`."""
    return bool(node.attr("ceil_mode"))


@form("LRN")
def lrn_form(node: NodeView) -> bool:
    """LRN on fewer than four axes, or with a `size` that is even or above 15."""
    return node.attr("size") not in range(1, 16, 2) or node[0].rank < 4


@form("LpPool")
def pooled_squares_overflow(node: NodeView) -> bool:
    """LpPool whose sum of squares can pass the range of FP16."""
    if node.attr("p") != 2 or is_dequantized(node) or (x := node.input_value(0)) is None:
        return False
    return range_of(x, node.facts).size > largest_pooled_root(node)


def largest_pooled_root(node: NodeView) -> float:
    """The largest value of which a window of squares still fits FP16."""
    return math.sqrt(6e4 / math.prod(node.attr("kernel_shape")))


@form("LpPool")
def padded_lp_pool(node: NodeView) -> bool:
    """LpPool with padding."""
    return any(node.attr("pads") or ()) or node.attr("auto_pad").startswith("SAME")


@form("MaxPool")
def padded_halving(node: NodeView) -> bool:
    """MaxPool over windows of 2 with a stride of 2 and padding at the start, on values that can be negative."""
    kernel = node.attr("kernel_shape")
    is_padded = any((node.attr("pads") or ())[: len(kernel)]) or node.attr("auto_pad") == "SAME_LOWER"
    is_halving = {*kernel, *(node.attr("strides") or [1])} == {2}
    return is_padded and is_halving and can_be_negative(node, 0)
