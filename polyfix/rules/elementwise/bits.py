"""Shifts, bitwise operators and BitCast as arithmetic."""

from __future__ import annotations

import functools
import math
import operator

import ml_dtypes
import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import bool_data
from polyfix.rules.support.blocks import FLOAT, INT64, floor_divide

_FUNCTIONS = {"BitwiseAnd": operator.and_, "BitwiseOr": operator.or_, "BitwiseXor": operator.xor}
_DIGIT_BITS = 4
_FLOATS = (FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def _carrier(dtype: ir.DataType) -> ir.DataType:
    """The signed type to compute in. It holds each value, except that UINT64 is carried as its bits."""
    return INT64 if dtype.bitwidth == 64 or dtype == ir.DataType.UINT32 else ir.DataType.INT32


def _has_sign_bit(dtype: ir.DataType) -> bool:
    return dtype.is_signed() or dtype.bitwidth == 64


def _powers(dtype: ir.DataType, exponents: list[int]) -> np.ndarray:
    """Powers of two, which wrap around as the carrier does."""
    return np.array([2**exponent % 2**64 for exponent in exponents], np.uint64).astype(_carrier(dtype).numpy())


@rule("BitwiseNot", cures=missing_operator)
def bitwise_not_by_subtraction(op: Site, x: Tensor) -> Tensor:
    """~x = ones - x, where `ones` has every bit set."""
    ones = -1 if _has_sign_bit(x.dtype) else 2**x.dtype.bitwidth - 1
    return (ones - x.cast(_carrier(x.dtype))).cast(x.dtype)


@rule("BitwiseAnd", cures=missing_operator)
def low_bits_by_mod(op: Site, a: Tensor, b: Tensor) -> Tensor | None:
    """x & (2**k - 1) = x mod 2**k, for a constant mask."""
    carrier = _carrier(a.dtype)
    for x, mask in ((a, b), (b, a)):
        if mask.fact.is_followed and mask.fact.value is not None:
            items = mask.constant.ravel().tolist()
            if all(0 <= item < 2 ** (carrier.bitwidth - 2) and not item & (item + 1) for item in items):
                return op.Mod(x.cast(carrier), op.const(mask.constant.astype(np.int64) + 1, carrier)).cast(a.dtype)
    return None


@rule(*_FUNCTIONS, cures=missing_operator)
def bitwise_by_table(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """Looks up each pair of hexadecimal digits in a table of 256 results, and adds the digits up.

    Holds for the whole range of each integer type. The digits take one element for every four bits.
    """
    dtype, base, rank = a.dtype, 2**_DIGIT_BITS, max(a.rank, b.rank)
    word = min(dtype.bitwidth, 16)  # keeps the constants within the INT32 of TensorRT 8.6

    def digits(x: Tensor) -> Tensor:
        words = [op.Unsqueeze(x.cast(_carrier(dtype)), axes=[x.rank])]
        while len(words) * word < dtype.bitwidth:
            words.append(floor_divide(op, words[-1], 2**word))
        weights = _powers(dtype, list(range(0, word, _DIGIT_BITS)))
        return op.Concat(*(op.Mod(each, 2**word) / weights for each in words), axis=x.rank)

    table = _FUNCTIONS[op.view.operator](*np.divmod(np.arange(base * base), base))
    found = op.Gather(op.const(table, _carrier(dtype)), op.Mod(digits(a), base) * base + op.Mod(digits(b), base))
    *parts, top = (op.Gather(found, op.const(index), axis=rank) for index in range(dtype.bitwidth // _DIGIT_BITS))
    if _has_sign_bit(dtype):
        top = op.Where(top < base // 2, top, top - base)
    return functools.reduce(lambda total, part: total * base + part, reversed(parts), top).cast(dtype)


@rule("BitShift", cures=missing_operator)
def shift_by_arithmetic(op: Site, x: Tensor, by: Tensor, *, direction: str) -> Tensor:
    """x << k = x * 2**k with wrap-around, and x >> k = floor(x / 2**k).

    A shift that is negative, or of the type's width or more, leaves only the sign.
    """
    dtype, carrier, width = x.dtype, _carrier(x.dtype), x.dtype.bitwidth
    x, by = x.cast(carrier), by.cast(carrier)
    by = op.Where((by < 0) | (by > width), width, by)
    if direction == "LEFT":
        y = x * op.Gather(op.const(_powers(dtype, [*range(width), 64])), by)
        if width < carrier.bitwidth:
            half = 2 ** (width - 1) * dtype.is_signed()
            y = op.Mod(y + half, 2**width) - half
        return y.cast(dtype)
    widest = carrier.bitwidth - 2  # the next power does not fit
    y = floor_divide(op, x, op.Gather(op.const(_powers(dtype, [min(k, widest) for k in range(width + 1)])), by))
    if width > widest:
        y = op.Where(by > widest, -(x < 0).cast(carrier), y)
    if dtype == ir.DataType.UINT64:  # zeros come in, and not the sign
        y += (x < 0).cast(carrier) * op.Gather(op.const(_powers(dtype, list(range(64, -1, -1)))), by)
    return y.cast(dtype)


@rule("BitCast", cures=missing_operator)
def bit_cast_by_arithmetic(op: Site, x: Tensor, *, to: int) -> Tensor:
    """Casts between integers of one width, and computes a float from its sign, exponent and fraction, or the reverse.

    For floats of 16 and 32 bits. It assumes that a NaN's sign and payload do not matter, and that the
    target keeps subnormal numbers.
    """
    source, target = x.dtype, ir.DataType(to)
    if source == target or ((source.is_integer() or source == ir.DataType.BOOL) and target.is_integer()):
        return x.cast(target)
    is_known = all(each in _FLOATS or each.is_integer() for each in (source, target))
    op.require(is_known, f"no arithmetic keeps every bit from {source.name} to {target.name}")
    op.grade, op.detail = Grade.ASSUMPTION, "A NaN loses its sign and payload."
    bits = _to_bits(op, x) if source in _FLOATS else x.cast(ir.DataType.INT32)
    return _from_bits(op, bits, target) if target in _FLOATS else bits.cast(target)


def _layout(dtype: ir.DataType) -> tuple[int, np.ndarray]:
    """The number of fraction bits, and the power of two that each exponent field stands for."""
    info = ml_dtypes.finfo(dtype.numpy())
    fields = np.arange(2**info.nexp - 1)
    return info.nmant, np.append(2.0 ** (np.maximum(fields, 1) - 1 + info.minexp), math.inf)


def _to_bits(op: Site, x: Tensor) -> Tensor:
    """As a signed number in INT32. A binary search finds the exponent."""
    digits, powers = _layout(x.dtype)
    wide, field, top = x.cast(FLOAT), op.const(0, ir.DataType.INT32), len(powers) - 1
    size = op.Abs(wide)
    for step in (2**bit for bit in reversed(range(top.bit_length()))):
        field = op.Where(size >= op.Gather(op.const(powers, FLOAT), field + step), field + step, field)
    # The reciprocal of the largest power would be subnormal, so the table holds twice that.
    scaled = op.Where(field < top, size, 0) * op.Gather(op.const(2 / powers, FLOAT), field) * 2 ** (digits - 1)
    bits = op.Where(field < top, op.Max(field - 1, 0), top) * 2**digits + op.Where(op.IsNaN(wide), 0, scaled).cast(
        field.dtype
    )
    bits = op.Where((wide < 0) | (1 / wide < 0), bits + -(2 ** (x.dtype.bitwidth - 1)), bits)
    return op.Where(op.IsNaN(wide), (2 * top + 1) * 2 ** (digits - 1), bits)


def _from_bits(op: Site, bits: Tensor, dtype: ir.DataType) -> Tensor:
    digits, powers = _layout(dtype)
    fraction, upper = op.Mod(bits, 2**digits), floor_divide(op, bits, 2**digits)
    field = op.Mod(upper, len(powers))
    significand = op.Where(field > 0, fraction + 2**digits, fraction).cast(FLOAT) * 2.0**-digits
    size = significand * op.Gather(op.const(powers, FLOAT), field)
    size = op.Where(op.Equal(field, len(powers) - 1) & (fraction > 0), math.nan, size)
    return (size * op.Where(op.Mod(upper, 2 * len(powers)) < len(powers), op.const(1.0), -1)).cast(dtype)


@rule("Equal", "Where", cures=bool_data)
def booleans_by_logic(op: Site, *xs: Tensor) -> Tensor:
    """On booleans, a == b is not (a xor b), and where(c, a, b) is (c and a) or (not c and b)."""
    return ~(xs[0] ^ xs[1]) if len(xs) == 2 else (xs[0] & xs[1]) | (~xs[0] & xs[2])
