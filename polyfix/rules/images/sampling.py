"""Operators that read an image at computed coordinates, as gathers of the neighbouring pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.forms.images import (
    deform_conv_form,
    grid_sample_beyond_bilinear,
    grid_sample_mode_name,
    grid_sample_rank,
    grid_sample_volume,
)
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import (
    clamp,
    move_axis,
    positions,
    reshape,
    unsqueeze,
    widened,
)
from polyfix.rules.support.interpolation import cubic_weight, interpolate
from polyfix.rules.support.windows import kernel_of, windows


@rule("GridSample", cures=grid_sample_mode_name)
def omit_grid_sample_mode(op: Site, *, mode: str) -> list[Tensor] | None:
    """Removes `mode="linear"`, which is the default in ONNX and in TensorRT."""
    return op.same(mode=None) if mode == "linear" else None


@rule(
    "GridSample",
    cures=[grid_sample_volume, grid_sample_rank, grid_sample_beyond_bilinear],
    grade=Grade.ROUNDING,
    tolerance=1e-4,
    finite_only=True,
)
def grid_sample_by_gather(op: Site, x: Tensor, grid: Tensor, *, mode: str) -> Tensor:
    """Gathers the corners around each point and blends them. Linear or nearest, on at most four spatial axes."""
    op.require("cubic" not in mode, "it does not interpolate cubically")
    op.require(mode == "nearest" or x.dtype.is_floating_point(), "runtimes round interpolated integers differently")
    coordinates = [_padded(op, place, length) for place, length in _places(op, x, grid)]
    y = interpolate(op, x, positions(op, x.shape[0], after=x.rank - 2), coordinates, nearest=mode == "nearest")
    return move_axis(op, y, -1, 1).cast(x.dtype)


@rule("GridSample", cures=grid_sample_mode_name, grade=Grade.ROUNDING, tolerance=1e-4)
def cubic_grid_sample_by_gather(op: Site, x: Tensor, grid: Tensor, *, mode: str) -> Tensor | None:
    """Gathers the 16 pixels around each point and blends them, in a model that cannot move down to opset 19."""
    if mode != "cubic":
        return None
    op.require(x.rank == 4 and x.dtype.is_floating_point(), "it interpolates only images of floats cubically")
    taps, weights = [], []
    for (place, length), axes in zip(_places(op, x, grid), ([4], [3]), strict=True):
        place = unsqueeze(op, place, after=1)
        around = op.Floor(place) + np.arange(-1, 3)
        taps.append(op.Unsqueeze(_padded(op, around, length), axes=axes))
        weights.append(op.Unsqueeze(cubic_weight(op, op.Abs(around - place), -0.75), axes=axes))
    pixels = interpolate(op, x, positions(op, x.shape[0], after=4), taps, nearest=True)
    terms = pixels * unsqueeze(op, weights[0] * weights[1], after=1).cast(pixels.dtype)
    return move_axis(op, op.ReduceSum(terms, axes=[3, 4], keepdims=0), -1, 1).cast(x.dtype)


def _places(op: Site, x: Tensor, grid: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """For each spatial axis, the points' coordinates in pixels, and its length."""
    points = widened(grid)
    for axis, size in enumerate(x.shape[2:]):
        unit, length = op.Gather(points, op.const(x.rank - 3 - axis), axis=x.rank - 1), op.dims(size).cast(points.dtype)
        yield (unit + 1) / 2 * (length - 1) if op.view.attr("align_corners") else ((unit + 1) * length - 1) / 2, length


def _padded(op: Site, place: Tensor, length: Tensor) -> Tensor:
    """Where `padding_mode` takes a coordinate."""
    mode = op.view.attr("padding_mode")
    if mode == "reflection":
        start, span = (0, op.Max(length - 1, 1)) if op.view.attr("align_corners") else (-0.5, length)
        away = op.Abs(place - start)
        place = span - op.Abs(away - op.Floor(away / (2 * span)) * (2 * span) - span) + start
    return place if mode == "zeros" else clamp(op, place, 0, length - 1)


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


@rule("DeformConv", cures=[missing_operator, deform_conv_form], grade=Grade.ROUNDING, tolerance=1e-4, finite_only=True)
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
    kernel, places, batch = kernel_of(w), offset.shape[2:], x.shape[0]
    rank, taps, count, images = len(kernel), math.prod(kernel), symbolic.product(places), batch * offset_group
    channels, filters = w.static(1) * group, w.static(0)
    shifts, coordinates = reshape(op, widened(offset), [images, taps, rank, *places]), []
    for axis, (each, tap) in enumerate(zip(windows(op, x.shape[2:], kernel), np.indices(kernel), strict=True)):
        starts = positions(op, places[axis], after=rank - axis - 1) * each.stride - each.before
        regular = starts + tap.reshape(taps, *[1] * rank) * each.dilation
        coordinates.append(op.Gather(shifts, op.const(axis), axis=2) + regular.cast(shifts.dtype))
    grouped = reshape(op, x, [images, channels // offset_group, *x.shape[2:]])
    columns = move_axis(op, interpolate(op, grouped, positions(op, images, after=rank + 1), coordinates), -1, 1)
    if mask is not None:
        columns *= reshape(op, widened(mask), [images, 1, taps, *places])
    depth = w.static(1) * taps
    y = reshape(op, w, [group, filters // group, depth]) @ reshape(
        op, columns.cast(x.dtype), [batch, group, depth, count]
    )
    y = reshape(op, y, [batch, filters, *places])
    return y if bias is None else y + unsqueeze(op, bias, after=rank)
