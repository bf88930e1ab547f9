"""Formulas that exporters spell out: the norms, which overflow on the HTP, and the GELU that the provider fuses."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import Facts, NodeView
from polyfix.facts.view import normal_axis
from polyfix.targets.qnn import htp_limit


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
        epsilon, axes, square = _number(total, side), _mean_axes(mean), _producer(mean, 0, "Mul", "Pow")
        if epsilon is None or epsilon <= 0 or not axes or not square or not _are_same(square, 0, view, 1 - index):
            continue
        if _number(square, 1) == 2 if square.operator == "Pow" else _are_same(square, 0, square, 1):
            difference = _producer(square, 0, "Sub")
            centre = difference and _producer(difference, 1, "ReduceMean")
            if not (difference and centre and _mean_axes(centre) == axes and _are_same(difference, 0, centre, 0)):
                difference = None
            x = (difference or square).input_value(0)
            return None if x is None else Norm(x, axes, epsilon, centred=difference is not None)
    return None


@htp_limit("Div", "Mul", misread=True, advice="Export the model with opset 17 for LayerNorm, or 23 for RMSNorm.")
def htp_spelled_norm(node: NodeView) -> bool:
    """A LayerNorm or RMSNorm that is spelled out overflows FP16 in its squares, from values of 256 on."""
    return node[0].dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16) and spelled_norm(node) is not None


def sole_user(view: NodeView, operator: str) -> tuple[NodeView, int] | None:
    """The one node that reads this one's result, if it is this binary operator, and the index of its other input."""
    result = view.node.outputs[0]
    if result.is_graph_output() or len(uses := list(result.uses())) != 1:
        return None
    ((user, index),) = uses
    is_wanted = graphs.operator(user) == operator and user.graph is view.node.graph
    return (NodeView(user, view.facts), 1 - index) if is_wanted else None


def is_in_fused_gelu(erf: NodeView) -> bool:
    """Whether it is the Erf of x * (1 + erf(x / sqrt(2))) * 0.5, in a spelling that the provider knows."""
    scaled, plus = _producer(erf, 0, "Div", "Mul"), sole_user(erf, "Add")
    if not scaled or not plus or _number(*plus) != 1 or not sole_user(scaled, "Erf"):
        return False
    if not math.isclose(_number(scaled, 1) or 0, 2 ** (0.5 if scaled.operator == "Div" else -0.5), rel_tol=1e-3):
        return False
    if not (first := sole_user(plus[0], "Mul")):
        return False
    half = _producer(*first, "Mul")
    if half and _are_same(half, 0, scaled, 0) and _number(half, 1) == 0.5 and sole_user(half, "Mul"):
        return True
    second = sole_user(first[0], "Mul")
    orders = ((first, second), (second, first)) if second else ()
    return any(_are_same(*x, scaled, 0) and _number(*factor) == 0.5 for x, factor in orders)
