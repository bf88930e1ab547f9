"""Formulas that exporters write as several nodes: the norms, which overflow in FP16, and GELU."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.facts.ranges import range_of
from polyfix.facts.view import normal_axis
from polyfix.forms.form import form
from polyfix.forms.quantization import is_dequantized
from polyfix.forms.types import INTEGERS
from polyfix.ir import graphs

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_HALF_ROOT = 255


@dataclass(frozen=True)
class Norm:
    """x / sqrt(mean(x * x) + epsilon) over `axes`. If it is `centred`, the mean is taken off `x` first."""

    x: ir.Value
    axes: list[int]
    epsilon: float
    centred: bool


def _plain(facts: Facts, value: ir.Value | None) -> ir.Value | None:
    """Past the Casts that change nothing."""
    while value is not None and (node := value.producer()) and graphs.operator(node) in ("Cast", "Identity"):
        if node.inputs[0] is None or facts[node.inputs[0]].dtype != facts[value].dtype:
            break
        value = node.inputs[0]
    return value


def _producer(view: NodeView, index: int, *operators: str) -> NodeView | None:
    value = _plain(view.facts, view.input_value(index))
    node = None if value is None else value.producer()
    return NodeView(node, view.facts) if node is not None and graphs.operator(node) in operators else None


def _number(view: NodeView, index: int) -> float | None:
    """An input that is one constant, and adds no axis to the other."""
    fact = view[index]
    is_single = fact.is_constant and fact.size == 1 and fact.rank <= view[1 - index].rank
    return fact.value.item() if is_single and fact.value is not None else None


def _are_same(a: NodeView, i: int, b: NodeView, j: int) -> bool:
    return _plain(a.facts, a.input_value(i)) is _plain(a.facts, b.input_value(j))


def _mean_axes(mean: NodeView | None) -> list[int] | None:
    if mean is None or not mean.attr("keepdims") or not (axes := mean.ints("axes")):
        return None
    return sorted({normal_axis(axis, mean[0].rank) for axis in axes})


def _square(reduction: NodeView) -> NodeView | None:
    """The node that squares what is reduced."""
    if (square := _producer(reduction, 0, "Mul", "Pow")) is None:
        return None
    is_square = _number(square, 1) == 2 if square.operator == "Pow" else _are_same(square, 0, square, 1)
    return square if is_square else None


def _under_root(view: NodeView, index: int) -> NodeView | None:
    """The sum s, where this Div or Mul divides by sqrt(s) through this input."""
    root = None
    if view.operator == "Div":
        root = _producer(view, 1, "Sqrt") if index else None
    elif (power := _producer(view, index, "Pow")) and _number(power, 1) == -0.5:
        root = power
    elif inverse := _producer(view, index, "Reciprocal"):
        root = _producer(inverse, 0, "Sqrt")
    elif (inverse := _producer(view, index, "Div")) and _number(inverse, 0) == 1:
        root = _producer(inverse, 1, "Sqrt")
    return root and _producer(root, 0, "Add")


def spelled_norm(view: NodeView) -> Norm | None:
    """The norm that ends at this Div or Mul."""
    for index, side in ((1, 1), (1, 0), (0, 1), (0, 0)):
        if not (total := _under_root(view, index)) or not (mean := _producer(total, 1 - side, "ReduceMean")):
            continue
        epsilon, axes, square = _number(total, side), _mean_axes(mean), _square(mean)
        if epsilon is not None and epsilon > 0 and axes and square and _are_same(square, 0, view, 1 - index):
            difference = _producer(square, 0, "Sub")
            centre = difference and _producer(difference, 1, "ReduceMean")
            if not (difference and centre and _mean_axes(centre) == axes and _are_same(difference, 0, centre, 0)):
                difference = None
            x = (difference or square).input_value(0)
            return None if x is None else Norm(x, axes, epsilon, centred=difference is not None)
    return None


def spelled_length(root: NodeView) -> tuple[NodeView, NodeView, float] | None:
    """For sqrt(reduce(x * x) + epsilon) with a sum or a mean: the reduction, the square and epsilon, which may be 0."""
    total = _producer(root, 0, "Add")
    for view, index in ((total, 0), (total, 1)) if total else ((root, 0),):
        reduction = _producer(view, index, "ReduceMean", "ReduceSum")
        if reduction and reduction.ints("axes") and (square := _square(reduction)):
            epsilon = _number(view, 1 - index) if total else 0.0
            return None if epsilon is None or epsilon < 0 else (reduction, square, epsilon)
    return None


def can_overflow(square: NodeView, root: NodeView) -> bool:
    """Whether a sum of the squares of the first node's input, with as many results as `root`, can pass FP16's end."""
    x, count = square.input_value(0), root.outputs[0].size
    if x is None or not count or not (size := square[0].size):
        return False
    return range_of(x, root.facts).size * (size / count) ** 0.5 > _HALF_ROOT


def sole_user(view: NodeView, operator: str) -> tuple[NodeView, int] | None:
    """The one node that reads this one's result, if it is this binary operator, and the index of its other input."""
    result = view.node.outputs[0]
    if result.is_graph_output() or len(uses := list(result.uses())) != 1:
        return None
    ((user, index),) = uses
    is_wanted = graphs.operator(user) == operator and user.graph is view.node.graph
    return (NodeView(user, view.facts), 1 - index) if is_wanted else None


def fused_gelu(erf: NodeView) -> tuple[ir.Value | None, list[ir.Node]] | None:
    """For the Erf of x * (1 + erf(x / sqrt(2))) * 0.5 in a spelling that the provider knows: x, and all the nodes."""
    scaled, plus = _producer(erf, 0, "Div", "Mul"), sole_user(erf, "Add")
    if not scaled or not plus or _number(*plus) != 1 or not sole_user(scaled, "Erf"):
        return None
    if not math.isclose(_number(scaled, 1) or 0, 2 ** (0.5 if scaled.operator == "Div" else -0.5), rel_tol=1e-3):
        return None
    if not (first := sole_user(plus[0], "Mul")):
        return None
    nodes, half = [scaled.node, erf.node, plus[0].node, first[0].node], _producer(*first, "Mul")
    if half and _are_same(half, 0, scaled, 0) and _number(half, 1) == 0.5 and sole_user(half, "Mul"):
        return scaled.input_value(0), [half.node, *nodes]
    if not (second := sole_user(first[0], "Mul")):
        return None
    is_gelu = any(
        _are_same(*x, scaled, 0) and _number(*factor) == 0.5 for x, factor in ((first, second), (second, first))
    )
    return (scaled.input_value(0), [*nodes, second[0].node]) if is_gelu else None


@form("ReduceL2")
def length_overflows(node: NodeView) -> bool:
    """ReduceL2 whose sum of squares can pass the range of FP16."""
    return node[0].dtype not in INTEGERS and not is_dequantized(node) and can_overflow(node, node)


@form("Div", "Mul")
def spelled_out_norm(node: NodeView) -> bool:
    """A LayerNorm or RMSNorm that is written with elementary operators."""
    return node[0].dtype in _FLOATS and spelled_norm(node) is not None


@form("Sqrt")
def spelled_out_length(node: NodeView) -> bool:
    """The root of a sum or a mean of squares that can pass the range of FP16."""
    return node[0].dtype in _FLOATS and (found := spelled_length(node)) is not None and can_overflow(found[1], node)
