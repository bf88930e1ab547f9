"""Elementwise operators: broadcast shapes, and the integer arithmetic that computes sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import INTEGER_RANGES, Fact, Unknown
from polyfix.facts.ranges import size_range
from polyfix.facts.symbolic import Dim, Sym, indicator
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView
from polyfix.ir.traits import POINTWISE

_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "Abs": lambda a: symbolic.maximum(a, -a),
    "Add": operator.add,
    "Div": symbolic.divide,
    "Max": lambda *items: functools.reduce(symbolic.maximum, items),
    "Min": lambda *items: functools.reduce(symbolic.minimum, items),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_SIZE_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_LOGIC: dict[str, Callable[..., Dim]] = {
    "And": symbolic.minimum,
    "Equal": lambda a, b: indicator("equal", a, b),
    "Greater": lambda a, b: indicator("less", b, a),
    "GreaterOrEqual": lambda a, b: 1 - indicator("less", a, b),
    "Less": lambda a, b: indicator("less", a, b),
    "LessOrEqual": lambda a, b: 1 - indicator("less", b, a),
    "Not": lambda a: 1 - a,
    "Or": symbolic.maximum,
    "Xor": lambda a, b: 1 - indicator("equal", a, b),
}

# These are correctly rounded, so every runtime gives the same result.
_FLOAT_ARITHMETIC: dict[str, np.ufunc] = {
    "Add": np.add,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Floor": np.floor,
    "Mul": np.multiply,
    "Round": np.rint,
    "Sub": np.subtract,
}


def broadcast_shapes(shapes: Iterable[tuple[Dim, ...] | None]) -> tuple[Dim, ...] | None:
    result: tuple[Dim, ...] = ()
    for shape in shapes:
        if shape is None:
            return None
        if not result or shape == result:
            result = shape
        else:
            extra = len(shape) - len(result)
            result = tuple(map(symbolic.broadcast, (1,) * extra + result, (1,) * -extra + shape))
    return result


def _wrapped(item: Dim, dtype: ir.DataType) -> Dim:
    """The number as a tensor of this type holds it."""
    lo, hi = INTEGER_RANGES[dtype]
    if isinstance(item, int):
        return (item - lo) % (hi - lo + 1) + lo
    if (lo <= item.lo and item.hi <= hi) or (dtype == ir.DataType.INT64 and symbolic.is_size_arithmetic(item)):
        return item
    return symbolic.opaque(lo, hi)


def _apply(view: NodeView, dtype: ir.DataType | None, function: Callable[..., Dim] | None) -> Fact:
    inputs = [view[index] for index in range(len(view.inputs))]
    if view.attr("broadcast"):  # before opset 7 the second input was fitted to the first
        return Fact(dtype, inputs[0].shape)
    result = Fact(dtype, broadcast_shapes([fact.shape for fact in inputs]))
    if function is None or dtype not in INTEGER_RANGES or not result.is_followed:
        return result
    if not all(fact.dtype in INTEGER_RANGES and fact.is_followed for fact in inputs):
        return result
    each = np.frompyfunc(lambda *items: _wrapped(function(*items), dtype), len(inputs), 1)
    return Fact.of_elements(dtype, each(*(fact.elements for fact in inputs)))


def _with_floats(view: NodeView, result: Fact) -> Fact:
    """Exporters scale a whole shape in floats, where the static dimensions are still known."""
    function, dtype = _FLOAT_ARITHMETIC.get(view.operator), result.dtype
    if function is None or dtype is None or dtype in INTEGER_RANGES or not result.is_followed or view.attr("broadcast"):
        return result
    inputs = [view[index] for index in range(len(view.inputs))]
    if all(fact.is_constant for fact in inputs) or not all(fact.is_informative for fact in inputs):
        return result

    def compute(*items: float | None) -> float | None:
        return None if None in items else float(function(*np.array(items, dtype.numpy())))

    with np.errstate(all="ignore"):
        return Fact.of_elements(dtype, np.frompyfunc(compute, len(inputs), 1)(*(fact.elements for fact in inputs)))


@infers(*POINTWISE, "Hardmax", "InstanceNormalization", "LogSoftmax", "LRN", "PRelu", "Softmax", "Trilu")
def same_shape(view: NodeView) -> Fact:
    return _with_floats(view, Fact(view[0].dtype, view[0].shape))


@infers("CumSum")
def cum_sum(view: NodeView) -> Fact:
    """One element keeps its bounds, and not its formula: rules put this node where a compiler must not see through."""
    x = view[0]
    if x.size == 1 and x.dtype in INTEGER_RANGES and x.is_informative and not view.attr("exclusive"):
        return Fact.of_elements(x.dtype, np.full([1] * x.rank, symbolic.opaque(*symbolic.bounds(x.items()[0])), object))
    return Fact(x.dtype, x.shape)


@infers("Identity")
def identity(view: NodeView) -> Fact:
    return view[0]


@infers(*_ARITHMETIC, "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mean", "Pow", "Sum")
def arithmetic(view: NodeView) -> Fact:
    return _with_floats(view, _apply(view, view[0].dtype, _ARITHMETIC.get(view.operator)))


@infers(*_LOGIC)
def logic(view: NodeView) -> Fact:
    return _apply(view, ir.DataType.BOOL, _LOGIC[view.operator])


@infers("Where")
def where(view: NodeView) -> Fact:
    return _apply(view, view[1].dtype or view[2].dtype, symbolic.select)


@infers("Mod")
def mod(view: NodeView) -> Fact:
    def remainder(a: Dim, b: Dim) -> Dim:
        if isinstance(a, int) and isinstance(b, int):
            return a - symbolic.divide(a, b) * b if view.attr("fmod") else a % b
        if symbolic.bounds(a)[0] < 0 or symbolic.bounds(b)[0] < 0:
            return symbolic.opaque(symbolic.INT64_MIN, symbolic.INT64_MAX)
        rest = a - symbolic.divide(a, b) * b
        return rest if isinstance(rest, int) else symbolic.opaque(0, symbolic.bounds(b)[1] - 1)

    return _apply(view, view[0].dtype, remainder)


@infers("Clip")
def clip(view: NodeView) -> Fact:
    x = view[0]
    if x.dtype not in INTEGER_RANGES or not x.is_informative:
        return Fact(x.dtype, x.shape)
    elements: Any = x.elements
    for name, limit in (("min", symbolic.maximum), ("max", symbolic.minimum)):
        for end in view.formulas(name) or ():
            elements = np.frompyfunc(lambda item, limit=limit, end=end: limit(item, end), 1, 1)(elements)
    return Fact.of_elements(x.dtype, elements)


def _truncated(view: NodeView, dtype: ir.DataType) -> Fact:
    """Floats as integers. One that is not known may still have bounds."""
    (lo, hi), source = INTEGER_RANGES[dtype], view.input_value(0)
    ends = size_range(source, view.facts) if source is not None and view[0] is view.facts[source] else None
    if ends is None and not view[0].is_informative:
        return Fact(dtype, view[0].shape)

    def convert(item: float | None) -> Dim:
        return int(item) if item is not None and lo < item < hi else symbolic.opaque(*ends or (lo, hi))

    return Fact.of_elements(dtype, np.frompyfunc(convert, 1, 1)(view[0].elements))


@infers("Cast", "CastLike")
def cast(view: NodeView) -> Fact:
    x = view[0]
    to = view[1].dtype if view.operator == "CastLike" else view.attr("to")
    if not isinstance(to, int):
        raise Unknown("the type to cast to is unknown")
    dtype = ir.DataType(to)
    if dtype == x.dtype:
        return x
    if x.dtype not in INTEGER_RANGES and x.is_followed and not x.is_constant and dtype in _SIZE_TYPES:
        return _truncated(view, dtype)
    if not x.is_informative or x.dtype not in INTEGER_RANGES:
        return Fact(dtype, x.shape)

    def convert(item: Dim) -> Dim | float | None:
        if dtype == ir.DataType.BOOL:
            return 1 - indicator("equal", item, 0)
        if dtype in INTEGER_RANGES:
            return _wrapped(item, dtype)
        return None if isinstance(item, Sym) or abs(item) > 2**24 else float(item)

    return Fact.of_elements(dtype, np.frompyfunc(convert, 1, 1)(x.elements))
