"""Reductions, running sums and running products."""

from __future__ import annotations

import operator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.operators import missing_operator
from polyfix.forms.reductions import (
    cumsum_mode,
    cumsum_settings,
    cumsum_twins,
    float_log_sum_exp,
    log_softmax_of_wide_gap,
    long_half_sum,
    norm_with_axes_input,
    reduce_of_no_axis,
    reduce_of_scalar,
    second_cumsum,
)
from polyfix.forms.types import bool_data, integer_data
from polyfix.ir.traits import REDUCTIONS
from polyfix.rules.support.blocks import FLOAT, clamp, cut, flip, flip_static, full, move_axis, positions, scan, widened


def _summands(op: Site, x: Tensor) -> Tensor:
    return op.Abs(x) if op.view.operator == "ReduceL1" else x * x


@rule(*REDUCTIONS, cures=[reduce_of_no_axis, reduce_of_scalar])
def drop_noop_reduction(op: Site, x: Tensor) -> Tensor:
    """A reduction over no axis is its elementwise part: x, |x|, x * x or log(x)."""
    match op.view.operator:
        case "ReduceL1" | "ReduceSumSquare":
            return _summands(op, x)
        case "ReduceL2":
            return op.Abs(x)
        case "ReduceLogSum":
            return op.Log(x)
    return x


@rule("ReduceL1", "ReduceL2", "ReduceSumSquare", cures=[norm_with_axes_input, missing_operator])
def reduce_through_sum(op: Site, x: Tensor, *, axes: list[int], keepdims: int) -> Tensor | None:
    """Writes a norm with ReduceSum, which every target has, and whose `axes` input every parser reads."""
    if op.view.operator == "ReduceL2" and x.dtype.is_integer():
        return None
    total = op.ReduceSum(_summands(op, x), axes=axes or None, keepdims=keepdims)
    return op.Sqrt(total) if op.view.operator == "ReduceL2" else total


@rule("ReduceL2", "ReduceMean", cures=integer_data, grade=Grade.ASSUMPTION)
def reduce_integers_through_sum(op: Site, x: Tensor, *, axes: list[int] | None, keepdims: int) -> Tensor:
    """The mean or the length of integers from their sum, rounded toward zero as in ONNX Runtime."""
    op.require(axes or not op.view.attr("noop_with_empty_axes"), "it reduces no axis")
    op.detail = "Assumes that the sum fits its type."
    if op.view.operator == "ReduceL2":
        return _integer_root(op, op.ReduceSum(x * x, axes=axes or None, keepdims=keepdims))
    count = symbolic.product(x.shape[axis] for axis in axes or range(x.rank))
    return op.ReduceSum(x, axes=axes or None, keepdims=keepdims) / symbolic.maximum(count, 1)


def _integer_root(op: Site, square: Tensor) -> Tensor:
    """Newton's steps from the root in floats. In FP16 that guess can be 256 for 46,340, so it takes more of them."""
    root = op.Max(op.Sqrt(op.Max(square, 0).cast(FLOAT)).cast(square.dtype), 1)
    for _ in range(12 if op.target.computes_in_fp16 else 2):
        root = op.Max((root + square / root) / 2, 1)
    return root + clamp(op, square / root - root, -1, 0)


@rule("ReduceLogSumExp", cures=[float_log_sum_exp, long_half_sum], grade=Grade.ROUNDING, tolerance=1e-6)
def shift_log_sum_exp(op: Site, x: Tensor, *, axes: list[int] | None, keepdims: int) -> Tensor:
    """logsumexp(x) = log(sum(exp(x - m))) + m, where m is the maximum if that is finite, and else 0.

    16-bit floats are summed in FP32.
    """
    if not axes and op.view.attr("noop_with_empty_axes"):
        return x
    wide = widened(x)
    peak = op.ReduceMax(wide, axes=axes or None, keepdims=1)
    peak = op.Where(op.Abs(peak) < np.inf, peak, 0)
    total = op.ReduceSum(op.Exp(wide - peak), axes=axes or None, keepdims=keepdims)
    return (op.Log(total) + (peak if keepdims else op.Reshape(peak, op.Shape(total)))).cast(x.dtype)


@rule("LogSoftmax", cures=log_softmax_of_wide_gap, grade=Grade.ROUNDING, tolerance=1e-6)
def log_softmax_by_shift(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """log_softmax(x) = d - log(sum(exp(d))), where d = x - max(x). 16-bit floats are summed in FP32."""
    axes = [axis] if op.view.since >= 13 else list(range(axis, 0 if axis < 0 else x.rank))
    wide = widened(x)
    below = wide - op.ReduceMax(wide, axes=axes)
    return (below - op.Log(op.ReduceSum(op.Exp(below), axes=axes))).cast(x.dtype)


@rule("ReduceMax", "ReduceMin", cures=bool_data)
def reduce_bool_as_integer(op: Site, x: Tensor, axes: Tensor | None) -> Tensor:
    """any(x) = max(int(x)) > 0 and all(x) = min(int(x)) > 0, also for the empty set."""
    return op.same(x.cast(ir.DataType.INT32), axes)[0] > 0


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


@rule("CumSum", cures=second_cumsum)
def cumsum_of_transposed(op: Site, x: Tensor) -> Tensor | None:
    """Moves the axis to where the other CumSum has its own, so that the two differ in their input alone."""
    (is_special, axis), (_, usual) = cumsum_settings(op.view), min(map(cumsum_settings, cumsum_twins(op.view)))
    return None if is_special else move_axis(op, op.CumSum(move_axis(op, x, axis, usual), op.const(usual)), usual, axis)


@rule("CumSum", cures=[cumsum_mode, second_cumsum])
def plain_cumsum(op: Site, x: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    """Reverses the axis before and after for `reverse`, and shifts a zero in for `exclusive`."""
    axis = normal_axis((op.view.ints("axis") or [0])[0], x.rank)
    turn = flip_static if isinstance(x.shape[axis], int) else flip
    y = turn(op, x, axis) if reverse else x
    if exclusive:
        zeros = full(op, [*x.shape[:axis], 1, *x.shape[axis + 1 :]], 0, x.dtype)
        y = cut(op, op.Concat(zeros, y, axis=axis), 0, x.shape[axis], axis)
    y = op.CumSum(y, axis)
    return turn(op, y, axis) if reverse else y
