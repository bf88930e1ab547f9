"""Where booleans come from, and how they are combined and moved."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.types import boolean_tensor
from polyfix.ir.traits import MOVING
from polyfix.rules.booleans.masks import (
    BOOL,
    FLOAT,
    as_bool,
    assume,
    bounds,
    cast_source,
    largest_finite,
    mask,
    masks,
    nonzero,
    positive,
    widen,
)

_MOVES = MOVING - {"Compress", "Where"} | {"ReduceMax", "ReduceMin", "ScatterElements", "ScatterND"}
_PARTIAL = ("Acos", "Acosh", "Asin", "Atanh", "Log", "Sqrt")


def _expect_no_nan(op: Site, *operands: Tensor) -> None:
    for x in operands:
        is_partial = x.made_by(*_PARTIAL) or x.fact.is_constant
        op.require(not (is_partial and bounds(x).nan), f"'{x.value.name}' can be NaN, which arithmetic cannot detect")
    if any(bounds(x).nan or not bounds(x).proven for x in operands):
        assume(op, "that no operand is NaN")


@rule("Cast", "CastLike", cures=boolean_tensor)
def cast_to_arithmetic(op: Site, x: Tensor) -> Tensor | None:
    """bool(x) = sign(min(|x|, 1)), so that a negative number is true. A Cast from bool reads the mask.

    A float `x` is assumed not to be NaN, unless that is proven.
    """
    (result,) = op.outputs
    if result.dtype != BOOL:
        return mask(op, x, result.dtype) if x.dtype == BOOL else op.Cast(x, to=result.dtype)
    if x.dtype == BOOL:
        return x
    if result.fact.is_constant or cast_source(op, result) is not None:
        return None
    _expect_no_nan(op, x)
    return as_bool(op, nonzero(op, widen(op, x)))


@rule("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", cures=boolean_tensor)
def comparison_to_arithmetic(op: Site, a: Tensor, b: Tensor) -> Tensor | None:
    """a > b is sign(clip(a - b, 0, 1)), and a == b is 1 - bool(a - b). For integers a > b is bool(max(a, b) - b).

    Integers are exact, also where the difference wraps. Floats are assumed not to be NaN, nor both the same
    infinity, unless that is proven. A constant that is infinite is handled.
    """
    operator = op.view.operator
    if op.outputs[0].fact.is_constant:
        return None
    op.require(a.dtype != ir.DataType.UINT64 or operator == "Equal", "UINT64 has no signed type that holds it")
    if a.dtype.is_floating_point():
        if a.value is b.value and operator in ("Greater", "Less"):
            return as_bool(op, op.Expand(op.const(0.0), op.Shape(a)))
        op.require(a.value is not b.value or bounds(a).proven, "it tests for NaN, which arithmetic cannot detect")
        _expect_no_nan(op, a, b)
    a, b = masks(op, a, b) if a.dtype == BOOL else (widen(op, a), widen(op, b))
    if operator == "Equal":
        return as_bool(op, _equal(op, a, b))
    greater = _greater(op, *((a, b) if operator in ("Greater", "LessOrEqual") else (b, a)))
    return as_bool(op, 1 - greater if operator.endswith("OrEqual") else greater)


def _infinity(x: Tensor) -> int:
    """1 or -1 for a constant that is all this infinity, else 0."""
    if not x.fact.is_constant or bounds(x).lo != bounds(x).hi or bounds(x).size != math.inf:
        return 0
    return 1 if bounds(x).lo > 0 else -1


def _is_infinite(op: Site, x: Tensor, sign: int, shape: tuple[int, ...] = ()) -> Tensor:
    edge = np.full(shape, sign * largest_finite(op, x.dtype))
    return positive(op, x - edge if sign > 0 else edge - x)


def _difference(op: Site, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_floating_point():
        one, other = bounds(a), bounds(b)
        if min(one.hi, other.hi) == math.inf or max(one.lo, other.lo) == -math.inf or not (one.proven or other.proven):
            assume(op, "that the operands are not the same infinity")
    is_zero = b.fact.is_constant and b.shape == () and b.constant == 0
    return a if is_zero else a - b


def _equal(op: Site, a: Tensor, b: Tensor) -> Tensor:
    for x, other in ((a, b), (b, a)):
        if sign := _infinity(other):
            return _is_infinite(op, x, sign, other.constant.shape)
    return 1 - nonzero(op, _difference(op, a, b))


def _greater(op: Site, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_integer():
        return nonzero(op, op.Max(a, b) - b)
    if _infinity(a) or _infinity(b):
        return (1 - _equal(op, a, b)) * int(_infinity(a) > 0 or _infinity(b) < 0)
    return positive(op, _difference(op, a, b))


@rule("IsInf", cures=boolean_tensor)
def is_inf_to_arithmetic(op: Site, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    """x is infinite where it is beyond the largest finite number. It is assumed not to be NaN, unless proven."""
    _expect_no_nan(op, x)
    x = widen(op, x)
    if detect_negative and detect_positive:
        return as_bool(op, _is_infinite(op, op.Abs(x), 1))
    found = _is_infinite(op, x, -1 if detect_negative else 1)
    return as_bool(op, found if detect_negative or detect_positive else found * 0)


@rule("And", "Not", "Or", "Xor", cures=boolean_tensor)
def logic_to_arithmetic(op: Site, *conditions: Tensor) -> Tensor | None:
    """On 0 and 1: not a = 1 - a, a and b = a * b, a or b = max(a, b), a xor b = |a - b|."""
    if op.outputs[0].fact.is_constant:
        return None
    a, *rest = masks(op, *conditions)
    if not rest:
        return as_bool(op, 1 - a)
    (b,), operator = rest, op.view.operator
    return as_bool(op, a * b if operator == "And" else op.Max(a, b) if operator == "Or" else op.Abs(a - b))


@rule(*_MOVES, "NonZero", "Shape", "Size", cures=boolean_tensor)
def move_mask(op: Site, *inputs: Tensor | None) -> list[Tensor] | None:
    """Applies an operator that moves, selects or measures booleans to their masks.

    ReduceMax and ReduceMin are among them, as `any` and `all`.
    """
    if all(result.fact.is_constant for result in op.outputs):
        return None
    op.require(op.view.attr("reduction", "none") in ("none", "max", "min", "mul"), "it adds booleans")
    places = [index for index, x in enumerate(inputs) if x is not None and x.dtype == BOOL]
    numbers = dict(zip(places, masks(op, *(op.tensor(op.node.inputs[index]) for index in places)), strict=True))
    if op.view.operator in ("Pad", "CenterCropPad"):
        numbers = {index: x.cast(FLOAT) for index, x in numbers.items()}
    results = op.same(*(numbers.get(index, x) for index, x in enumerate(inputs)))
    if op.view.operator.startswith("Reduce") and not numbers[0].fact.size:  # over nothing, it gives the type's end
        results = [op.Min(op.Max(result, 0), 1) for result in results]
    return [as_bool(op, new) if old.dtype == BOOL else new for old, new in zip(op.outputs, results, strict=True)]


@rule("ConstantOfShape", cures=boolean_tensor)
def fill_mask(op: Site, shape: Tensor, *, value: ir.TensorProtocol) -> Tensor | None:
    """Fills a tensor of dynamic shape with 0 or 1 in place of false or true."""
    if op.outputs[0].fact.is_constant:
        return None
    return as_bool(op, op.ConstantOfShape(shape, value=value.numpy().astype(np.float32)))


@rule("Attention", cures=boolean_tensor)
def additive_attention_mask(op: Site, query: Tensor) -> list[Tensor] | None:
    """Gives Attention its boolean mask as 0 and minus infinity, which is how the operator is defined."""
    allowed = op.tensor(op.view.input_value("attn_mask"))
    mask(op, allowed)
    return op.same(attn_mask=op.Where(allowed, op.const(0, query.dtype), -math.inf))
