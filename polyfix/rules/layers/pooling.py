"""Pooling and its inverses, one axis at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.forms.norms import norm_order, norm_order_or_l1, odd_global_norm
from polyfix.forms.operators import missing_operator
from polyfix.forms.pooling import (
    largest_pooled_root,
    lp_pool_ceil_mode,
    lrn_form,
    padded_average,
    padded_halving,
    padded_lp_pool,
    pool_dilation,
    pool_dilation_or_volume,
    pool_indices,
    pool_of_large_batch,
    pool_rank,
    pool_window,
    pooled_squares_overflow,
    quantized_overhang,
    window_past_input,
    window_starts_in_padding,
)
from polyfix.rules.quantized.codes import STEPS
from polyfix.rules.support.axes import sizes
from polyfix.rules.support.blocks import (
    FLOAT,
    full,
    gather_windows,
    is_inside,
    norm,
    positions,
    reshape,
    transpose,
    unsqueeze,
    widened,
    within_budget,
)
from polyfix.rules.support.windows import Window, windows

MAX_OVERLAP = 64
MAX_TILES = 64


def _taps(op: Site, x: Tensor, kernel: Sequence[int]) -> Iterator[tuple[int, Window, Tensor]]:
    """From the last axis to the first: the axis, its window, and the index of each tap at each place."""
    op.require(x.rank < 8, "it would need a tensor of rank 9")
    for axis, window in reversed(list(enumerate(windows(op, x.shape[2:], kernel), 2))):
        overlap = symbolic.minimum(math.ceil(window.kernel / window.stride), window.count)
        within_budget(op, overlap, MAX_OVERLAP, "overlapping windows")
        starts = positions(op, window.count, after=1) * window.stride - window.before
        yield axis, window, starts + list(range(0, window.extent, window.dilation))


def _masked(op: Site, x: Tensor, axis: int, index: Tensor, is_real: Tensor, filler: float) -> Tensor:
    return op.Where(unsqueeze(op, is_real, after=x.rank - axis - 1), gather_windows(op, x, axis, index), filler)


def _sum(op: Site, x: Tensor, axis: int, index: Tensor, is_real: Tensor) -> Tensor:
    return op.ReduceSum(_masked(op, x, axis, index, is_real, 0), axes=[axis + 1], keepdims=0)


@rule("MaxPool", cures=pool_indices)
def drop_pool_indices(op: Site, x: Tensor) -> Tensor | None:
    """Drops an Indices output that nothing reads."""
    if op.view.uses_output(1):
        return None
    return op.MaxPool(x, **{name: op.view.attr(name) for name in op.node.attributes})


@rule("AveragePool", "LpPool", "MaxPool", cures=window_past_input)
def shrink_pool_window(op: Site, x: Tensor, *, kernel_shape: list[int]) -> list[Tensor]:
    """A single window that is larger than the padded input takes all of it, so the kernel shrinks to that size.

    A dynamic axis is reduced ahead of the pooling instead. It must have no pads.
    """
    axes, kernel = windows(op, x.shape[2:], kernel_shape), list(kernel_shape)
    strides = [each.stride for each in axes]
    for at, each in enumerate(axes):
        if not symbolic.less(padded := each.before + each.size + each.after, each.extent):
            continue
        op.require(symbolic.less(each.extent, padded + each.stride), "its result can be empty")
        op.require(each.dilation == 1, "it has a dilation")
        if not isinstance(padded, int):
            reduction = {"AveragePool": "ReduceMean", "MaxPool": "ReduceMax"}.get(op.view.operator, "")
            op.require(reduction and padded == each.size and len(op.outputs) == 1, "the size of the axis is dynamic")
            x, padded = op.emit(reduction, x, axes=[at + 2]), 1
        kernel[at], strides[at] = padded, 1
    return op.same(x, kernel_shape=kernel, strides=strides)


@rule("AveragePool", "LpPool", "MaxPool", cures=window_starts_in_padding)
def ceil_mode_as_pads(op: Site, x: Tensor, *, kernel_shape: list[int]) -> list[Tensor] | None:
    """Pads the end of each axis so far that rounding down gives the same windows.

    A mean that counts the padding is left to `average-pool-by-gather`.
    """
    axes = windows(op, x.shape[2:], kernel_shape)
    if op.view.attr("count_include_pad") or any(each.dilation > 1 for each in axes):
        return None
    after = [symbolic.minimum(each.after + each.stride, each.kernel) - 1 for each in axes]
    return op.same(ceil_mode=None, auto_pad=None, pads=[*(each.before for each in axes), *after])


@rule(
    "MaxPool",
    cures=[pool_dilation, pool_indices, pool_rank, pool_window, pool_dilation_or_volume, padded_halving],
    finite_only=True,
)
def max_pool_by_gather(op: Site, x: Tensor, *, kernel_shape: list[int], storage_order: int = 0) -> list[Tensor]:
    """Gathers each window's taps and takes their maximum, along one axis after the other.

    Indices are those of the first maximum. At most 64 windows overlap along an axis.
    """
    y, total = x if x.dtype.is_floating_point() else x.cast(FLOAT), symbolic.product(x.shape)
    origin = reshape(op, positions(op, total), x.shape) if op.view.uses_output(1) else None
    for axis, window, index in _taps(op, x, kernel_shape):
        is_real = is_inside(index, window.size)
        taps = _masked(op, y, axis, index, is_real, -math.inf)
        y = op.ReduceMax(taps, axes=[axis + 1], keepdims=0)
        if origin is not None:
            is_best = unsqueeze(op, is_real, after=x.rank - axis - 1) & ~(taps < op.Unsqueeze(y, axes=[axis + 1]))
            candidates = op.Where(is_best, gather_windows(op, origin, axis, index), total)
            origin = op.ReduceMin(candidates, axes=[axis + 1], keepdims=0)
    if origin is None:
        return [y.cast(x.dtype)]
    if storage_order:
        numbers = reshape(op, positions(op, total), [*x.shape[:2], *x.shape[:1:-1]])
        origin = op.Gather(reshape(op, transpose(op, numbers, [0, 1, *range(x.rank - 1, 1, -1)]), [total]), origin)
    return [y.cast(x.dtype), origin]


@rule(
    "AveragePool",
    cures=[
        pool_dilation,
        pool_rank,
        pool_window,
        window_starts_in_padding,
        pool_dilation_or_volume,
        pool_of_large_batch,
    ],
)
def average_pool_by_gather(op: Site, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0) -> Tensor:
    """Gathers each window's taps and takes their mean, along one axis after the other.

    At most 64 windows overlap along an axis. With `count_include_pad`, a tap that `ceil_mode` puts one
    place past the padding counts, as in ONNX's own tests. Further out runtimes disagree, and it declines.
    """
    y = widened(x)
    for axis, window, index in _taps(op, x, kernel_shape):
        is_real = is_inside(index, window.size)
        y = _sum(op, y, axis, index, is_real)
        if count_include_pad:
            op.require(window.most_overhang < 2, "runtimes disagree on the mean of a window that overhangs the padding")
            y /= window.kernel
        else:
            count = op.Max(op.ReduceSum(is_real.cast(y.dtype), axes=[1], keepdims=0), 1)
            y /= unsqueeze(op, count, after=x.rank - axis - 1)
    return y.cast(x.dtype)


def _counts(window: Window, count_include_pad: int) -> np.ndarray:
    """How many elements each place of the window averages."""
    count, before, size, after = np.array([window.count, window.before, window.size, window.after])
    places = np.arange(count)[:, None] * window.stride + np.arange(window.kernel) * window.dilation - before
    first, stop = (-before, size + after) if count_include_pad else (0, size)
    return ((places >= first) & (places < stop)).sum(axis=1)


@rule("AveragePool", cures=padded_average, grade=Grade.ROUNDING, tolerance=1e-5)
def average_pool_by_conv(op: Site, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0) -> Tensor:
    """A depthwise Conv with equal weights, and a constant factor where a window counts fewer elements."""
    axes, channels, area = windows(op, sizes(x)[2:], kernel_shape), x.static(1), math.prod(kernel_shape)
    taps = functools.reduce(np.multiply.outer, [_counts(each, count_include_pad) for each in axes])
    op.require(taps.all(), "a window lies wholly in the padding")
    y = op.Conv(
        x,
        np.full([channels, 1, *kernel_shape], 1 / area),
        group=channels,
        strides=[each.stride for each in axes],
        dilations=[each.dilation for each in axes],
        pads=[*(each.before for each in axes), *(each.after + max(each.most_overhang, 0) for each in axes)],
    )
    return y if np.all(taps == area) else y * (area / taps)


@rule(
    "LpPool",
    cures=[
        lp_pool_ceil_mode,
        norm_order,
        padded_lp_pool,
        pool_dilation,
        pool_rank,
        pool_window,
        norm_order_or_l1,
        pool_dilation_or_volume,
    ],
    grade=Grade.ROUNDING,
    tolerance=1e-5,
)
def lp_pool_by_gather(op: Site, x: Tensor, *, kernel_shape: list[int], p: int) -> Tensor:
    """sum(|x| ** p) ** (1 / p) over each window's gathered taps. At most 64 windows overlap along an axis."""

    def total(y: Tensor) -> Tensor:
        for axis, window, index in _taps(op, x, kernel_shape):
            y = _sum(op, y, axis, index, is_inside(index, window.size))
        return y

    return norm(op, x, p, total).cast(x.dtype)


@rule("LpPool", cures=pooled_squares_overflow, grade=Grade.ROUNDING, tolerance=1e-5, finite_only=True)
def scale_lp_pool(op: Site, x: Tensor) -> Tensor:
    """LpPool(x) = s * LpPool(x / s), where s is 1 unless the squares of x would overflow FP16."""
    most = largest_pooled_root(op.view)
    scale = op.Max(op.ReduceMax(op.Abs(x)) / (most / 2), 1)
    return op.same(op.Clip(x / scale, -0.9 * most, 0.9 * most))[0] * scale  # the Clip only makes the bound provable


@rule("GlobalLpPool", cures=odd_global_norm, grade=Grade.ROUNDING, tolerance=1e-5)
def decompose_global_lp_pool(op: Site, x: Tensor, *, p: int) -> Tensor:
    """sum(|x| ** p) ** (1 / p) over the spatial axes."""
    axes = list(range(2, x.rank))
    return norm(op, x, p, lambda y: op.ReduceSum(y, axes=axes) if axes else y).cast(x.dtype)


@rule("LRN", cures=lrn_form, grade=Grade.ROUNDING, tolerance=1e-5)
def lrn_by_gather(op: Site, x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    """x / (bias + alpha * mean(x ** 2)) ** beta, over the gathered neighbouring channels. `size` is at most 64."""
    within_budget(op, size, MAX_OVERLAP, "channels in a window")
    wide, channels = widened(x), x.shape[1]
    index = positions(op, channels, after=1) + [tap - (size - 1) // 2 for tap in range(size)]
    squares = _sum(op, wide * wide, 1, index, is_inside(index, channels))
    return (wide / op.Pow(squares * (alpha / size) + bias, op.const(beta, wide.dtype))).cast(x.dtype)


@rule("MaxUnpool", cures=missing_operator)
def max_unpool_by_scatter(
    op: Site, x: Tensor, indices: Tensor, output_shape: Tensor | None, *, kernel_shape: list[int]
) -> Tensor:
    """Scatters the values into zeros, at their indices into the flattened output."""
    dims: list[Dim] = list(x.shape[:2])
    for each in windows(op, x.shape[2:], kernel_shape):
        dims.append((each.size - 1) * each.stride + each.kernel - each.before - each.after)
    if output_shape is not None:
        dims = output_shape.fact.items()
    count, zeros = symbolic.product(x.shape), full(op, [symbolic.product(dims)], 0, x.dtype)
    return reshape(op, op.ScatterElements(zeros, reshape(op, indices, [count]), reshape(op, x, [count])), dims)


@rule("Col2Im", cures=missing_operator)
def col2im_by_gather(op: Site, x: Tensor, image_shape: Tensor, *, block_shape: list[int]) -> Tensor:
    """Each pixel gathers and adds the entries of the blocks that cover it, along one axis after the other.

    `block_shape` is a constant, of at most three axes. At most 64 blocks overlap along an axis.
    """
    axes, rank = windows(op, image_shape.fact.items(), block_shape), len(block_shape)
    op.require(rank <= 3, "it has more than three spatial axes")
    channels = symbolic.floor_divide(x.shape[1], math.prod(block_shape))
    y = reshape(op, widened(x), [x.shape[0], channels, *block_shape, *(each.count for each in axes)])
    y = transpose(op, y, [0, 1, *(axis + 2 + offset for axis in range(rank) for offset in (0, rank))])
    y = reshape(op, y, [x.shape[0], channels, *(each.kernel * each.count for each in axes)])
    for axis, each in enumerate(axes, 2):
        overlap = within_budget(op, math.ceil(each.extent / each.stride), MAX_OVERLAP, "overlapping blocks")
        pixel = positions(op, each.size, after=1) + each.before
        block = pixel / each.stride - list(range(overlap))
        offset = pixel - block * each.stride
        is_real = is_inside(block, each.count) & (offset < each.extent) & op.Equal(op.Mod(offset, each.dilation), 0)
        y = _sum(op, y, axis, offset / each.dilation * each.count + block, is_real)
    return y.cast(x.dtype)


def _runs(window: Window) -> list[tuple[int, int, int]]:
    """The places of the window in runs that are cut alike by the ends of the data: start, stop and kernel of each."""
    count, before, size = np.array([window.count, window.before, window.size]).tolist()
    spans = [
        (max(at, 0), min(at + window.kernel, size))
        for at in range(-before, count * window.stride - before, window.stride)
    ]
    runs = [
        list(run) for _, run in itertools.groupby(spans, lambda span: span[1] - span[0] == window.kernel or object())
    ]
    return [(run[0][0], run[-1][1], run[0][1] - run[0][0]) for run in runs]


@rule("AveragePool", cures=quantized_overhang, grade=Grade.ROUNDING, tolerance=STEPS)
def average_pool_by_tiles(op: Site, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0) -> Tensor:
    """Pools the middle and each edge by itself, with a kernel that ends where the data does, and joins them.

    Only a Pad, Slices and Concats are added, so all stays in integers. A tie may round to the other step.
    There may be 64 tiles.
    """
    axes = windows(op, sizes(x)[2:], kernel_shape)
    op.require(all(each.dilation == 1 for each in axes), "it has a dilation")
    if count_include_pad and any(each.before or each.after for each in axes):
        x = op.Pad(x, pads=[0, 0, *(each.before for each in axes), 0, 0, *(each.after for each in axes)])
        axes = [replace(each, size=each.before + each.size + each.after, before=0, after=0) for each in axes]
        op.require([each.count for each in axes] == sizes(op.outputs[0])[2:], "a window starts in the padding")
    runs = [*map(_runs, axes)]
    within_budget(op, math.prod(map(len, runs)), MAX_TILES, "tiles")
    op.require(all(kernel > 0 for each in runs for _, _, kernel in each), "a window lies wholly in the padding")

    def tile(*chosen: tuple[int, int, int]) -> Tensor:
        if len(chosen) < len(axes):
            parts = [tile(*chosen, run) for run in runs[len(chosen)]]
            return op.Concat(*parts, axis=2 + len(chosen)) if parts[1:] else parts[0]
        starts, ends, kernel = map(list, zip(*chosen, strict=True))
        strides = [
            each.stride if end - start > size else 1 for each, (start, end, size) in zip(axes, chosen, strict=True)
        ]
        part = op.Slice(x, starts=starts, ends=ends, axes=list(range(2, x.rank)))
        return op.AveragePool(part, kernel_shape=kernel, strides=strides)

    return tile()
