"""TopK, ArgMax and their kin, and Unique."""

from __future__ import annotations

import functools
import math

import onnx_ir as ir

from polyfix.authoring import Builder, Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.indexing import one_hot_dynamic_depth
from polyfix.forms.initializers import computed_setting
from polyfix.forms.operators import missing_operator
from polyfix.forms.reductions import (
    MAX_TOP_K,
    arg_max_of_vector,
    int64_top_k_of_inner_axis,
    last_index,
    softmax_of_vector,
    top_k_of_ties,
    top_k_too_large,
)
from polyfix.forms.sizes import size_from_data
from polyfix.forms.types import boolean_tensor, integer_ranking
from polyfix.rules.support.blocks import (
    FLOAT,
    INT64,
    count_kept,
    cut,
    flip_static,
    full,
    move_axis,
    positions,
    reshape,
    widened,
    within_budget,
)

MAX_SORTED = 8 * MAX_TOP_K
MAX_COMPARISONS = 2**26

INT32 = ir.DataType.INT32
MAX_RANKED = 1024


@rule("TopK", cures=top_k_too_large, finite_only=True)
def top_k_in_rounds(op: Site, x: Tensor, *, axis: int, largest: int = 1) -> list[Tensor]:
    """Takes the best 3,840 elements, removes them, and repeats.

    They are removed and not masked, so infinities and ties keep their order. K is at most 30,720, and may be dynamic.
    """
    (k,) = op.view.formulas("K") or [op.view.attr("k")]
    values, indices = top_k(op, move_axis(op, x, axis, -1), k, largest=largest)
    return [move_axis(op, values, -1, axis), move_axis(op, indices, -1, axis)]


@rule("TopK", cures=top_k_of_ties, finite_only=True)
def top_k_by_counting(op: Site, x: Tensor, *, axis: int, largest: int = 1) -> list[Tensor]:
    """An element's place is the number of those that beat it, or that equal it and come before it.

    Each element is compared with each other one along the axis. The budget is 67,108,864 comparisons.
    """
    moved, k = move_axis(op, x, axis, -1), op.outputs[0].static(axis)
    rows, length = symbolic.product(moved.shape[:-1]), moved.shape[-1]
    within_budget(op, rows * length * length, MAX_COMPARISONS, "comparisons")
    each, other = reshape(op, moved, [rows, length, 1]), reshape(op, moved, [rows, 1, length])
    place = positions(op, length).cast(INT32)
    is_earlier = place < op.Unsqueeze(place, axes=[1])
    is_ahead = (other > each if largest else other < each) | (op.Equal(other, each) & is_earlier)
    ranks = reshape(op, op.ReduceSum(is_ahead.cast(INT32), axes=[2]), [rows, 1, length])
    found = op.ReduceSum(
        op.Equal(ranks, positions(op, k, after=1).cast(INT32)).cast(INT32) * place, axes=[2], keepdims=0
    )
    values = op.GatherElements(reshape(op, moved, [rows, length]), op.Max(found, 0), axis=1)
    values, indices = (move_axis(op, reshape(op, y, [*moved.shape[:-1], k]), -1, axis) for y in (values, found))
    return [values, indices.cast(INT64)]


@rule("TopK", cures=int64_top_k_of_inner_axis)
def top_k_along_last_axis(op: Site, x: Tensor, *rest: Tensor, axis: int) -> list[Tensor]:
    """Moves the axis to the end for TopK, and back."""
    return [move_axis(op, each, -1, axis) for each in op.same(move_axis(op, x, axis, -1), *rest, axis=-1)]


@rule("TopK", cures=computed_setting, finite_only=True)
def top_k_at_most(op: Site, x: Tensor, k: Tensor, *, axis: int, largest: int = 1) -> list[Tensor]:
    """Takes as many elements as a dynamic K can ever be, from an axis padded with the worst value, and keeps K.

    The model or the profile must bound K by 3,840.
    """
    op.require(x.dtype.is_floating_point(), "it works on integers")
    most, axis = max(within_budget(op, k.fact.items()[0], MAX_TOP_K, "K"), 1), normal_axis(axis, x.rank)
    if (missing := most - symbolic.bounds(x.shape[axis])[0]) > 0:
        worst = full(op, [*x.shape[:axis], missing, *x.shape[axis + 1 :]], -math.inf if largest else math.inf, x.dtype)
        x = op.Concat(x, worst, axis=axis)
    return [cut(op, each, 0, k, axis) for each in op.same(x, [most], sorted=None)]


def top_k(op: Builder, x: Tensor, k: Dim, *, largest: int) -> tuple[Tensor, Tensor]:
    """Along the last axis. Where a dynamic K runs out early, each later round takes one element, which is cut off."""
    most = within_budget(op, k, MAX_SORTED, "sorted elements")
    if most <= MAX_TOP_K:
        return op.TopK(
            x, [k] if isinstance(k, int) else op.Min(op.dims([k]), MAX_TOP_K), axis=-1, largest=largest, outputs=2
        )
    last, wanted = x.rank - 1, op.dims([k])
    rest, origin, found = x, _places(op, x), []
    for done in range(0, most, MAX_TOP_K):
        count = op.Min(op.Max(wanted - done, 1), MAX_TOP_K)
        _, best = op.TopK(rest, count, axis=last, largest=largest, outputs=2)
        found.append(op.GatherElements(origin, best, axis=last))
        if done + MAX_TOP_K < most:
            kept = _without(op, _places(op, rest), best, count)
            rest, origin = op.GatherElements(rest, kept, axis=last), op.GatherElements(origin, kept, axis=last)
    indices = cut(op, op.Concat(*found, axis=last), 0, wanted, last)
    return op.GatherElements(x, indices, axis=last), indices


def _places(op: Builder, x: Tensor) -> Tensor:
    """Each element's position along the last axis."""
    shape = op.Shape(x)
    return op.Expand(positions(op, op.Gather(shape, op.const(x.rank - 1))), shape)


def _without(op: Builder, places: Tensor, taken: Tensor, count: Tensor) -> Tensor:
    """The places that are not among the `count` taken ones, in order. At least one stays."""
    last = places.rank - 1
    left = op.Gather(op.Shape(places), [last]) - count
    is_taken = op.ScatterElements(places * 0, taken, taken * 0 + 1, axis=last)
    so_far = op.CumSum(is_taken, op.const(last))
    moved_to = op.Where(is_taken > 0, so_far + (left - 1), places - so_far)
    return cut(op, op.ScatterElements(places, moved_to, places, axis=last), 0, op.Max(left, 1), last)


@rule("ArgMax", "ArgMin", "Hardmax", cures=arg_max_of_vector)
def arg_max_of_row(op: Site, x: Tensor) -> Tensor:
    """Searches a vector as a matrix of one row."""
    (found,) = op.same(op.Unsqueeze(x, axes=[0]), axis=1)
    return op.Squeeze(found, axes=[0])


@rule("LogSoftmax", "Softmax", cures=softmax_of_vector)
def softmax_of_row(op: Site, x: Tensor) -> Tensor:
    """Normalizes a vector as a matrix of one row."""
    return arg_max_of_row(op, x)


@rule("ArgMax", "ArgMin", cures=last_index, finite_only=True)
def last_index_by_reversal(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """The last index of the extreme is the first one of the reversed axis, counted from the end."""
    (first,) = op.same(flip_static(op, x, axis), select_last_index=None)
    return x.static(axis) - 1 - first


@rule("ArgMax", "ArgMin", cures=integer_ranking)
def locate_integer_extreme(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """argmax(x) = argmax(float(x == max(x))), which no rounding can change."""
    extreme = op.emit(op.view.operator.replace("Arg", "Reduce"), x, axes=[axis])
    marks = op.Equal(x, extreme).cast(FLOAT)
    return op.same(marks if op.view.operator == "ArgMax" else -marks)[0]


@rule("TopK", cures=integer_ranking)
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
    high, low = (part.cast(FLOAT) if largest else -part.cast(FLOAT) for part in (high, x - high * 256))
    last = op.ReduceMin(top(high)[0], axes=[axis])
    _, chosen = top(op.Where(high > last, 256, op.Where(high < last, -256, low)))
    values = op.GatherElements(x, chosen, axis=axis)
    each, other = op.Unsqueeze(values, axes=[axis + 1]), op.Unsqueeze(values, axes=[axis])
    wins = (each > other if largest else each < other).cast(FLOAT)
    _, order = top(op.ReduceSum(wins, axes=[axis + 1], keepdims=0))
    return [op.GatherElements(values, order, axis=axis), op.GatherElements(chosen, order, axis=axis)]


@rule("Hardmax", cures=[missing_operator, one_hot_dynamic_depth], finite_only=True)
def hardmax_by_comparison(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """Marks the first place of the maximum along the axis."""
    axis = normal_axis(axis, x.rank)
    lines = x if op.view.since >= 13 else reshape(op, x, [*x.shape[:axis], symbolic.product(x.shape[axis:])])
    length = lines.shape[axis]
    place = positions(op, length, after=lines.rank - axis - 1)
    first = op.ReduceMin(op.Where(lines < op.ReduceMax(lines, axes=[axis]), length, place), axes=[axis])
    return reshape(op, op.Equal(place, first).cast(x.dtype), x.shape)


def compact(op: Builder, slots: Tensor, is_kept: Tensor, length: Dim) -> Tensor:
    """The positions of a vector's kept elements, each at its slot. How many there are depends on the data."""
    slots = op.Where(is_kept, slots, length)
    placed = op.ScatterElements(full(op, [length + 1], 0), slots, positions(op, length))
    count = count_kept(op, is_kept)
    if not op.work.target.slices_by_data:
        return op.Gather(placed, op.Squeeze(op.NonZero(positions(op, length) < count), axes=[0]))
    return cut(op, placed, 0, count)


@rule("Unique", cures=[missing_operator, size_from_data], finite_only=True)
def unique_by_comparison(op: Site, x: Tensor, *, axis: int | None, sorted: int) -> list[Tensor]:
    """Compares each element, or slice along `axis`, with each other one, and keeps the first of its kind.

    The number of results still depends on the data. The budget is 67,108,864 comparisons: 8,192 elements.
    """
    if op.target.has_limit(size_from_data):
        op.require(op.work.options.fixed_outputs, "its outputs need a fixed size (--fixed-outputs)")
    if axis is None:
        x, axis = reshape(op, x, [symbolic.product(x.shape)]), 0
    moved = move_axis(op, x, axis, 0)
    count, width = moved.shape[0], symbolic.product(moved.shape[1:])
    within_budget(op, count * count * width, MAX_COMPARISONS, "comparisons")
    is_same, comes_after = _compare_rows(op, reshape(op, moved, [count, width]))
    place = positions(op, count).cast(INT32)
    first = op.ReduceMin(op.Where(is_same, place, count), axes=[1], keepdims=0)
    is_first = op.Equal(first, place)
    if not sorted:
        comes_after = op.Unsqueeze(first, axes=[1]) > place
    inverse = op.ReduceSum((comes_after & is_first).cast(INT32), axes=[1], keepdims=0).cast(INT64)
    indices = compact(op, inverse, is_first, count)
    counts = op.ReduceSum(is_same.cast(INT32), axes=[1], keepdims=0).cast(INT64)
    return [op.Gather(x, indices, axis=axis), indices, inverse, op.Gather(counts, indices)]


def _compare_rows(op: Builder, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Whether row i equals row j, and whether it comes after it. NaN equals NaN, and comes last."""
    count, width = rows.shape
    rows = rows.cast(INT32) if rows.dtype == ir.DataType.BOOL else widened(rows)
    a, b = op.Unsqueeze(rows, axes=[1]), op.Unsqueeze(rows, axes=[0])
    sees_nan = rows.dtype.is_floating_point() and not op.work.target.has_limit(boolean_tensor)
    is_greater = (a > b) | (op.IsNaN(a) & ~op.IsNaN(b)) if sees_nan else a > b
    if width == 1:
        comes_after = reshape(op, is_greater, [count, count])
    else:
        column = op.ReduceMin(op.Where(is_greater, positions(op, width).cast(INT32), width), axes=[2], keepdims=0)
        comes_after = column < op.Transpose(column, perm=[1, 0])
    return ~(comes_after | op.Transpose(comes_after, perm=[1, 0])), comes_after
