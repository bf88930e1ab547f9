"""Elementwise functions as their formulas."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.elementwise import (
    LEAST_EXPONENT,
    comparison_without_shape,
    computed_bound,
    exp_underflows,
    floored_float_mod,
    infinity_test,
    power_of_negative_zero,
    single_operand,
    truncated_float_mod,
)
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import half_mean
from polyfix.ir.traits import DEQUANTIZING
from polyfix.rules.booleans.masks import bounds, largest_finite
from polyfix.rules.quantized.codes import STEPS
from polyfix.rules.support.blocks import reshape, scalar, widened

# A minimax fit of atanh(erf(x)) / x by a polynomial in x * x, from the highest power down.
_ERF = (3.22442157e-05, -4.15139080e-04, -4.96821694e-04, 1.02932929e-01, 1.12835817)
_ERF_REACH = 4.0


@rule("Mish", cures=missing_operator)
def decompose_mish(op: Site, x: Tensor) -> Tensor:
    """mish(x) = x * tanh(softplus(x))."""
    return x * op.Tanh(op.Softplus(x))


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """From the constant term up."""
    *lower, second, first = coefficients
    return functools.reduce(lambda total, each: total * x + each, reversed(lower), x * first + second)


@rule("Expm1", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-6)
def decompose_expm1(op: Site, x: Tensor) -> Tensor:
    """exp(x) - 1, and its Taylor series for |x| < 1/4, where that difference would cancel."""
    wide = widened(x)
    series = wide * polynomial(wide, [1 / math.factorial(n) for n in range(1, 8)])
    return op.Where(op.Abs(wide) < 0.25, series, op.Exp(wide) - 1).cast(x.dtype)


@rule("Log1p", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-6)
def decompose_log1p(op: Site, x: Tensor) -> Tensor:
    """log(1 + x), and the series of 2 * atanh(x / (2 + x)) for |x| < 1/4, where that sum would lose digits."""
    wide = widened(x)
    ratio = wide / (wide + 2)
    series = wide / (wide * 0.5 + 1) * polynomial(ratio * ratio, [1 / n for n in (1, 3, 5, 7, 9)])
    return op.Where(op.Abs(wide) < 0.25, series, op.Log(wide + 1)).cast(x.dtype)


@rule("Mod", cures=floored_float_mod)
def floored_mod_by_fmod(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """Takes the remainder with `fmod=1`, and adds the divisor where their signs differ."""
    x, y = widened(a), widened(b)
    rest = op.Where(op.Equal(op.Abs(y), math.inf) & (op.Abs(x) < math.inf), x, op.Mod(x, y, fmod=1))
    floored = op.Where((rest < 0) ^ (y < 0), rest + y, rest)
    return op.Where(op.Equal(rest, 0), op.Sign(y) * 0, floored).cast(a.dtype)


@rule("Mod", cures=truncated_float_mod, grade=Grade.ROUNDING, tolerance=1e-4, finite_only=True)
def fmod_by_floor(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """fmod(a, b) = sign(a) * (|a| - floor(|a| / |b|) * |b|), less or plus |b| where the quotient was rounded.

    The error is that of rounding `a`, and none if `b` is a power of two.
    """
    size, step = op.Abs(a), op.Abs(b)
    rest = size - op.Floor(size / step) * step
    return op.Sign(a) * op.Where(rest < 0, rest + step, op.Where(rest < step, rest, rest - step))


@rule("Exp", "Softplus", cures=exp_underflows, finite_only=True)
def clamp_exponent(op: Site, x: Tensor) -> list[Tensor]:
    """exp(x) = exp(max(x, -87)), to within 2e-38, and likewise for Softplus."""
    return op.same(op.Max(x, LEAST_EXPONENT))


@rule("Erf", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-4)
def erf_by_tanh(op: Site, x: Tensor) -> Tensor:
    """erf(x) = tanh(x * p(x * x)) within 3e-6, for a polynomial p and with x cut to [-4, 4].

    An Erf inside a GELU stays, since the provider fuses that.
    """
    op.require(x.dtype.is_floating_point(), "it works on integers")
    x = op.Clip(x, min=-_ERF_REACH, max=_ERF_REACH)
    square = x * x
    total = square * _ERF[0] + _ERF[1]
    for coefficient in _ERF[2:]:
        total = total * square + coefficient
    return op.Tanh(x * total)


@rule("Erf", cures=missing_operator, grade=Grade.ROUNDING, tolerance=STEPS)
def quantized_erf_by_tanh(op: Site, x: Tensor) -> Tensor | None:
    """As `erf-by-tanh`, behind a DequantizeLinear. A value that is quantized again can then move by a step."""
    return erf_by_tanh(op, x) if x.made_by(*DEQUANTIZING) else None


@rule("IsInf", cures=missing_operator)
def is_inf_by_comparison(op: Site, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    """isinf(x) = (relu(|x|) == inf). On the HTP that is also true for NaN, and for all that is past 65,504.

    The Relu is for the HTP, where it brings what has overflowed to the one value that equals infinity.
    """
    if not detect_negative and not detect_positive:
        return x < x
    size = op.Abs(x) if detect_negative and detect_positive else x if detect_positive else -x
    return op.Equal(op.Relu(size), math.inf)


@rule("Equal", cures=infinity_test)
def compare_with_overflow(op: Site, x: Tensor, infinity: Tensor) -> Tensor:
    """(x == -inf) = (relu(-x) == inf), and likewise for +inf.

    Where the graph itself brings in the infinity, the test is relu(-x) > 60,000, assuming that no finite value is
    that large: on the HTP a score that is added to a mask of minus infinity can make it finite again.
    """
    size = op.Relu(x if infinity.constant.item() > 0 else -x)
    if bounds(x).size < math.inf:
        return op.Equal(size, np.abs(infinity.constant))
    return size > np.full(infinity.constant.shape, largest_finite(op, x.dtype))


@rule("Max", "Mean", "Min", "Sum", cures=single_operand)
def drop_single_operand(op: Site, x: Tensor) -> Tensor:
    """The maximum, mean, minimum or sum of one tensor is that tensor."""
    return x


@rule("Mean", cures=half_mean, grade=Grade.ROUNDING, tolerance=1e-2)
def mean_as_sum(op: Site, *xs: Tensor) -> Tensor:
    """mean(a, b, ...) = (a + b + ...) / n, computed in FP32."""
    return (functools.reduce(operator.add, (x.cast(ir.DataType.FLOAT) for x in xs)) / len(xs)).cast(xs[0].dtype)


@rule("Clip", cures=computed_bound, finite_only=True)
def clip_by_min_max(op: Site, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """clip(x, low, high) = min(max(x, low), high)."""
    x = x if low is None else op.Max(x, scalar(op, low))
    return x if high is None else op.Min(x, scalar(op, high))


@rule("Pow", cures=power_of_negative_zero, finite_only=True)
def power_without_sign(op: Site, x: Tensor, exponent: Tensor) -> Tensor:
    """x ** 2 = x * x, x ** 0.5 = sqrt(x), and x ** n = |x| ** n for any other even n."""
    n = exponent.constant.item()
    y = x * x if n == 2 else op.Sqrt(x) if n == 0.5 else op.Pow(op.Abs(x), exponent)
    return reshape(op, y, op.outputs[0].shape) if exponent.rank > x.rank else y


@rule("GreaterOrEqual", "LessOrEqual", cures=comparison_without_shape)
def split_comparison(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """a >= b is a > b or a == b."""
    return op.Or(op.Greater(a, b) if op.view.operator == "GreaterOrEqual" else op.Less(a, b), op.Equal(a, b))
