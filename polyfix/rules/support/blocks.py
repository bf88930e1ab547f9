"""Small graphs that rules of several families are made of. Sizes are `Dim`s, so all of them work on dynamic shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Tensor
from polyfix.facts import Dim, Fact, symbolic

INT32, INT64, FLOAT = ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT
_ROW = 1024


def within_budget(op: Builder, size: Dim, budget: int, what: str) -> int:
    """The most that `size` can be. Declines unless that is provably within the budget."""
    least, most = symbolic.bounds(size)
    if least <= budget and most >= symbolic.MAX_INPUT_DIM:
        lacks_profile = any(op.facts[x].largest_size >= symbolic.MAX_INPUT_DIM for x in op.work.model.graph.inputs)
        way = "--trt-max-shapes gives a bound" if lacks_profile else "clamp that size in the model"
        op.decline(f"nothing bounds its {what}, and the budget is {budget:,} ({way})")
    op.require(most <= budget, f"{most:,} {what} are past its budget of {budget:,}")
    return most


def reshape(op: Builder, x: Tensor, dims: Sequence[Dim]) -> Tensor:
    """To exactly these dimensions, also where one of them is 0."""
    if x.fact.shape == tuple(dims):
        return x
    may_be_empty = any(symbolic.bounds(dim)[0] <= 0 for dim in dims)
    return op.Reshape(x, list(dims), allowzero=1 if may_be_empty else None)


def scalar(op: Builder, x: Tensor) -> Tensor:
    """A tensor of one element, without its axes."""
    return x if x.fact.shape == () else op.Reshape(x, [])


def transpose(op: Builder, x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=list(order))


def move_axis(op: Builder, x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return transpose(op, x, order)


def unsqueeze(op: Builder, x: Tensor, before: int = 0, after: int = 0) -> Tensor:
    """With this many new axes in front and behind."""
    axes = [*range(before), *range(before + x.rank, before + x.rank + after)]
    return op.Unsqueeze(x, axes=axes) if axes else x


def cut(op: Builder, x: Tensor, start: Dim | Tensor, stop: Dim | Tensor, axis: int = 0) -> Tensor:
    """`x[start:stop]` along an axis. A tensor among the ends is a vector of one element."""
    return op.Slice(x, [start], [stop], [axis])


def crop(op: Builder, x: Tensor, axes: Sequence[int], before: Sequence[int], after: Sequence[int]) -> Tensor:
    """Without so many elements at the two ends of each of these axes."""
    ends = [-count or symbolic.MAX_INPUT_DIM for count in after]
    return op.Slice(x, starts=list(before), ends=ends, axes=list(axes))


def positions(op: Builder, count: Dim | Tensor, after: int = 0) -> Tensor:
    """0, 1, ..., count - 1 as INT64, with `after` axes of size 1 behind."""
    return unsqueeze(op, op.Range(op.const(0), op.dims(count), op.const(1)), after=after)


def flip(op: Builder, x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] == 1:
        return x
    length = op.Gather(op.Shape(x), op.const(axis))
    return op.Gather(x, length - 1 - positions(op, length), axis=axis)


def full(op: Builder, dims: Sequence[Dim], value: float, dtype: ir.DataType = INT64) -> Tensor:
    return op.Expand(op.const(value, dtype), list(dims))


def clamp(op: Builder, x: Tensor, low: Dim | float | Tensor, high: Dim | float | Tensor) -> Tensor:
    return op.Min(op.Max(x, low), high)


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as FP32, for sums and formulas that would lose too much in it."""
    return x.cast(FLOAT) if x.dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) else x


def floor_divide(op: Builder, x: Tensor, by: Tensor | Dim | np.ndarray) -> Tensor:
    """Of integers. Div rounds toward zero."""
    return (x - op.Mod(x, by)) / by


def count_kept(op: Builder, is_kept: Tensor) -> Tensor:
    """How many elements of a BOOL vector are true, as an INT64 vector of one that may serve as a size.

    TensorRT demands all the arithmetic behind a size on the host, where a tensor has at most 64 elements.
    It stops at a CumSum, which changes nothing here.
    """
    return on_device(op, op.ReduceSum(is_kept.cast(INT32), axes=[0])).cast(INT64)


def running_count(op: Builder, is_kept: Tensor) -> Tensor:
    """For each element of a BOOL vector, how many are true up to and with it, as INT32.

    A long vector is summed in rows of 1,024. Before 10.8, TensorRT's CumSum is a loop with a step for each element.
    """
    marks = is_kept.cast(INT32)
    if is_kept.fact.largest_size <= 4 * _ROW:
        return op.CumSum(marks, op.const(0))
    length = op.dims(list(is_kept.shape))
    whole_rows = cut(op, op.Concat(marks, full(op, [_ROW], 0, INT32), axis=0), 0, (length / _ROW + 1) * _ROW)
    rows = op.Reshape(whole_rows, [-1, _ROW])
    totals = op.ReduceSum(rows, axes=[1])
    counts = op.CumSum(rows, op.const(1)) + (op.CumSum(totals, op.const(0)) - totals)
    return reshape(op, cut(op, op.Reshape(counts, [-1]), 0, length), is_kept.shape)


def kept_first(op: Builder, is_kept: Tensor) -> Tensor:
    """The positions of a BOOL vector's true elements as INT32, then zeros up to the vector's length."""
    (size,) = is_kept.shape
    slots = op.Where(is_kept, running_count(op, is_kept), 0)  # the others all go to slot 0, which is cut off
    placed = op.ScatterElements(full(op, [size + 1], 0, INT32), slots, positions(op, size).cast(INT32))
    return cut(op, placed, 1, symbolic.INT64_MAX)


def zero_padded(op: Builder, x: Tensor, axis: int, places: Tensor) -> Tensor:
    """With zeros behind it along an axis, up to the length of `places`, which are 0, 1, 2 and so on.

    Unlike Pad it takes every type, and a compiler need not prove that `n + (size - n)` is `size`.
    """
    sizes = [dim if isinstance(dim, int) else op.Gather(op.Shape(x), [at]) for at, dim in enumerate(x.shape)]
    zero = op.const("" if x.dtype == ir.DataType.STRING else 0, x.dtype)
    spare, length = op.Expand(zero, [*sizes[:axis], 1, *sizes[axis + 1 :]]), op.dims([sizes[axis]])
    return op.Gather(op.Concat(x, spare, axis=axis), op.Where(places < length, places, length), axis=axis)


def on_device(op: Builder, size: Tensor) -> Tensor:
    """A vector of one element as it is, behind a node at which TensorRT stops computing a size on the host."""
    return op.CumSum(size, op.const(0))


def norm(op: Builder, x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """total(|x| ** p) ** (1 / p), in at least FP32."""
    op.require(p > 0, "`p` is not positive")
    size = op.Abs(widened(x))
    if p == 1:
        return total(size)
    return op.Pow(total(op.Pow(size, op.const(p, size.dtype))), op.const(1 / p, size.dtype))


def scan(
    op: Builder, x: Tensor, combine: Callable[[Tensor, Tensor], Tensor], *, axis: int, keys: Tensor | None = None
) -> Tensor:
    """Running totals along an axis, in log2(length) rounds. With `keys`, each run of equal keys starts anew.

    The rounds are a Loop: TensorRT takes minutes to build them unrolled.
    """
    length, behind = op.Gather(op.Shape(x), op.const(axis)), x.rank - axis - 1
    place, distances = positions(op, length), op.const(2 ** np.arange(31))

    def one_round(trip: Tensor, going: Tensor, totals: Tensor) -> list[Tensor]:
        earlier = place - op.Gather(distances, trip)
        joins, earlier = earlier > -1, op.Max(earlier, 0)
        if keys is not None:
            joins &= op.Equal(op.Gather(keys, earlier), keys)
        combined = combine(op.Gather(totals, earlier, axis=axis), totals)
        return [going, op.Where(unsqueeze(op, joins, after=behind), combined, totals)]

    rounds = op.Max(op.ReduceSum((distances < length).cast(INT64), keepdims=0), 1)
    body = op.graph(one_round, Fact(INT64, ()), Fact(ir.DataType.BOOL, ()), Fact(x.dtype, x.shape))
    return op.Loop(rounds, op.const(True), x, body=body)


def gather_windows(op: Builder, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Puts the two axes of `index` in place of `axis`. An index out of range reads the nearest end."""
    return op.Gather(x, clamp(op, index, 0, op.Gather(op.Shape(x), op.const(axis)) - 1), axis=axis)


def is_inside(index: Tensor, size: Dim) -> Tensor:
    return (index > -1) & (index < size)


def integer_ends(dtype: ir.DataType) -> tuple[int, int]:
    if dtype == ir.DataType.BOOL:
        return 0, 1
    low = -(2 ** (dtype.bitwidth - 1)) if dtype.is_signed() else 0
    return low, low + 2**dtype.bitwidth - 1


def wrapped(op: Builder, x: Tensor, dtype: ir.DataType) -> Tensor:
    """The low bits of x, read as the type. An overflow of x's own type does not change them."""
    low, count = integer_ends(dtype)[0], 2**dtype.bitwidth
    return op.Mod(x - low, count) + low if low else op.Mod(x, count)


def flip_static(op: Builder, x: Tensor, axis: int) -> Tensor:
    return op.Gather(x, np.arange(x.static(axis))[::-1], axis=axis)
