"""Operators that pick or move elements, by way of those that the HTP has."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Site, Tensor, rule
from polyfix.facts.evaluate import MAX_EVALUATED_ELEMENTS
from polyfix.facts.view import normal_axis
from polyfix.rules.qnn.ranks import sizes
from polyfix.rules.support.blocks import INT64, clamp, cut, full, positions, reshape, within_budget
from polyfix.targets.qnn.operators import (
    htp_cumsum_mode,
    htp_gather_nd,
    htp_last_index,
    htp_missing_operator,
    htp_negative_index,
    htp_pad_mode,
)
from polyfix.targets.qnn.shapes import htp_empty_tensor, htp_rank
from polyfix.targets.qnn.types import htp_bool_data, htp_int64_transpose, htp_integer_data


def _from_start(op: Builder, index: Tensor, size: int | np.ndarray) -> Tensor:
    """A negative index counts from the end. The last Max shows that none is left."""
    return op.Max(index - clamp(op, index, -1, 0) * size, 0)


def _reversed(op: Builder, x: Tensor, axis: int) -> Tensor:
    return op.Gather(x, np.arange(x.static(axis))[::-1], axis=axis)


@rule("GatherND", cures=[htp_gather_nd, htp_rank])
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


@rule("GatherElements", "ScatterElements", cures=htp_negative_index)
def count_indices_from_start(op: Site, x: Tensor, indices: Tensor, *updates: Tensor, axis: int) -> list[Tensor]:
    """Adds the axis's length to each negative index."""
    return op.same(x, _from_start(op, indices, x.static(axis)), *updates)


@rule("Transpose", cures=htp_int64_transpose, order=-1)
def transpose_by_gather(op: Site, x: Tensor, *, perm: list[int] | None) -> Tensor:
    """Gathers the elements in their new order. At most 4,194,304 of them."""
    count = within_budget(op, math.prod(sizes(x)), MAX_EVALUATED_ELEMENTS, "elements")
    order = np.arange(count, dtype=np.int32).reshape(sizes(x)).transpose(perm)
    return reshape(op, op.Gather(reshape(op, x, [count]), order.ravel()), order.shape)


@rule("Resize", cures=htp_integer_data, order=-1)
def resize_int64_as_int32(op: Site, x: Tensor, *settings: Tensor) -> Tensor | None:
    """Resizes INT64 as INT32, which is how the HTP holds it. One Gather of INT64 cannot follow another there."""
    return op.same(x.cast(ir.DataType.INT32), *settings)[0].cast(INT64) if x.dtype == INT64 else None


@rule("Concat", cures=htp_empty_tensor)
def drop_empty_parts(op: Site, *parts: Tensor) -> Tensor | list[Tensor]:
    """Leaves the empty inputs out of a Concat, such as a cache of length 0."""
    filled = [part for part in parts if part.fact.size != 0]
    op.require(filled, "all of its inputs are empty")
    return filled[0] if len(filled) == 1 else op.same(*filled)


@rule("Trilu", cures=htp_missing_operator)
def trilu_by_where(op: Site, x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    """Keeps the elements where column - row is at least k, or at most k for the lower part."""
    offset = positions(op, x.shape[-1]) - positions(op, x.shape[-2], after=1)
    edge = 0 if k is None else reshape(op, k, [])
    return op.Where(offset < edge if upper else offset > edge, op.const(0, x.dtype), x)


@rule("Pad", cures=[htp_pad_mode, htp_integer_data, htp_bool_data, htp_rank])
def pad_axis_by_axis(
    op: Site, x: Tensor, *, pads: list[int], mode: str, axes: list[int] | None, value: float = 0
) -> Tensor:
    """Pads with Concat in the constant mode and with Gather in the others. A negative pad is a Slice, done first."""
    given = op.view.input_value("constant_value")
    filler = op.const(value, x.dtype) if given is None else reshape(op, op.tensor(given), [])
    for place, axis in enumerate(normal_axis(axis, x.rank) for axis in axes or range(x.rank)):
        ends = pads[place], pads[place + len(pads) // 2]
        if min(ends) < 0:
            op.require(x.static(axis) + min(ends[0], 0) + min(ends[1], 0) > 0, "it cuts a whole axis away")
            x = cut(op, x, max(-ends[0], 0), x.static(axis) + min(ends[1], 0), axis)
        if max(ends) > 0 and mode == "constant":
            shapes = [[*x.shape[:axis], end, *x.shape[axis + 1 :]] for end in ends]
            before, after = (
                [op.Expand(filler, dims)] if end > 0 else [] for end, dims in zip(ends, shapes, strict=True)
            )
            x = op.Concat(*before, x, *after, axis=axis)
        elif max(ends) > 0:
            index = np.pad(np.arange(x.static(axis)), np.maximum(ends, 0), mode)  # type: ignore[call-overload]
            x = op.Gather(x, index, axis=axis)
    return x


@rule("ArgMax", "ArgMin", cures=htp_last_index, finite_only=True)
def last_index_by_reversal(op: Site, x: Tensor, *, axis: int) -> Tensor:
    """The last index of the extreme is the first one of the reversed axis, counted from the end."""
    (first,) = op.same(_reversed(op, x, axis), select_last_index=None)
    return x.static(axis) - 1 - first


@rule("CumSum", cures=htp_cumsum_mode)
def plain_cumsum(op: Site, x: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    """Reverses the axis before and after for `reverse`, and shifts a zero in for `exclusive`."""
    axis = normal_axis((op.view.ints("axis") or [0])[0], x.rank)
    y = _reversed(op, x, axis) if reverse else x
    if exclusive:
        zeros = full(op, [*x.shape[:axis], 1, *x.shape[axis + 1 :]], 0, x.dtype)
        y = cut(op, op.Concat(zeros, y, axis=axis), 0, x.shape[axis], axis)
    y = op.CumSum(y, axis)
    return _reversed(op, y, axis) if reverse else y
