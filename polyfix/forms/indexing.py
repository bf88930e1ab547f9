"""Forms of the operators that gather, scatter, pad or mark elements."""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.origins import origins
from polyfix.facts.ranges import range_of
from polyfix.facts.view import normal_axis
from polyfix.forms.form import form
from polyfix.forms.types import HALVES, INTEGERS


def _reduction(node: NodeView) -> str | None:
    reduction = node.attr("reduction", "none")
    return None if reduction == "none" else f"The reduction is `{reduction}`."


def can_be_negative(node: NodeView, index: int) -> bool:
    value = node.input_value(index)
    return value is not None and range_of(value, node.facts).lo < 0


@form("ScatterND", "ScatterElements")
def scatter_reduction(node: NodeView) -> str | None:
    """A scatter that combines its updates with the data."""
    return _reduction(node)


@form("ScatterElements")
def scatter_mean_or_narrow(node: NodeView) -> bool:
    """ScatterElements that takes a mean, or that reduces BF16 or INT8 data."""
    lacks_type = node[0].dtype in (ir.DataType.BFLOAT16, ir.DataType.INT8)
    return node.attr("reduction") == "mean" or (lacks_type and _reduction(node) is not None)


@form("ScatterElements", "ScatterND")
def scatter_beyond_sum(node: NodeView) -> bool:
    """ScatterElements with a reduction, or ScatterND with another than `add` and `mul`."""
    return node.attr("reduction", "none") not in (("none", "add", "mul") if node.operator == "ScatterND" else ("none",))


@form("ScatterND")
def scatter_explicit_none(node: NodeView) -> bool:
    """ScatterND with the attribute `reduction` set to `none`."""
    return "reduction" in node.node.attributes and _reduction(node) is None


@form("TensorScatter")
def tensor_scatter_form(node: NodeView) -> bool:
    """TensorScatter of another rank than 4, along another axis than -2, or in the circular mode."""
    return node.attr("mode") != "linear" or node[0].rank != 4 or normal_axis(node.attr("axis"), 4) != 2


@form("TensorScatter")
def tensor_scatter_cache(node: NodeView) -> bool:
    """TensorScatter of other than a float cache of static length that is the model's input and output."""
    is_port = node.node.inputs[0] in node.facts.model.graph.inputs and node.gives_model_output()
    return not (is_port and node[0].dtype in (ir.DataType.FLOAT, *HALVES) and isinstance(node[0].dims[-2], int))


@form("GatherND")
def gather_nd_form(node: NodeView) -> bool:
    """GatherND with BOOL or INT64 data, with `batch_dims`, or with indices of five axes."""
    return node[0].dtype in (ir.DataType.BOOL, ir.DataType.INT64) or node[1].rank > 4 or node.attr("batch_dims", 0) > 0


@form("GatherElements", "ScatterElements")
def negative_index(node: NodeView) -> bool:
    """GatherElements or ScatterElements whose indices can be negative."""
    is_resolved = node.operator == "GatherElements" and node[1].is_constant
    return not is_resolved and can_be_negative(node, 1)


@form("Hardmax", "OneHot")
def one_hot_dynamic_depth(node: NodeView) -> bool:
    """OneHot or Hardmax whose depth follows a dynamic dimension."""
    if node.operator == "OneHot":
        depth = node.input_value(1)
        return depth is not None and not node[1].is_constant and bool(origins(depth, node.facts).shapes)
    axis = normal_axis(node.attr("axis"), node[0].rank)
    return not all(isinstance(dim, int) for dim in node[0].dims[axis : axis + 1 if node.since >= 13 else None])


@form("OneHot")
def one_hot_of_sizes(node: NodeView) -> bool:
    """OneHot within shape arithmetic, as in PyTorch's `repeat_interleave`."""
    return node[0].is_constant and node[2].is_informative and node[2].dtype in (ir.DataType.INT32, ir.DataType.INT64)


@form("OneHot")
def one_hot_index_form(node: NodeView) -> bool:
    """OneHot whose indices are floats, or can be negative."""
    return node[0].dtype not in INTEGERS or can_be_negative(node, 0)


@form("EyeLike")
def eye_like_dynamic(node: NodeView) -> bool:
    """EyeLike of a dynamic shape."""
    return node[0].shape is not None and node[0].size is None


@form("Trilu")
def trilu_default(node: NodeView) -> bool:
    """Trilu without `upper`."""
    return "upper" not in node.node.attributes


@form("Trilu")
def trilu_rank(node: NodeView) -> bool:
    """Trilu of more than three axes."""
    return node[0].rank > 3


@form("Trilu")
def trilu_of_infinity(node: NodeView) -> bool:
    """Trilu of floats among which the graph puts an infinity or NaN, as in a causal mask."""
    if (data := node.input_value(0)) is None or node[0].dtype is None or not node[0].dtype.is_floating_point():
        return False
    values = range_of(data, node.facts)
    return values.nan or values.size == math.inf


@form("ReverseSequence")
def reverse_dynamic_batch(node: NodeView) -> bool:
    """ReverseSequence of a dynamic batch."""
    return not isinstance(node[0].dims[node.attr("batch_axis")], int) and node[1].size is None


@form("ScatterElements")
def scatter_past_axis(node: NodeView) -> bool:
    """ScatterElements without a reduction that has more updates along its axis than the data has places."""
    places, updates = (node[at].dims[node.attr("axis")] for at in (0, 1))
    return _reduction(node) is None and isinstance(places, int) and isinstance(updates, int) and updates > places


@form("Pad")
def pad_wrap(node: NodeView) -> bool:
    """Pad in the mode `wrap`."""
    return node.attr("mode") == "wrap"


@form("Pad")
def negative_pad(node: NodeView) -> bool:
    """Pad with a constant amount that is negative."""
    return min(node.ints("pads") or [0]) < 0


@form("Pad")
def cut_and_copy(node: NodeView) -> bool:
    """Pad in the mode `wrap` or `reflect` that cuts one end of an axis and extends the other."""
    if node.attr("mode") not in ("wrap", "reflect"):
        return False
    pads = node.ints("pads") or []
    return any(before * after < 0 for before, after in zip(pads, pads[len(pads) // 2 :], strict=False))


@form("Pad")
def pad_form(node: NodeView) -> bool:
    """Pad with `axes`, with negative pads, or in the mode `wrap`."""
    return node.input("axes") is not None or node.attr("mode") == "wrap" or min(node.ints("pads") or [0]) < 0


@form("Slice")
def strided_integer_slice(node: NodeView) -> bool:
    """Slice of integers with a step above 1."""
    return node[0].dtype in INTEGERS and max(node.ints("steps") or [1]) > 1


@form("Gather")
def gather_gives_int64_output(node: NodeView) -> bool:
    """A Gather that gives an INT64 output of the model, and does not pick from an input."""
    copies = [NodeView(user, node.facts) for user in node.node.outputs[0].consumers() if user.op_type == "Identity"]
    is_output = any(each.gives_model_output() for each in (node, *copies))
    return is_output and node[0].dtype == ir.DataType.INT64 and node.input_value(0) not in node.facts.model.graph.inputs
