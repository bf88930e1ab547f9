"""Forms of the operators that reduce, accumulate or rank along an axis."""

from __future__ import annotations

from polyfix.facts import NodeView, symbolic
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
