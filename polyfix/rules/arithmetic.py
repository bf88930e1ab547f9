"""Elementwise functions, running products and one-hot encodings as their formulas."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.view import normal_axis
from polyfix.rules.support.blocks import INT64, cut, full, norm, positions, reshape, scan, widened
from polyfix.targets.tensorrt.initializers import input_must_be_constant
from polyfix.targets.tensorrt.modes import (
    eye_like_dynamic,
    floored_float_mod,
    norm_order,
    one_hot_dynamic_depth,
    one_hot_of_sizes,
)
from polyfix.targets.tensorrt.operators import missing_operator


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """From the constant term up."""
    *lower, second, first = coefficients
    return functools.reduce(lambda total, each: total * x + each, reversed(lower), x * first + second)


@rule("Expm1", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-6)
def decompose_expm1(op: Site, x: Tensor) -> Tensor:
    """exp(x) - 1, and its Taylor series for |x| < 1/4, where that difference would cancel."""
    wide = widened(x)
    series = wide * _polynomial(wide, [1 / math.factorial(n) for n in range(1, 8)])
    return op.Where(op.Abs(wide) < 0.25, series, op.Exp(wide) - 1).cast(x.dtype)


@rule("Log1p", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-6)
def decompose_log1p(op: Site, x: Tensor) -> Tensor:
    """log(1 + x), and the series of 2 * atanh(x / (2 + x)) for |x| < 1/4, where that sum would lose digits."""
    wide = widened(x)
    ratio = wide / (wide + 2)
    series = wide / (wide * 0.5 + 1) * _polynomial(ratio * ratio, [1 / n for n in (1, 3, 5, 7, 9)])
    return op.Where(op.Abs(wide) < 0.25, series, op.Log(wide + 1)).cast(x.dtype)


@rule("Mod", cures=floored_float_mod)
def floored_mod_by_fmod(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """Takes the remainder with `fmod=1`, and adds the divisor where their signs differ."""
    x, y = widened(a), widened(b)
    rest = op.Where(op.Equal(op.Abs(y), math.inf) & (op.Abs(x) < math.inf), x, op.Mod(x, y, fmod=1))
    floored = op.Where((rest < 0) ^ (y < 0), rest + y, rest)
    return op.Where(op.Equal(rest, 0), op.Sign(y) * 0, floored).cast(a.dtype)


@rule("CumProd", cures=missing_operator)
def cumprod_by_doubling(op: Site, x: Tensor, *, axis: int | list[int], exclusive: int, reverse: int) -> Tensor:
    """Multiplies each element by the one 1, 2, 4, ... places before it.

    The factors are taken in another order. `axis` is a constant.
    """
    along = normal_axis(axis[0] if isinstance(axis, list) else axis, x.rank)
    length, y = x.shape[along], widened(x)
    backwards = op.dims(length - 1) - positions(op, length)
    if reverse:
        y = op.Gather(y, backwards, axis=along)
    if exclusive:
        ones = full(op, [*x.shape[:along], 1, *x.shape[along + 1 :]], 1, y.dtype)
        y = cut(op, op.Concat(ones, y, axis=along), 0, length, along)
    y = scan(op, y, operator.mul, axis=along)
    return (op.Gather(y, backwards, axis=along) if reverse else y).cast(x.dtype)


@rule("LpNormalization", cures=norm_order, grade=Grade.ROUNDING, tolerance=1e-5)
def decompose_lp_normalization(op: Site, x: Tensor, *, axis: int, p: int) -> Tensor:
    """x / sum(|x| ** p) ** (1 / p), and 0 where the norm is."""
    length = norm(op, x, p, lambda y: op.ReduceSum(y, axes=[axis]))
    return op.Where(op.Equal(length, 0), 0, widened(x) / length).cast(x.dtype)


@rule("EyeLike", cures=eye_like_dynamic)
def eye_like_by_comparison(op: Site, x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    """eye[i, j] = (i + k == j)."""
    rows, columns = x.shape
    return op.Equal(positions(op, rows, after=1) + k, positions(op, columns)).cast(ir.DataType(dtype or x.dtype))


@rule("OneHot", cures=[one_hot_dynamic_depth, one_hot_of_sizes, input_must_be_constant], order=1)
def one_hot_by_comparison(op: Site, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    """Compares the indices with 0, 1, ..., depth - 1, and selects one of the two values."""
    axis = normal_axis(axis, indices.rank + 1)
    depth, index = reshape(op, depth.cast(INT64), []), op.Unsqueeze(indices.cast(INT64), axes=[axis])
    if op.view.since >= 11:
        index = op.Where(index < 0, index + depth, index)
    is_hot = op.Equal(index, positions(op, depth, after=indices.rank - axis))
    if is_hot.fact.is_constant:  # the values may be sizes, among which TensorRT selects only as a vector
        return reshape(op, op.Gather(values, op.Reshape(is_hot.cast(INT64), [-1])), is_hot.shape)
    return op.Where(is_hot, cut(op, values, 1, 2), cut(op, values, 0, 1))


@rule("Hardmax", cures=[missing_operator, one_hot_dynamic_depth], finite_only=True)
def hardmax_by_comparison(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """Marks the first place of the maximum along the axis."""
    axis = normal_axis(axis, x.rank)
    lines = x if op.view.since >= 13 else reshape(op, x, [*x.shape[:axis], symbolic.product(x.shape[axis:])])
    length = lines.shape[axis]
    place = positions(op, length, after=lines.rank - axis - 1)
    first = op.ReduceMin(op.Where(lines < op.ReduceMax(lines, axes=[axis]), length, place), axes=[axis])
    return reshape(op, op.Equal(place, first).cast(x.dtype), x.shape)
