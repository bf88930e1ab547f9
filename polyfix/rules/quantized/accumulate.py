"""Exact INT32 sums of products of 8-bit codes, from MatMul and Conv on floats.

Each operand is moved to the INT8 range and comes out of a DequantizeLinear of scale 1, the pattern for which TensorRT
picks INT8 kernels. FP32 holds every integer up to 2**24, and TF32 every 8-bit operand, so a float kernel gives the
same sums; a longer sum is cut into parts that are added as INT32.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyfix.authoring import Grade, Need, Site, Tensor
from polyfix.facts import symbolic
from polyfix.rules.contrib.products import CONV_SETTINGS
from polyfix.rules.quantized import codes
from polyfix.rules.quantized.codes import INT8, INT32

MAX_PARTS = 64
_EXACT_IN_FLOAT = 2**24

FULL_FLOATS = Need(
    lambda target: not target.computes_in_fp16,
    "the target would take the sums in FP16; quantize the model to Q/DQ pairs",
)

Part = tuple[int, int] | None


def _signed(x: Tensor) -> np.ndarray | None:
    read = codes.reader(x)
    return None if read is None else read().astype(np.int16) - codes.middle(x.dtype)


def _parts(op: Site, w: Tensor, summed: Sequence[int], peak: int, is_centred: bool) -> list[Part]:
    """Ranges along the first summed axis over which no sum can pass 2**24. `peak` bounds one product."""
    length, *window = (symbolic.bounds(w.shape[axis])[1] for axis in summed)
    step = _EXACT_IN_FLOAT // (peak * math.prod(window))
    if length <= step:
        return [None]
    if op.grade is Grade.ASSUMPTION and not isinstance(w.shape[summed[0]], int):
        op.detail = f"assumes that it sums at most {step:,} terms; a longer sum can be rounded to 24 bits"
        return [None]
    if is_centred and (signed := _signed(w)) is not None:
        largest = int(np.abs(signed).sum(tuple(summed), np.int64).max(initial=0))
        if largest * (peak // 128) <= _EXACT_IN_FLOAT:
            return [None]
    limit = f"an exact sum of that many terms takes over {MAX_PARTS} parts; a profile can bound a dynamic length"
    op.require(length <= step * MAX_PARTS, limit)
    return [(start, min(start + step, length)) for start in range(0, length, step)]


def _cut(op: Site, x: Tensor, axis: int, part: Part) -> Tensor:
    return x if part is None else op.Slice(x, starts=[part[0]], ends=[part[1]], axes=[axis % x.rank])


def _operand(op: Site, x: Tensor, axis: int, part: Part) -> Tensor:
    """A part of x, less the middle of its type, out of a DequantizeLinear."""
    read, shift = codes.reader(x), codes.middle(x.dtype)
    if read is not None and part is not None:
        shape, taken = list(x.shape), np.arange(*part)
        shape[axis] = len(taken)
        signed = codes.weights(op, INT8, shape, lambda: read().take(taken, axis).astype(np.int16) - shift)
    elif read is not None:
        signed = codes.signed_weights(op, x)
    elif x.dtype == INT8 and part is None and x.made_by("QuantizeLinear"):
        signed = x
    else:
        signed = codes.narrow(op, _cut(op, codes.codes(op, x, shift), axis, part))
    return codes.widen(op, signed)


def _total(op: Site, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum of x less the middle of its type, with the axes kept."""
    if (signed := _signed(x)) is not None:
        return op.const(signed.sum(tuple(axes), np.int32, keepdims=True))
    whole = codes.codes(op, x, codes.middle(x.dtype)).cast(INT32)
    return op.ReduceSum(whole, axes=[axis % x.rank for axis in axes], keepdims=1)


def _offset(op: Site, x: Tensor, zero: Tensor | None) -> Tensor | None:
    return codes.zero_point(op, zero, codes.middle(x.dtype))


def per_row(op: Site, parameter: Tensor) -> Tensor:
    """A scale or zero point of a product's left operand."""
    return op.Reshape(parameter, [-1, 1]) if parameter.rank == 1 and parameter.fact.size != 1 else parameter


def matmul(op: Site, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """(a - p) @ (b - q) = a @ b - p * sum(b) - q * (sum(a) - K * p)."""
    op.require(a.dtype.is_integer() and b.dtype.is_integer(), "its operands are not integers")
    if a.rank == 1:
        product = matmul(op, op.Unsqueeze(a, axes=[0]), b, a_zero, b_zero)
        return op.Squeeze(product, axes=[max(b.rank - 2, 0)])
    if b.rank == 1:
        return op.Squeeze(matmul(op, a, op.Unsqueeze(b, axes=[1]), a_zero, b_zero), axes=[a.rank - 1])
    parts = _parts(op, b, [-2], 128 * 128, is_centred=True)
    products = ((_operand(op, a, -1, part) @ _operand(op, b, -2, part)).cast(INT32) for part in parts)
    total = functools.reduce(operator.add, products)
    p, q = _offset(op, a, a_zero), _offset(op, b, b_zero)
    if p is not None:
        p = per_row(op, p).cast(INT32)
        total = total - p * _total(op, b, [-2])
    if q is not None:
        rows = _total(op, a, [-1])
        total = total - q.cast(INT32) * (rows if p is None else rows - p * op.dims(b.shape[-2]).cast(INT32))
    return total


def per_channel(op: Site, parameter: Tensor, rank: int) -> Tensor:
    """A vector as the channels of a convolution's output."""
    return op.Reshape(parameter, [-1] + [1] * (rank - 2))


def conv(op: Site, x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None) -> Tensor:
    """conv(x - p, w) = conv(x padded with p, w) - p * sum(w), where the weights are symmetric."""
    settings = {name: op.view.attr(name) for name in CONV_SETTINGS}
    p, q, summed = _offset(op, x, x_zero), _offset(op, w, w_zero), range(1, w.rank)
    if q is not None or (p is not None and str(settings["auto_pad"]).startswith("SAME")):
        op.cost = "The product runs in floating point, not on an INT8 kernel."
        left = codes.centred(op, x, x_zero, lambda zero: zero)
        right = codes.centred(op, w, w_zero, lambda zero: per_channel(op, zero, w.rank + 1))
        parts = _parts(op, w, summed, 255 * 255, is_centred=False)
        return _convolve(op, [(_cut(op, left, 1, part), _cut(op, right, 1, part)) for part in parts], settings)
    parts = _parts(op, w, summed, 128 * 128, is_centred=True)
    if p is not None and any(settings["pads"] or ()):
        before, after = np.split(np.array(settings.pop("pads")), 2)
        shifted = codes.codes(op, x, codes.middle(x.dtype))
        x = codes.narrow(op, op.Pad(shifted, np.r_[0, 0, before, 0, 0, after], op.Reshape(p, np.zeros(0, np.int64))))
    total = _convolve(op, [(_operand(op, x, 1, part), _operand(op, w, 1, part)) for part in parts], settings)
    return total if p is None else total - p.cast(INT32) * per_channel(op, _total(op, w, summed), w.rank)


def _convolve(op: Site, pairs: Sequence[tuple[Tensor, Tensor]], settings: dict[str, Any]) -> Tensor:
    op.require(len(pairs) == 1 or settings["group"] == 1, "a group's sum can pass 2**24, where FP32 is not exact")
    return functools.reduce(operator.add, (op.Conv(*pair, **settings).cast(INT32) for pair in pairs))
