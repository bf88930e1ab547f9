"""Exact INT32 sums of products of 8-bit codes, from MatMul and Conv on floats.

Each operand is moved to the INT8 range and comes out of a DequantizeLinear of scale 1, the pattern for which TensorRT
picks INT8 kernels. FP32 holds every integer up to 2**24, and TF32 every 8-bit operand, so a float kernel gives the
same sums; a longer sum is cut into parts that are added as INT32.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from polyfix.authoring import Grade, Need, Site, Tensor
from polyfix.facts import Dim, symbolic
from polyfix.rules.contrib.products import CONV_SETTINGS
from polyfix.rules.quantized import codes
from polyfix.rules.quantized.codes import INT8, INT32
from polyfix.rules.support.windows import kernel_of, windows

MAX_PARTS = 64
_EXACT_IN_FLOAT = 2**24

FULL_FLOATS = Need(
    lambda target: not target.computes_in_fp16,
    "the target would take the sums in FP16; quantize the model to Q/DQ pairs",
)

Part = tuple[int, int] | None


def _weights(x: Tensor) -> np.ndarray | None:
    read = codes.reader(x)
    return None if read is None else read().astype(np.int16) - codes.middle(x.dtype)


def _parts(op: Site, w: Tensor, summed: Sequence[int]) -> list[Part]:
    """Ranges along the first summed axis over which no sum can pass 2**24."""
    length, *window = (symbolic.bounds(w.shape[axis])[1] for axis in summed)
    step = _EXACT_IN_FLOAT // (128 * 128 * math.prod(window))
    if length <= step:
        return [None]
    if op.grade is Grade.ASSUMPTION and not isinstance(w.shape[summed[0]], int):
        op.detail = f"assumes that it sums at most {step:,} terms; a longer sum can be rounded to 24 bits"
        return [None]
    if (known := _weights(w)) is not None:  # real weights are far below their bound, and need fewer parts
        sizes = np.moveaxis(np.abs(known).sum(tuple(summed[1:]), np.int32, keepdims=True), summed[0], 0)
        for count in range(1, min(MAX_PARTS, length) + 1):
            starts = range(0, length, -(-length // count))
            if max(sizes[at : at + starts.step].sum(0).max(initial=0) for at in starts) <= _EXACT_IN_FLOAT // 128:
                step = starts.step
                break
    limit = f"an exact sum of that many terms takes over {MAX_PARTS} parts; a profile can bound a dynamic length"
    op.require(length <= step * MAX_PARTS, limit)
    return [None] if length <= step else [(at, min(at + step, length)) for at in range(0, length, step)]


def _cut(op: Site, x: Tensor, axis: int, part: Part) -> Tensor:
    return x if part is None else op.Slice(x, starts=[part[0]], ends=[part[1]], axes=[axis % x.rank])


def signed(op: Site, x: Tensor, axis: int = 0, part: Part = None) -> Tensor:
    """x, or a part of it along an axis, less the middle of its type, as INT8."""
    read, shift = codes.reader(x), codes.middle(x.dtype)
    if read is not None and part is not None:
        shape, taken = list(x.shape), np.arange(*part)
        shape[axis] = len(taken)
        return codes.weights(op, INT8, shape, lambda: read().take(taken, axis).astype(np.int16) - shift)
    if read is not None:
        return codes.signed_weights(op, x)
    if x.dtype == INT8 and part is None and x.made_by("QuantizeLinear"):
        return x
    return codes.narrow(op, _cut(op, codes.codes(op, x, shift), axis, part))


def _operand(op: Site, x: Tensor, axis: int, part: Part) -> Tensor:
    return codes.widen(op, signed(op, x, axis, part))


def _total(op: Site, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sum of x less the middle of its type, with the axes kept."""
    if (known := _weights(x)) is not None:
        return op.const(known.sum(tuple(axes), np.int32, keepdims=True))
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
    parts = _parts(op, b, [-2])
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


def padding(op: Site, w: Tensor) -> list[Dim] | None:
    """What the node's convolution pads with zeros, as Pad takes it. None if nothing."""
    sides = windows(op, op.tensor(op.node.inputs[0]).shape[2:], kernel_of(w))
    pads = [0, 0, *(side.before for side in sides), 0, 0, *(side.after for side in sides)]
    return None if all(isinstance(size, int) and not size for size in pads) else pads


def window_sums(op: Site, w: Tensor, convolve: Callable[[Tensor], Tensor]) -> Tensor:
    """The sum of the inputs under each place of the weights w, by an INT8 convolution with ones.

    The result broadcasts against that of w.
    """
    groups, filters = op.view.attr("group", 1), w.static(0)
    shape = [groups, *(w.static(axis) for axis in range(1, w.rank))]
    sums = convolve(codes.widen(op, op.const(np.ones(shape, np.int8))))
    return sums if groups in (1, filters) else op.Gather(sums, np.arange(filters) // (filters // groups), axis=1)


def conv(op: Site, x: Tensor, w: Tensor, x_zero: Tensor | None, w_zero: Tensor | None) -> Tensor:
    """conv(x - p, w - q) = conv(x, w) - p * sum(w) - q * (conv(x, ones) - K * p), where x is padded with p."""
    settings = {name: op.view.attr(name) for name in CONV_SETTINGS}
    p, q, summed = _offset(op, x, x_zero), _offset(op, w, w_zero), range(1, w.rank)
    parts = _parts(op, w, summed)
    op.require(len(parts) == 1 or settings["group"] == 1, "a group's sum can pass 2**24, where FP32 is not exact")
    if p is not None and (pads := padding(op, w)) is not None:
        shifted = codes.codes(op, x, codes.middle(x.dtype))
        x = codes.narrow(op, op.Pad(shifted, pads, op.Reshape(p, np.zeros(0, np.int64))))
        settings |= {"pads": None, "auto_pad": None}
    products = (op.Conv(_operand(op, x, 1, part), _operand(op, w, 1, part), **settings) for part in parts)
    total = functools.reduce(operator.add, (product.cast(INT32) for product in products))
    if p is not None:
        total = total - (p := p.cast(INT32)) * per_channel(op, _total(op, w, summed), w.rank)
    if q is not None:
        terms = math.prod(map(w.static, summed))
        op.require(128 * terms <= _EXACT_IN_FLOAT, "a window's sum can pass 2**24, where FP32 is not exact")
        sums = window_sums(op, w, lambda ones: op.Conv(_operand(op, x, 1, None), ones, **settings)).cast(INT32)
        total = total - per_channel(op, q.cast(INT32), w.rank) * (sums if p is None else sums - p * terms)
    return total
