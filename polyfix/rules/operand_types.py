"""Operators that refuse integers or booleans, although the target has those types."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.view import normal_axis
from polyfix.targets.tensorrt.types import (
    bool_data,
    integer_base,
    integer_data,
    integer_exponent,
    integers_ranked_as_floats,
)

T = ir.DataType
MAX_PRODUCTS = 2**24
MAX_RANKED = 1024
_DIGIT_BITS = 22
_NO_OVERFLOW = "Assumes that the result fits its type."  # ONNX Runtime saturates in some operators and wraps in others


@rule("ReduceMax", "ReduceMin", cures=bool_data)
def reduce_bool_as_integer(op: Site, x: Tensor, axes: Tensor | None) -> Tensor:
    """any(x) = max(int(x)) > 0 and all(x) = min(int(x)) > 0, also for the empty set."""
    return op.same(x.cast(T.INT32), axes)[0] > 0


@rule("DepthToSpace", "GridSample", "Resize", "SpaceToDepth", "Upsample", cures=[bool_data, integer_data])
def move_as_float(op: Site, x: Tensor, *settings: Tensor) -> Tensor:
    """Runs an operator that only picks elements on FLOAT. Integers go through it in exact digits of 22 bits."""
    op.require(op.view.attr("mode", "DCR") in ("nearest", "DCR", "CRD"), "ONNX leaves the rounding open")
    op.require(not op.view.attr("extrapolation_value"), "it fills in a value of its own")
    op.require(x.dtype == T.BOOL or not op.target.within("qnn"), "the HTP would hold the digits in FP16")

    def moved(part: Tensor, bits: int) -> Tensor:
        if bits <= _DIGIT_BITS:
            return op.same(part.cast(T.FLOAT), *settings)[0].cast(x.dtype)
        high = part / 2**_DIGIT_BITS
        return moved(high, bits - _DIGIT_BITS) * 2**_DIGIT_BITS + moved(part - high * 2**_DIGIT_BITS, _DIGIT_BITS)

    return moved(x, 32 if x.dtype == T.INT64 and op.target.within("trt<9") else x.dtype.bitwidth)


@rule("Relu", "PRelu", cures=integer_data)
def rectify_integers(op: Site, x: Tensor, slope: Tensor | None) -> Tensor:
    """relu(x) = max(x, 0), and prelu(x, slope) = where(x < 0, x * slope, x)."""
    return op.Max(x, 0) if slope is None else op.Where(x < 0, x * slope, x)


@rule("Gemm", "MatMul", cures=integer_data, grade=Grade.ASSUMPTION)
def multiply_integer_matrices(op: Site, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    """An integer matrix product as Mul and ReduceSum, which is exact where FLOAT would round.

    All the products may be held at once, so the static dimensions may give at most 16,777,216 of them.
    """
    op.require(op.view.attr("alpha", 1) == op.view.attr("beta", 1) == 1, "ONNX leaves the rounding of its factors open")
    op.require(op.view.operator == "MatMul" or a.rank == b.rank == 2, "its inputs are not matrices")
    a, b = (op.Transpose(x) if op.view.attr(name) else x for x, name in ((a, "transA"), (b, "transB")))
    count = math.prod(dim for dim in (*op.outputs[0].shape, a.shape[-1]) if isinstance(dim, int))
    op.require(count <= MAX_PRODUCTS, f"it would hold {count:,} products, and the budget is {MAX_PRODUCTS:,}")
    op.detail = _NO_OVERFLOW
    if b.rank == 1:
        y = op.ReduceSum(a * b, axes=[-1], keepdims=0)
    else:
        y = op.ReduceSum(
            op.Unsqueeze(a, axes=[-1]) * (b if a.rank == 1 else op.Unsqueeze(b, axes=[-3])), axes=[-2], keepdims=0
        )
    return y if c is None else y + c


@rule("Pow", cures=integer_exponent)
def cast_exponent(op: Site, x: Tensor, exponent: Tensor) -> Tensor:
    """Pow with its integer exponent cast to a float. 16-bit floats are raised in FLOAT, which holds the exponent."""
    wide = T.DOUBLE if x.dtype == T.DOUBLE else T.FLOAT
    return op.Pow(x.cast(wide), exponent.cast(wide)).cast(x.dtype)


@rule("Pow", cures=integer_base, grade=Grade.ASSUMPTION)
def square_and_multiply(op: Site, x: Tensor, exponent: Tensor) -> Tensor:
    """An integer power by repeated squaring. The exponent must be an integer, or a constant that is whole.

    A negative exponent gives 0, except for the bases 1 and -1. Only those two and 0 do not overflow beyond 63.
    """
    known = exponent.fact.value
    op.detail = _NO_OVERFLOW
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


@rule("ArgMax", "ArgMin", cures=integers_ranked_as_floats)
def locate_integer_extreme(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """argmax(x) = argmax(float(x == max(x))), which no rounding can change."""
    extreme = op.emit(op.view.operator.replace("Arg", "Reduce"), x, axes=[axis])
    marks = op.Equal(x, extreme).cast(T.FLOAT)
    return op.same(marks if op.view.operator == "ArgMax" else -marks)[0]


@rule("TopK", cures=integers_ranked_as_floats)
def rank_integers_by_digits(op: Site, x: Tensor, *, axis: int, largest: int = 1) -> list[Tensor]:
    """An exact TopK of 32-bit integers from three TopKs of FLOAT.

    The first finds the k-th best of x / 256, which FLOAT holds. The second takes all that beat it, and
    of those that equal it the best by their low 8 bits. The third sorts these by how many of them each
    beats. That takes k * k comparisons, so k must be known to be at most 1,024.
    """
    axis = normal_axis(axis, x.rank)
    (k,) = op.view.formulas("K") or [op.view.attr("k")]
    op.require(symbolic.bounds(k)[1] <= MAX_RANKED, f"k may be over {MAX_RANKED:,}")
    top = functools.partial(op.TopK, K=[k], axis=axis, outputs=2)
    high = x / 256
    high, low = (part.cast(T.FLOAT) if largest else -part.cast(T.FLOAT) for part in (high, x - high * 256))
    last = op.ReduceMin(top(high)[0], axes=[axis])
    _, chosen = top(op.Where(high > last, 256, op.Where(high < last, -256, low)))
    values = op.GatherElements(x, chosen, axis=axis)
    each, other = op.Unsqueeze(values, axes=[axis + 1]), op.Unsqueeze(values, axes=[axis])
    wins = (each > other if largest else each < other).cast(T.FLOAT)
    _, order = top(op.ReduceSum(wins, axes=[axis + 1], keepdims=0))
    return [op.GatherElements(values, order, axis=axis), op.GatherElements(chosen, order, axis=axis)]
