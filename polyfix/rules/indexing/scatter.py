"""Scatters that combine their updates, as the totals of the updates for each target."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.indexing import (
    scatter_beyond_sum,
    scatter_explicit_none,
    scatter_mean_or_narrow,
    scatter_past_axis,
    scatter_reduction,
    tensor_scatter_cache,
    tensor_scatter_form,
)
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import integer_ranking
from polyfix.rules.reductions.ranking import MAX_SORTED, top_k
from polyfix.rules.support.blocks import (
    FLOAT,
    INT64,
    cut,
    floor_divide,
    full,
    positions,
    reshape,
    scan,
    transpose,
    unsqueeze,
    widened,
    within_budget,
)

MAX_MASKED = 2**24

_REDUCTIONS = [scatter_reduction, scatter_mean_or_narrow, scatter_beyond_sum]
_COMBINE = {"add": "Add", "mean": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_REDUCE = {"add": "ReduceSum", "mean": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_COMBINE_BOOL = {"add": "Or", "mul": "And", "max": "Or", "min": "And"}


@rule("ScatterND", cures=scatter_explicit_none)
def drop_scatter_default(op: Site) -> list[Tensor]:
    """Drops `reduction="none"`, which is the default."""
    return op.same(reduction=None)


@rule("ScatterElements", cures=scatter_past_axis)
def scatter_into_longer_axis(op: Site, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int) -> Tensor:
    """Repeats the data along the axis until it is as long as the updates, and cuts the result back."""
    size = data.static(axis)
    longer = op.Gather(data, np.arange(indices.static(axis)) % size, axis=axis)
    return cut(op, op.same(longer, op.Mod(indices, size), updates)[0], 0, size, axis)


@rule("ScatterND", cures=_REDUCTIONS)
def scatter_nd_by_totals(op: Site, data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    """Combines the updates of each target, and writes each target once.

    Floats are masked and reduced, while the data's elements times the updates are at most 16,777,216.
    Otherwise the updates are sorted by target, and the budget is 30,719 of them; constant indices are sorted
    beforehand, up to 4,194,304. An infinity or a NaN reaches only its own target. Floats are added in another
    order, as in any parallel scatter.
    """
    depth, count = indices.static(-1), symbolic.product(indices.shape[:-1])
    op.require(depth, "its indices are empty")
    sizes, width = data.shape[:depth], symbolic.product(data.shape[depth:])
    tuples = reshape(op, indices, [count, depth]).cast(INT64)
    tuples = op.Where(tuples < 0, tuples + list(sizes), tuples)
    keys = cut(op, tuples, 0, 1, 1)
    for axis in range(1, depth):
        keys = keys * sizes[axis] + cut(op, tuples, axis, axis + 1, 1)
    rows = reshape(op, data, [1, symbolic.product(sizes), width])
    result = _scatter(op, rows, reshape(op, keys, [1, count]), reshape(op, updates, [1, count, width]), reduction)
    return reshape(op, result, data.shape)


@rule("ScatterElements", cures=_REDUCTIONS)
def scatter_elements_by_totals(
    op: Site, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    """As `scatter-nd-by-totals`, for each line along `axis`. The budget is 30,719 updates in a line.

    Indices that an Expand repeats across the lines, as in graph networks, are sorted once.
    """
    axis = normal_axis(axis, data.rank)
    others = [each for each in range(data.rank) if each != axis]
    size, count, spans = data.shape[axis], indices.shape[axis], [indices.shape[each] for each in others]
    narrower = [each for each in others if indices.shape[each] != data.shape[each]]
    box = [data]  # the indices may span only a corner of the data
    for each in narrower:
        box.append(cut(op, box[-1], 0, indices.shape[each], each))
    lines, order = symbolic.product(spans), [*others, axis]
    groups, width = lines, 1
    if _is_repeated(indices, axis) and symbolic.less(0, lines):
        indices = op.Slice(indices, [0] * len(others), [1] * len(others), others)
        groups, width, order = 1, lines, [axis, *others]  # type: ignore[assignment]
    keys = reshape(op, transpose(op, indices, order), [groups, count]).cast(INT64)
    rows = reshape(op, transpose(op, box.pop(), order), [groups, size, width])
    news = reshape(op, transpose(op, updates, order), [groups, count, width])
    result = _scatter(op, rows, op.Where(keys < 0, keys + size, keys), news, reduction)
    result = reshape(op, result, [size, *spans] if order[0] == axis else [*spans, size])
    result = transpose(op, result, np.argsort(order).tolist())
    for each in reversed(narrower):
        outside = cut(op, box.pop(), spans[others.index(each)], data.shape[each], each)
        result = op.Concat(result, outside, axis=each)
    return reshape(op, result, data.shape)


def _is_repeated(indices: Tensor, axis: int) -> bool:
    expand = indices.made_by("Expand")
    if expand is None or expand[0].shape is None or indices.rank == 1:
        return False
    return all(dim == 1 for each, dim in enumerate(expand[0].dims, indices.rank - expand[0].rank) if each != axis)


def _scatter(op: Site, data: Tensor, keys: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """data[g, keys[g, u]] combined with updates[g, u]."""
    table = _COMBINE_BOOL if data.dtype == ir.DataType.BOOL else _COMBINE
    op.require(reduction in table, f"`{reduction}` is not a reduction of {data.dtype.name}")
    is_small = symbolic.less(MAX_MASKED, symbolic.product(data.shape) * keys.shape[1]) is False
    if is_small and data.dtype.is_floating_point():
        return _masked(op, widened(data), keys, widened(updates), reduction).cast(data.dtype)
    return _sorted(op, data, keys, updates, reduction, getattr(op, table[reduction]))


def _masked(op: Site, data: Tensor, keys: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Each target sees every update, and a neutral value for those that are not its own."""
    is_own = op.Equal(op.Unsqueeze(keys, axes=[1, 3]), positions(op, data.shape[1], after=2))
    neutral = {"mul": 1, "max": -math.inf, "min": math.inf}.get(reduction, 0)
    terms = op.Where(is_own, op.Unsqueeze(updates, axes=[1]), neutral)
    if not symbolic.less(0, keys.shape[1]):  # runtimes differ on a reduction of nothing
        terms = op.Concat(terms, full(op, [*data.shape[:2], 1, data.shape[2]], neutral, data.dtype), axis=2)
    totals = op.emit(_COMBINE[reduction], data, op.emit(_REDUCE[reduction], terms, axes=[2], keepdims=0))
    return totals / (op.ReduceSum(is_own.cast(data.dtype), axes=[2], keepdims=0) + 1) if reduction == "mean" else totals


def _sorted(
    op: Site, data: Tensor, keys: Tensor, updates: Tensor, reduction: str, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """A spare row takes the partial totals, and one spare update."""
    (groups, size, width), count = data.shape, keys.shape[1]
    is_narrow_mean = reduction == "mean" and data.dtype.is_integer() and data.dtype.bitwidth < 64
    work_type = INT64 if is_narrow_mean else widened(data).dtype

    def with_spare(x: Tensor) -> Tensor:
        padded = op.Concat(x.cast(work_type), full(op, [groups, 1, width], 0, work_type), axis=1)
        return reshape(op, padded, [groups * (x.shape[1] + 1), width])

    keys = op.Concat(keys, op.Expand(op.dims(size), [groups, 1]), axis=1)
    order = _sorted_order(op, keys, size)
    length, group = groups * (count + 1), positions(op, groups, after=1)
    keys = reshape(op, op.GatherElements(keys, order, axis=1) + group * (size + 1), [length])
    totals = op.Gather(with_spare(updates), reshape(op, order + group * (count + 1), [length]))
    rows = with_spare(data)
    running = functools.partial(scan, op, combine=combine, axis=0, keys=keys)
    totals = combine(op.Gather(rows, keys), running(totals))
    if reduction == "mean":
        terms = running(full(op, [length, 1], 1, work_type)) + 1
        totals = floor_divide(op, totals, terms) if work_type.is_integer() else totals / terms
    is_partial = op.Equal(op.Gather(keys, op.Min(positions(op, length) + 1, length - 1)), keys)
    written = op.ScatterND(rows, unsqueeze(op, op.Where(is_partial, size, keys), after=1), totals)
    return cut(op, reshape(op, written, [groups, size + 1, width]), 0, size, 1).cast(data.dtype)


def _sorted_order(op: Site, keys: Tensor, largest_key: symbolic.Dim) -> Tensor:
    """What sorts each line."""
    if (known := keys.fact.value) is not None:
        return op.const(np.argsort(known, axis=1, kind="stable").astype(np.int64))
    within_budget(op, keys.shape[1] - 1, MAX_SORTED - 1, "updates")
    if op.target.has_limit(integer_ranking):
        within_budget(op, largest_key, 2**24, "targets")
        keys = keys.cast(FLOAT)
    return top_k(op, keys, keys.shape[1], largest=0)[1]


@rule("TensorScatter", cures=[missing_operator, tensor_scatter_form, tensor_scatter_cache])
def tensor_scatter_by_elements(
    op: Site, cache: Tensor, update: Tensor, starts: Tensor | None, *, axis: int, mode: str
) -> Tensor:
    """Writes `update` into the cache with ScatterElements, at each sample's own offset."""
    axis = normal_axis(axis, cache.rank)
    place = positions(op, update.shape[axis], after=cache.rank - axis - 1)
    if starts is not None:
        place += unsqueeze(op, starts, after=cache.rank - 1)
    if mode == "circular":
        place = op.Mod(place, cache.shape[axis])
    return op.ScatterElements(cache, op.Expand(place, op.Shape(update)), update, axis=axis)
