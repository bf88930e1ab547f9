"""Operators that read an image at computed coordinates, as gathers of the neighbouring pixels."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.rules.support.blocks import (
    INT64,
    clamp,
    cut,
    is_inside,
    move_axis,
    positions,
    reshape,
    transpose,
    unsqueeze,
    widened,
    within_budget,
)
from polyfix.rules.windows import windows
from polyfix.targets.tensorrt.modes import deform_conv_form, grid_sample_rank, grid_sample_volume
from polyfix.targets.tensorrt.operators import missing_operator

MAX_SPATIAL_AXES = 4
MAX_REGION_ELEMENTS = 2**28


def _neighbours(
    op: Site, x: Tensor, image: Tensor, coordinates: Sequence[Tensor], *, nearest: bool = False
) -> Iterator[Tensor]:
    """x[image, :, *coordinates] at each corner, times its weight, with the channels last. Outside, x is 0."""
    within_budget(op, len(coordinates), MAX_SPATIAL_AXES, "spatial axes")
    sizes = x.shape[2:]
    pixels = reshape(op, move_axis(op, widened(x), 1, -1), [x.shape[0] * symbolic.product(sizes), x.shape[1]])
    choices = []
    for place, size in zip(coordinates, sizes, strict=True):
        place = clamp(op, place, -1, size)  # so that a far one stays an integer
        low = op.Round(place) if nearest else op.Floor(place)
        ends = [(low, None)] if nearest else [(low, 1 - (place - low)), (low + 1, place - low)]
        indices = [(end.cast(INT64), weight) for end, weight in ends]
        choices.append([(clamp(op, index, 0, size - 1), is_inside(index, size), weight) for index, weight in indices])
    for corner in itertools.product(*choices):
        indices, insides, weights = zip(*corner, strict=True)
        row = functools.reduce(lambda row, pair: row * pair[0] + pair[1], zip(sizes, indices, strict=True), image)
        value = op.Where(unsqueeze(op, functools.reduce(operator.and_, insides), after=1), op.Gather(pixels, row), 0)
        yield (
            value
            if nearest
            else value * unsqueeze(op, functools.reduce(operator.mul, weights), after=1).cast(value.dtype)
        )


def _interpolate(op: Site, x: Tensor, image: Tensor, coordinates: Sequence[Tensor], *, nearest: bool = False) -> Tensor:
    return functools.reduce(operator.add, _neighbours(op, x, image, coordinates, nearest=nearest))


@rule("GridSample", cures=[grid_sample_volume, grid_sample_rank], grade=Grade.ROUNDING, tolerance=1e-4)
def grid_sample_by_gather(
    op: Site, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    """Gathers the corners around each point and blends them. Linear or nearest, on at most four spatial axes."""
    op.require("cubic" not in mode, "it does not interpolate cubically")
    op.require(mode == "nearest" or x.dtype.is_floating_point(), "runtimes round interpolated integers differently")
    coordinates, points = [], widened(grid)
    for axis, size in enumerate(x.shape[2:]):
        unit, length = op.Gather(points, op.const(x.rank - 3 - axis), axis=x.rank - 1), op.dims(size).cast(points.dtype)
        place = (unit + 1) / 2 * (length - 1) if align_corners else ((unit + 1) * length - 1) / 2
        if padding_mode == "reflection":
            start, span = (0, op.Max(length - 1, 1)) if align_corners else (-0.5, length)
            away = op.Abs(place - start)
            place = span - op.Abs(away - op.Floor(away / (2 * span)) * (2 * span) - span) + start
        coordinates.append(place if padding_mode == "zeros" else clamp(op, place, 0, length - 1))
    y = _interpolate(op, x, positions(op, x.shape[0], after=x.rank - 2), coordinates, nearest=mode == "nearest")
    return move_axis(op, y, -1, 1).cast(x.dtype)


@rule("AffineGrid", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5)
def affine_grid_by_broadcast(op: Site, theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    """Adds each column of `theta`, times the normalized coordinates along its axis, to the last column."""
    sizes, matrix = size.fact.items()[2:], widened(theta)
    rank = len(sizes)

    def column(index: int) -> Tensor:
        return op.Unsqueeze(op.Gather(matrix, op.const(index), axis=2), axes=list(range(1, rank + 1)))

    grid = column(rank)
    for axis, count in enumerate(sizes):
        place, length = positions(op, count, after=rank - axis).cast(matrix.dtype), op.dims(count).cast(matrix.dtype)
        unit = place * 2 / op.Max(length - 1, 1) - 1 if align_corners else (place * 2 + 1) / length - 1
        grid += unit * column(rank - 1 - axis)
    return grid.cast(theta.dtype)


@rule("DeformConv", cures=[missing_operator, deform_conv_form], grade=Grade.ROUNDING, tolerance=1e-4)
def deform_conv_by_gather(
    op: Site,
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    group: int,
    offset_group: int,
) -> Tensor:
    """Interpolates the input at each tap's shifted position, and multiplies these columns by the weights.

    The kernel is static. The columns take the memory of im2col, as they do in the operator's own kernels.
    """
    kernel, places, batch = [w.static(axis) for axis in range(2, w.rank)], offset.shape[2:], x.shape[0]
    rank, taps, count, images = len(kernel), math.prod(kernel), symbolic.product(places), batch * offset_group
    channels, filters = w.static(1) * group, w.static(0)
    shifts, coordinates = reshape(op, widened(offset), [images, taps, rank, *places]), []
    for axis, (each, tap) in enumerate(zip(windows(op, x.shape[2:], kernel), np.indices(kernel), strict=True)):
        starts = positions(op, places[axis], after=rank - axis - 1) * each.stride - each.before
        regular = starts + tap.reshape(taps, *[1] * rank) * each.dilation
        coordinates.append(op.Gather(shifts, op.const(axis), axis=2) + regular.cast(shifts.dtype))
    grouped = reshape(op, x, [images, channels // offset_group, *x.shape[2:]])
    columns = move_axis(op, _interpolate(op, grouped, positions(op, images, after=rank + 1), coordinates), -1, 1)
    if mask is not None:
        columns *= reshape(op, widened(mask), [images, 1, taps, *places])
    depth = w.static(1) * taps
    y = reshape(op, w, [group, filters // group, depth]) @ reshape(
        op, columns.cast(x.dtype), [batch, group, depth, count]
    )
    y = reshape(op, y, [batch, filters, *places])
    return y if bias is None else y + unsqueeze(op, bias, after=rank)


def _bins(op: Site, rois: Tensor, counts: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Down, then across: where each bin starts, as [region, bin, 1], and its length, as [region, 1, 1]."""
    is_centered = op.view.attr("coordinate_transformation_mode") == "half_pixel"
    corners = unsqueeze(op, widened(rois) * op.view.attr("spatial_scale") - 0.5 * is_centered, after=1)
    for column, count in zip((1, 0), counts, strict=True):
        start = cut(op, corners, column, column + 1, 1)
        length = cut(op, corners, column + 2, column + 3, 1) - start
        length = (length if is_centered else op.Max(length, 1)) / count
        yield start + length * np.arange(count)[:, None], length


def _is_near(place: Tensor, size: Dim) -> Tensor:
    """A sample counts up to one pixel outside the image."""
    return ~((place < -1) | (place > size))


@rule("RoiAlign", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-4)
def roi_align_by_gather(
    op: Site,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
) -> Tensor | None:
    """Interpolates each bin's sample points and pools them, for a fixed `sampling_ratio`.

    The samples take `sampling_ratio` squared times the memory of the output.
    """
    if sampling_ratio <= 0:
        return None
    steps, places, nears = (np.arange(sampling_ratio) + 0.5) / sampling_ratio, [], []
    for (start, length), size, axes in zip(
        _bins(op, rois, [output_height, output_width]), x.shape[2:], ([3, 4], [1, 2]), strict=True
    ):
        place = op.Unsqueeze(start + length * steps, axes=axes)
        places.append(clamp(op, place, 0, size - 1))
        nears.append(_is_near(place, size))
    corners = list(_neighbours(op, x, unsqueeze(op, images, after=4), places))
    samples = op.Max(*corners) if mode == "max" else functools.reduce(operator.add, corners)
    samples = op.Where(unsqueeze(op, nears[0] & nears[1], after=1), samples, 0)
    pooled = op.emit("ReduceMax" if mode == "max" else "ReduceMean", samples, axes=[2, 4], keepdims=0)
    return move_axis(op, pooled, -1, 1).cast(x.dtype)


@rule("RoiAlign", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-4)
def adaptive_roi_align_by_matmul(
    op: Site,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
) -> Tensor | None:
    """With `sampling_ratio=0`, averaging is one matrix of weights down and one across, for each region.

    The feature map must be finite. The budget is 268,435,456 elements for regions x output height x
    channels x width.
    """
    if sampling_ratio > 0:
        return None
    op.require(mode == "avg", "it cannot take the maximum of a number of samples that depends on the data")
    (batch, channels, height, width), regions = x.shape, rois.shape[0]
    largest = regions * output_height * symbolic.maximum(channels * width, batch * height)
    within_budget(op, largest, MAX_REGION_ELEMENTS, "intermediate elements")
    bins = _bins(op, rois, [output_height, output_width])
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
