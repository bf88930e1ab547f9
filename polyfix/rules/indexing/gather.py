"""Operators that pick elements by index, or mark them by their position."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Site, Tensor, rule
from polyfix.facts.evaluate import MAX_EVALUATED_ELEMENTS
from polyfix.facts.view import normal_axis
from polyfix.forms.indexing import (
    eye_like_dynamic,
    gather_gives_int64_output,
    gather_nd_form,
    negative_index,
    one_hot_dynamic_depth,
    one_hot_index_form,
    one_hot_of_sizes,
    reverse_dynamic_batch,
    strided_integer_slice,
    trilu_default,
    trilu_of_infinity,
    trilu_rank,
)
from polyfix.forms.initializers import run_time_setting
from polyfix.forms.operators import missing_operator
from polyfix.forms.shapes import rank_above_five
from polyfix.forms.types import bool_data, int64_data
from polyfix.rules.support.axes import sizes
from polyfix.rules.support.blocks import INT64, clamp, cut, positions, reshape, within_budget


def _from_start(op: Builder, index: Tensor, size: int | np.ndarray) -> Tensor:
    """A negative index counts from the end. The last Max shows that none is left."""
    return op.Max(index - clamp(op, index, -1, 0) * size, 0)


@rule("GatherND", cures=[gather_nd_form, rank_above_five])
def gather_nd_by_gather(op: Site, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Merges the indexed axes and gathers along them. Constant indices that pick all in order leave only a Reshape."""
    dims, depth, shape = sizes(x), indices.static(-1), sizes(op.outputs[0])
    indexed, batches = dims[batch_dims : batch_dims + depth], math.prod(dims[:batch_dims])
    count, span = math.prod(sizes(indices)[:-1]), math.prod(indexed)
    op.require(count and x.fact.size, "it is empty")
    rows = _from_start(op, reshape(op, indices.cast(INT64), [count, depth]), np.array(indexed))
    place = op.ReduceSum(rows * [math.prod(indexed[axis + 1 :]) for axis in range(depth)], axes=[1], keepdims=0)
    if batch_dims:
        place += np.repeat(np.arange(batches) * span, count // batches)
    if place.fact.is_constant:
        if np.array_equal(place.constant, np.arange(batches * span)):
            return reshape(op, x, shape)
        place = op.const(place.constant)
    return reshape(op, op.Gather(reshape(op, x, [batches * span, math.prod(dims[batch_dims + depth :])]), place), shape)


@rule("GatherElements", "ScatterElements", cures=negative_index)
def count_indices_from_start(op: Site, x: Tensor, indices: Tensor, *updates: Tensor, axis: int) -> list[Tensor]:
    """Adds the axis's length to each negative index."""
    return op.same(x, _from_start(op, indices, x.static(axis)), *updates)


@rule("Transpose", cures=int64_data)
def transpose_by_gather(op: Site, x: Tensor, *, perm: list[int] | None) -> Tensor:
    """Gathers the elements in their new order. At most 4,194,304 of them."""
    count = within_budget(op, math.prod(sizes(x)), MAX_EVALUATED_ELEMENTS, "elements")
    order = np.arange(count, dtype=np.int32).reshape(sizes(x)).transpose(perm)
    return reshape(op, op.Gather(reshape(op, x, [count]), order.ravel()), order.shape)


@rule("Slice", cures=strided_integer_slice)
def slice_by_gather(
    op: Site, x: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None, steps: list[int]
) -> Tensor:
    """Gathers the positions along each axis that has a step above 1."""
    op.require(op.outputs[0].fact.size, "its result is empty or dynamic")
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps, strict=True):
        if step > 1:
            x = op.Gather(x, np.arange(x.static(axis))[start:end:step], axis=axis)
        else:
            x = op.Slice(x, [start], [end], [axis], [step])
    return x


@rule("Trilu", cures=trilu_default)
def state_trilu_upper(op: Site) -> list[Tensor]:
    """Writes out Trilu's default, `upper=1`."""
    return op.same(upper=1)


@rule("Trilu", cures=[missing_operator, trilu_rank, trilu_of_infinity, bool_data])
def trilu_by_where(op: Site, x: Tensor, k: Tensor | None, *, upper: int = 1) -> Tensor:
    """Keeps the elements where column - row is at least k, or at most k for the lower part."""
    offset = positions(op, x.shape[-1]) - positions(op, x.shape[-2], after=1)
    edge = 0 if k is None else reshape(op, k, [])
    is_cut = offset < edge if upper else offset > edge
    return x & ~is_cut if x.dtype == ir.DataType.BOOL else op.Where(is_cut, op.const(0, x.dtype), x)


@rule("EyeLike", cures=[eye_like_dynamic, missing_operator])
def eye_like_by_comparison(op: Site, x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    """eye[i, j] = (i + k == j)."""
    rows, columns = x.shape
    return op.Equal(positions(op, rows, after=1) + k, positions(op, columns)).cast(ir.DataType(dtype or x.dtype))


@rule("OneHot", cures=[one_hot_dynamic_depth, one_hot_of_sizes, run_time_setting, one_hot_index_form])
def one_hot_by_comparison(op: Site, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    """Compares the indices with 0, 1, ..., depth - 1, and selects one of the two values."""
    axis = normal_axis(axis, indices.rank + 1)
    depth, index = reshape(op, depth.cast(INT64), []), op.Unsqueeze(indices.cast(INT64), axes=[axis])
    if op.view.since >= 11:
        index = op.Where(index < 0, index + depth, index)
    is_hot = op.Equal(index, positions(op, depth, after=indices.rank - axis))
    if is_hot.fact.is_constant:  # the values may be sizes, among which TensorRT selects only as a vector
        return reshape(op, op.Gather(values, op.Reshape(is_hot.cast(INT64), [-1])), is_hot.shape)
    return op.Where(is_hot, cut(op, values, 1, 2), cut(op, values, 0, 1))


@rule("ReverseSequence", cures=reverse_dynamic_batch)
def reverse_by_gather(op: Site, x: Tensor, lengths: Tensor, *, time_axis: int) -> Tensor:
    """Reads step t of each sequence from length - 1 - t, and from t where that is past its length."""
    step = positions(op, x.shape[time_axis], after=x.rank - 1 - time_axis)
    length = op.Reshape(lengths, [-1, *[1] * (x.rank - 2 + time_axis)])
    source = op.Where(step < length, length - 1 - step, step)
    return op.GatherElements(x, op.Expand(source, op.Shape(x)), axis=time_axis)


@rule("Gather", cures=gather_gives_int64_output)
def add_zero_after_gather(op: Site) -> Tensor:
    """Adds 0, so that another node gives the output."""
    return op.same()[0] + 0
