"""Pooling over regions of interest."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.forms.images import roi_align_default_ratio
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import (
    INT64,
    clamp,
    cut,
    gather_windows,
    move_axis,
    positions,
    reshape,
    transpose,
    unsqueeze,
    widened,
    within_budget,
)
from polyfix.rules.support.interpolation import neighbours

MAX_REGION_ELEMENTS = 2**28


@rule("RoiAlign", cures=roi_align_default_ratio)
def state_sampling_ratio(op: Site) -> list[Tensor]:
    """Writes out RoiAlign's default, `sampling_ratio=0`."""
    return op.same(sampling_ratio=0)


def _bins(op: Site, rois: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Down, then across: where each bin starts, as [region, bin, 1], and its length, as [region, 1, 1]."""
    is_centered = op.view.attr("coordinate_transformation_mode") == "half_pixel"
    corners = unsqueeze(op, widened(rois) * op.view.attr("spatial_scale") - 0.5 * is_centered, after=1)
    for column, count in ((1, op.view.attr("output_height")), (0, op.view.attr("output_width"))):
        start = cut(op, corners, column, column + 1, 1)
        length = cut(op, corners, column + 2, column + 3, 1) - start
        length = (length if is_centered else op.Max(length, 1)) / count
        yield start + length * np.arange(count)[:, None], length


def _is_near(place: Tensor, size: Dim) -> Tensor:
    """A sample counts up to one pixel outside the image."""
    return ~((place < -1) | (place > size))


@rule("RoiAlign", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-4, finite_only=True)
def decompose_roi_align(op: Site, x: Tensor, rois: Tensor, images: Tensor, *, mode: str, sampling_ratio: int) -> Tensor:
    """Interpolates each bin's sample points and pools them.

    The samples take `sampling_ratio` squared times the memory of the output. With `sampling_ratio=0`,
    their number depends on the data, and the average is two products with weights for each pixel. The feature
    map must then be finite, and the budget is 268,435,456 for regions x output height x channels x width.
    """
    if sampling_ratio > 0:
        return _pool_samples(op, x, rois, images, mode, sampling_ratio)
    op.require(mode == "avg", "it cannot take the maximum of a number of samples that depends on the data")
    return _weigh_pixels(op, x, rois, images)


def _pool_samples(op: Site, x: Tensor, rois: Tensor, images: Tensor, mode: str, sampling_ratio: int) -> Tensor:
    steps, places, nears = (np.arange(sampling_ratio) + 0.5) / sampling_ratio, [], []
    for (start, length), size, axes in zip(_bins(op, rois), x.shape[2:], ([3, 4], [1, 2]), strict=True):
        place = op.Unsqueeze(start + length * steps, axes=axes)
        places.append(clamp(op, place, 0, size - 1))
        nears.append(_is_near(place, size))
    corners = list(neighbours(op, x, unsqueeze(op, images, after=4), places))
    samples = op.Max(*corners) if mode == "max" else functools.reduce(operator.add, corners)
    samples = op.Where(unsqueeze(op, nears[0] & nears[1], after=1), samples, 0)
    pooled = op.emit("ReduceMax" if mode == "max" else "ReduceMean", samples, axes=[2, 4], keepdims=0)
    return move_axis(op, pooled, -1, 1).cast(x.dtype)


def _weigh_pixels(op: Site, x: Tensor, rois: Tensor, images: Tensor) -> Tensor:
    output_height, output_width = op.view.attr("output_height"), op.view.attr("output_width")
    (batch, channels, height, width), regions = x.shape, rois.shape[0]
    largest = regions * output_height * symbolic.maximum(channels * width, batch * height)
    within_budget(op, largest, MAX_REGION_ELEMENTS, "intermediate elements")
    bins = _bins(op, rois)
    down, across = (_pixel_weights(op, *each, size) for each, size in zip(bins, (height, width), strict=True))
    is_own = op.Equal(unsqueeze(op, images, after=3), positions(op, batch, after=1)).cast(down.dtype)
    down = reshape(op, op.Unsqueeze(down, axes=[2]) * is_own, [regions * output_height, batch * height])
    rows = down @ reshape(op, move_axis(op, widened(x), 1, 2), [batch * height, channels * width])
    y = reshape(op, rows, [regions, output_height * channels, width]) @ transpose(op, across, [0, 2, 1])
    return move_axis(op, reshape(op, y, [regions, output_height, channels, output_width]), 2, 1).cast(x.dtype)


def _pixel_weights(op: Site, start: Tensor, length: Tensor, size: Dim) -> Tensor:
    """[region, bin, pixel]. Samples are over half a pixel apart, so at most seven neighbours reach a pixel."""
    start, length = unsqueeze(op, start, after=1), unsqueeze(op, length, after=1)
    count, pixel = op.Ceil(length), positions(op, size, after=1).cast(start.dtype)
    divisor = op.Max(count, 1)
    step = op.Where(count > 1, length / divisor, 1)
    sample = clamp(op, op.Floor((pixel - start) / step), 0, divisor - 1) + list(range(-3, 4))
    place = start + (sample + 0.5) * length / divisor
    weights = op.Relu(1 - op.Abs(clamp(op, place, 0, size - 1) - pixel)) / divisor
    return op.ReduceSum(
        op.Where((sample > -1) & (sample < count) & _is_near(place, size), weights, 0), axes=[3], keepdims=0
    )


@rule("MaxRoiPool", cures=missing_operator, finite_only=True)
def max_roi_pool_by_table(
    op: Site, x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float
) -> Tensor:
    """Tabulates the maxima of all boxes whose sides are powers of two, four of which cover any bin.

    The table is log2(height) x log2(width) times the feature map, and its budget 268,435,456 elements.
    """
    levels = [within_budget(op, size, MAX_REGION_ELEMENTS, "pixels along an axis").bit_length() for size in x.shape[2:]]
    within_budget(op, symbolic.product([*x.shape, *levels]), MAX_REGION_ELEMENTS, "table entries")
    table, scaled = move_axis(op, x, 1, -1), unsqueeze(op, widened(rois), after=1) * spatial_scale
    corners = op.Sign(scaled) * op.Floor(op.Abs(scaled) + 0.5)
    rows, is_filled = [unsqueeze(op, cut(op, rois, 0, 1, 1).cast(INT64), after=1)], []
    for axis, column, size, bins, count in zip((1, 2), (2, 1), x.shape[2:], pooled_shape, levels, strict=True):
        layers = [table]
        for level in range(count - 1):
            layers.append(op.Max(layers[-1], gather_windows(op, layers[-1], axis, positions(op, size) + 2**level)))
        table, first = op.Concat(*layers, axis=axis), cut(op, corners, column, column + 1, 1)
        length = op.Max(cut(op, corners, column + 2, column + 3, 1) - first + 1, 1) / bins
        steps = np.arange(bins).reshape((bins, 1) if axis == 1 else (1, bins))
        start = clamp(op, op.Floor(length * steps) + first, 0, size).cast(INT64)
        stop = clamp(op, op.Ceil(length * (steps + 1)) + first, 0, size).cast(INT64)
        rows = [row * (size * count) + end for row in rows for end in _covering(op, start, stop, size, count)]
        is_filled.append(start < stop)
    pixels = reshape(op, table, [symbolic.product(table.shape[:3]), x.shape[1]])
    y = op.Max(*(op.Gather(pixels, row) for row in rows))
    return move_axis(op, op.Where(unsqueeze(op, is_filled[0] & is_filled[1], after=1), y, 0), -1, 1)


def _covering(op: Site, start: Tensor, stop: Tensor, size: Dim, levels: int) -> list[Tensor]:
    """Where in the table the two runs are that cover `start` to `stop`."""
    powers = op.const(2 ** np.arange(levels))
    level = op.ReduceSum((unsqueeze(op, stop - start, after=1) >= powers).cast(INT64), axes=[3], keepdims=0)
    level = op.Max(level - 1, 0)
    return [level * size + clamp(op, end, 0, size - 1) for end in (start, stop - op.Gather(powers, level))]
