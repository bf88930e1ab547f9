"""Forms of the operators that reduce, accumulate or rank along an axis."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView, symbolic
from polyfix.facts.ranges import range_of
from polyfix.facts.view import normal_axis
from polyfix.forms.form import form
from polyfix.ir.traits import REDUCTIONS

MAX_TOP_K = 3840
_MAX_CAP_ON_K = 2**16  # a higher bound on a K that follows an unbounded dimension says nothing of the model


@form("TopK", sees_profile=True)
def top_k_too_large(node: NodeView) -> str | None:
    """TopK of more than 3,840 elements.

    A dynamic K counts where the model or the profile bounds it above that.
    """
    (k,) = node.formulas("K") or [node.attr("k")]
    least, most = symbolic.bounds(k)
    if least > MAX_TOP_K:
        return f"K is {k}."
    is_bounded = most <= _MAX_CAP_ON_K or all(atom.hi < symbolic.MAX_INPUT_DIM for atom in symbolic.roots(k))
    return f"K can reach {most:,}." if is_bounded and most > MAX_TOP_K else None


@form("ArgMax", "ArgMin", "Hardmax")
def arg_max_of_vector(node: NodeView) -> bool:
    """ArgMax, ArgMin or Hardmax of a vector."""
    return node[0].rank == 1


@form("LogSoftmax", "Softmax")
def softmax_of_vector(node: NodeView) -> bool:
    """Softmax or LogSoftmax of a vector, since opset 13."""
    return node.since >= 13 and node[0].rank == 1


@form("ArgMax", "ArgMin")
def last_index(node: NodeView) -> bool:
    """ArgMax or ArgMin with `select_last_index`."""
    return bool(node.attr("select_last_index"))


@form(*REDUCTIONS)
def reduce_of_scalar(node: NodeView) -> bool:
    """A reduction of a scalar."""
    return node[0].rank == 0 and not node.attr("noop_with_empty_axes")


@form(*REDUCTIONS)
def reduce_of_no_axis(node: NodeView) -> bool:
    """A reduction over no axis (`noop_with_empty_axes`)."""
    return bool(node.attr("noop_with_empty_axes")) and not node.ints("axes")


@form("ReduceL1", "ReduceL2", "ReduceSumSquare")
def norm_with_axes_input(node: NodeView) -> bool:
    """ReduceL1, ReduceL2 or ReduceSumSquare with `axes` as an input."""
    return node.input("axes") is not None


@form("ReduceLogSumExp")
def float_log_sum_exp(node: NodeView) -> bool:
    """ReduceLogSumExp of floats."""
    return node[0].dtype is not None and node[0].dtype.is_floating_point()


@form("CumSum")
def cumsum_mode(node: NodeView) -> bool:
    """CumSum that is exclusive or reversed."""
    return bool(node.attr("exclusive") or node.attr("reverse"))


@form("ReduceLogSumExp", sees_profile=True)
def long_half_sum(node: NodeView) -> bool:
    """ReduceLogSumExp of FP16 over what can be more than 65,504 elements."""
    if node[0].dtype != ir.DataType.FLOAT16:
        return False
    dims = node[0].dims
    return symbolic.bounds(symbolic.product(dims[axis] for axis in node.ints("axes") or range(len(dims))))[1] > 65_504


@form("LogSoftmax")
def log_softmax_of_wide_gap(node: NodeView) -> bool:
    """LogSoftmax whose scores can lie so far apart that a probability underflows."""
    if (scores := node.input_value(0)) is None:
        return False
    values = range_of(scores, node.facts)
    return not values.hi - values.lo < (5 if node[0].dtype == ir.DataType.FLOAT16 else 64)


def cumsum_settings(node: NodeView) -> tuple[bool, int]:
    """Whether it is exclusive or reversed, and its axis."""
    (axis,) = node.ints("axis") or [0]
    return bool(cumsum_mode.test(node)), normal_axis(axis, node[0].rank)


def cumsum_twins(node: NodeView) -> list[NodeView]:
    """The other CumSums of the same tensor."""
    uses = () if (data := node.input_value(0)) is None else data.uses()
    others = (user for user, at in uses if user.op_type == "CumSum" and not at)
    return [NodeView(user, node.facts) for user in others if user is not node.node]


@form("CumSum")
def second_cumsum(node: NodeView) -> bool:
    """A second CumSum of one tensor, along another axis or in another mode."""
    is_special, axis = cumsum_settings(node)
    return any(is_special or cumsum_settings(twin) < (False, axis) for twin in cumsum_twins(node))


@form("TopK")
def int64_top_k_of_inner_axis(node: NodeView) -> bool:
    """TopK of INT64 along another axis than the last."""
    return node[0].dtype == ir.DataType.INT64 and normal_axis(node.attr("axis"), node[0].rank) < node[0].rank - 1


@form("TopK")
def top_k_of_ties(node: NodeView) -> bool:
    """The indices of a TopK of whole numbers, among which equal ones are common."""
    x = node.input_value(0)
    return x is not None and node.uses_output(1) and range_of(x, node.facts).whole
