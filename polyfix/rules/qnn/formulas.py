"""Elementwise operators that the HTP lacks, or lacks for a type."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.rules.booleans.masks import bounds, largest_finite
from polyfix.rules.qnn.ranks import DEQUANTIZING
from polyfix.rules.quantized.codes import STEPS
from polyfix.rules.support.blocks import clamp
from polyfix.targets.qnn.operators import htp_infinity_test, htp_missing_operator, htp_single_operand
from polyfix.targets.qnn.types import can_be_negative, htp_bool_data, htp_cast, htp_integer_data, htp_integer_mod

# A minimax fit of atanh(erf(x)) / x by a polynomial in x * x, from the highest power down.
_ERF = (3.22442157e-05, -4.15139080e-04, -4.96821694e-04, 1.02932929e-01, 1.12835817)
_ERF_REACH = 4.0


@rule("Erf", cures=htp_missing_operator, grade=Grade.ROUNDING, tolerance=1e-4)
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


@rule("Erf", cures=htp_missing_operator, grade=Grade.ROUNDING, tolerance=STEPS, order=-1)
def quantized_erf_by_tanh(op: Site, x: Tensor) -> Tensor | None:
    """As `erf-by-tanh`, behind a DequantizeLinear. A value that is quantized again can then move by a step."""
    return erf_by_tanh(op, x) if x.made_by(*DEQUANTIZING) else None


@rule("IsInf", cures=htp_missing_operator)
def is_inf_by_comparison(op: Site, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    """isinf(x) = (relu(|x|) == inf). On the HTP that is also true for NaN, and for all that is past 65,504.

    The Relu is for the HTP, where it brings what has overflowed to the one value that equals infinity.
    """
    if not detect_negative and not detect_positive:
        return x < x
    size = op.Abs(x) if detect_negative and detect_positive else x if detect_positive else -x
    return op.Equal(op.Relu(size), math.inf)


@rule("Equal", cures=htp_infinity_test, order=1)
def compare_with_overflow(op: Site, x: Tensor, infinity: Tensor) -> Tensor:
    """(x == -inf) = (relu(-x) == inf), and likewise for +inf.

    Where the graph itself brings in the infinity, the test is relu(-x) > 60,000, assuming that no finite value is
    that large: on the HTP a score that is added to a mask of minus infinity can make it finite again.
    """
    size = op.Relu(x if infinity.constant.item() > 0 else -x)
    if bounds(x).size < math.inf:
        return op.Equal(size, np.abs(infinity.constant))
    return size > np.full(infinity.constant.shape, largest_finite(op, x.dtype))


@rule("Mod", cures=htp_integer_mod)
def mod_by_division(op: Site, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    """a - (a / b) * b in integers. Without `fmod`, b is added where the sign of that differs from b's.

    The sign is found by Min and Max, so no boolean arises.
    """
    rest = a - a / b * b
    if fmod or not (can_be_negative(op.view, 0) or can_be_negative(op.view, 1)):
        return rest
    return rest - op.Min(clamp(op, rest, -1, 1) * clamp(op, b, -1, 1), 0) * b


@rule("Neg", "Sign", cures=htp_integer_data)
def integer_sign_by_arithmetic(op: Site, x: Tensor) -> Tensor:
    """For integers, neg(x) = 0 - x and sign(x) = min(max(x, -1), 1)."""
    return 0 - x if op.view.operator == "Neg" else clamp(op, x, -1, 1)


@rule("Cast", cures=htp_cast, order=1)
def cast_by_detour(op: Site, x: Tensor, *, to: int) -> Tensor:
    """Casts an integer to BOOL as not (x == 0), and UINT8 to a float by way of INT32."""
    return ~op.Equal(x, 0) if to == ir.DataType.BOOL else x.cast(ir.DataType.INT32).cast(ir.DataType(to))


@rule("Equal", "Where", cures=htp_bool_data, order=2)
def booleans_by_logic(op: Site, *xs: Tensor) -> Tensor:
    """On booleans, a == b is not (a xor b), and where(c, a, b) is (c and a) or (not c and b)."""
    return ~(xs[0] ^ xs[1]) if len(xs) == 2 else (xs[0] & xs[1]) | (~xs[0] & xs[2])


@rule("Dropout", cures=htp_missing_operator)
def drop_dropout(op: Site, x: Tensor, *, training_mode: bool = False) -> list[Tensor]:
    """Outside training, Dropout gives its input, and a mask that is all true."""
    op.require(not training_mode, "it is in training mode")
    if not op.view.uses_output(1):
        return [x]
    return [x, op.Expand(op.const(1, op.outputs[1].dtype), op.Shape(x))]


@rule("Max", "Mean", "Min", "Sum", cures=htp_single_operand)
def drop_single_operand(op: Site, x: Tensor) -> Tensor:
    """The maximum, mean, minimum or sum of one tensor is that tensor."""
    return x
