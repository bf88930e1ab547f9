"""Integer arithmetic that a target lacks, or does in too few bits."""

from __future__ import annotations

import functools
import itertools
import operator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts.ranges import range_of
from polyfix.forms.elementwise import division_by_power_of_two, integer_outer_product
from polyfix.forms.hashes import FITS, formula, hash_overflows
from polyfix.forms.indexing import can_be_negative
from polyfix.forms.types import INT32_MAX, integer_data, integer_exponent, integer_mod
from polyfix.rules.support.blocks import clamp

NO_OVERFLOW = "Assumes that the result fits its type."  # ONNX Runtime saturates in some operators and wraps in others
T = ir.DataType


@rule("Mod", cures=hash_overflows)
def modular_product_in_parts(op: Site, x: Tensor, modulus: Tensor) -> Tensor:
    """(a * b + c) % n = ((a % n) * (b % n) % n + c % n) % n, so that no step passes 32 bits.

    Where even the product of two remainders would, b is taken digit by digit, as in long multiplication.
    `n` is a constant of at most 2^30. The operands themselves must fit in 32 bits, which the checks look into.
    """
    n = int(modulus.constant.item())
    base = INT32_MAX // n + 1  # a remainder times a digit below this fits

    def reduced(part: Tensor) -> Tensor:
        result = op.Mod(part, modulus)
        op.nodes[-1].meta[FITS] = True
        return result

    def product(a: Tensor, b: Tensor) -> Tensor:
        a, b = (b, a) if a.fact.is_constant else (a, b)
        most = int(b.constant.max(initial=0)) if b.fact.is_constant else n - 1
        if most < base:
            return reduced(a * b)
        radix, places = max(base - 1, 2), [1]
        while places[-1] * radix <= most:
            places.append(places[-1] * radix)
        total = reduced(a * (b / places.pop()))
        for place in reversed(places):
            total = reduced(reduced(total * radix) + reduced(a * op.Mod(b / place, radix)))
        return total

    def remainder(part: Tensor) -> Tensor:
        if part.fact.value is not None:
            return op.const(part.constant % n, part.dtype)
        if (node := formula(part.value, op.facts)) is None:
            return reduced(part)
        a, b = (remainder(op.tensor(value)) for value in node.inputs)
        return product(a, b) if node.op_type == "Mul" else reduced(op.emit(node.op_type, a, b))

    return remainder(x)


@rule("Mod", cures=integer_mod)
def mod_by_division(op: Site, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    """a - (a / b) * b in integers. Without `fmod`, b is added where the sign of that differs from b's.

    The sign is found by Min and Max, so no boolean arises.
    The last Max and Min keep the result's range provable.
    """
    step = op.const(-np.abs(b.constant)) if b.fact.is_constant else b  # see `divide-by-negative`
    rest = a - a / step * step
    if not fmod and (can_be_negative(op.view, 0) or can_be_negative(op.view, 1)):
        rest -= op.Min(clamp(op, rest, -1, 1) * clamp(op, b, -1, 1), 0) * b
    values = range_of(op.node.outputs[0], op.facts)
    return clamp(op, rest, 0, int(values.hi)) if values.lo >= 0 and values.hi < INT32_MAX else rest


@rule("Div", cures=division_by_power_of_two)
def divide_by_negative(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """a / b = 0 - a / -b, which the compiler cannot turn into a shift."""
    return 0 - a / -b.constant


@rule("Mul", cures=integer_outer_product)
def expand_factors(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """Expands both factors to the shape of their product."""
    shape = list(op.outputs[0].shape)
    return op.Expand(a, shape) * op.Expand(b, shape)


@rule("Neg", "Sign", cures=integer_data)
def integer_sign_by_arithmetic(op: Site, x: Tensor) -> Tensor:
    """For integers, neg(x) = 0 - x and sign(x) = min(max(x, -1), 1)."""
    return 0 - x if op.view.operator == "Neg" else clamp(op, x, -1, 1)


@rule("Relu", "PRelu", cures=integer_data)
def rectify_integers(op: Site, x: Tensor, slope: Tensor | None) -> Tensor:
    """relu(x) = max(x, 0), and prelu(x, slope) = where(x < 0, x * slope, x)."""
    return op.Max(x, 0) if slope is None else op.Where(x < 0, x * slope, x)


@rule("Pow", cures=integer_exponent)
def cast_exponent(op: Site, x: Tensor, exponent: Tensor) -> Tensor:
    """Pow with its integer exponent cast to a float. 16-bit floats are raised in FLOAT, which holds the exponent."""
    wide = T.DOUBLE if x.dtype == T.DOUBLE else T.FLOAT
    return op.Pow(x.cast(wide), exponent.cast(wide)).cast(x.dtype)


@rule("Pow", cures=integer_data, grade=Grade.ASSUMPTION)
def square_and_multiply(op: Site, x: Tensor, exponent: Tensor) -> Tensor:
    """An integer power by repeated squaring. The exponent must be an integer, or a constant that is whole.

    A negative exponent gives 0, except for the bases 1 and -1. Only those two and 0 do not overflow beyond 63.
    """
    known = exponent.fact.value
    op.detail = NO_OVERFLOW
    if known is not None and known.size == 1 and exponent.rank <= x.rank and (n := known.item()) in range(1, 64):
        squares = _squares(x, int(n).bit_length())
        return functools.reduce(operator.mul, [square for bit, square in enumerate(squares) if int(n) >> bit & 1])
    is_whole = exponent.dtype.is_integer() or (known is not None and (known == known.astype(np.int32)).all())
    op.require(is_whole, "ONNX leaves the rounding of a fractional power open")
    n = exponent.cast(T.INT64)
    size = op.Where(n > 63, 62 + op.Mod(n, 2), op.Where(n < 0, op.Mod(n, 2), n))
    bits = (op.Equal(op.Mod(size / 2**bit, 2), 1) for bit in range(6))
    y = functools.reduce(operator.mul, map(op.Where, bits, _squares(x, 6), [1] * 6))
    return op.Where((n < 0) & ~op.Equal(op.Abs(x), 1), 0, y)


def _squares(x: Tensor, count: int) -> list[Tensor]:
    return list(itertools.accumulate(range(count - 1), lambda square, _: square * square, initial=x))
