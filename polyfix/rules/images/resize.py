"""Resize in any mode and on any type."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Grade, Need, Site, Tensor, rule
from polyfix.facts import Dim, NodeView
from polyfix.facts.view import normal_axis
from polyfix.forms.images import (
    interpolated_volume,
    resize_after_loop,
    resize_axes,
    resize_axes_unfilled,
    resize_beyond_sizes,
    resize_beyond_space,
    resize_coordinates,
    resize_mode,
    resize_outer_axes,
)
from polyfix.forms.types import bool_data, integer_data
from polyfix.rules.support.blocks import FLOAT, INT64, gather_windows, is_inside, positions, unsqueeze, widened
from polyfix.rules.support.interpolation import cubic_weight

_DIGIT_BITS = 22


@dataclass(frozen=True)
class _Axis:
    """The lengths are FLOAT scalars, `count` is the new one as INT64, and `crop` the region's two ends."""

    index: int
    old: Tensor
    count: Tensor
    scale: Tensor
    crop: tuple[Tensor, Tensor] | None

    @property
    def is_unchanged(self) -> bool:
        ends = [(self.scale, 1), *zip(self.crop or (), (0, 1), strict=False)]
        return all(tensor.fact.value is not None and tensor.fact.value == value for tensor, value in ends)


@rule(
    "Resize",
    cures=[
        resize_coordinates,
        resize_mode,
        resize_outer_axes,
        integer_data,
        resize_beyond_sizes,
        resize_beyond_space,
        interpolated_volume,
    ],
    grade=Grade.ROUNDING,
    tolerance=1e-4,
    finite_only=True,
)
def resize_by_gather(op: Site, x: Tensor, *, mode: str, extrapolation_value: float = 0) -> Tensor:
    """Gathers the taps of each output position and adds them by their weights, along one axis after the other.

    Covers antialiasing, aspect ratio policies, cropping and any axis. Sizes and scales may be dynamic.
    The taps take about two (linear) or four (cubic) times the memory of the larger of input and output.
    """
    op.require(op.view.since >= 11, "its coordinates are not specified before opset 11")
    op.require(mode == "nearest" or x.dtype.is_floating_point(), "runtimes round interpolated integers differently")
    op.require(x.rank < 8, "it would need a tensor of rank 9")
    y, outside = x if mode == "nearest" else widened(x), []
    for axis in _axes(op, x):
        source, behind = _source(op, op.view, axis, positions(op, axis.count)), x.rank - axis.index - 1
        if mode == "nearest":
            y = gather_windows(op, y, axis.index, _nearest(op, op.view, source).cast(INT64))
        else:
            index, weights = _taps(op, op.view, axis, source, x.shape[axis.index])
            taps = gather_windows(op, y, axis.index, index) * unsqueeze(op, weights.cast(y.dtype), after=behind)
            y = op.ReduceSum(taps, axes=[axis.index + 1], keepdims=0)
        if axis.crop:
            outside.append(unsqueeze(op, (source < 0) | (source > axis.old - 1), after=behind))
    for is_outside in outside:
        y = op.Where(is_outside, extrapolation_value, y)
    return y.cast(x.dtype)


def _axes(op: Site, x: Tensor) -> list[_Axis]:
    """The axes that may change."""
    view = op.view
    indices = [normal_axis(axis, x.rank) for axis in view.attr("axes") or range(x.rank)]
    olds = [op.dims(x.shape[axis]).cast(FLOAT) for axis in indices]

    def parts(name: str, count: int = len(indices)) -> list[Tensor]:
        return [op.Gather(op.tensor(view.input_value(name)).cast(FLOAT), op.const(i)) for i in range(count)]

    if (sizes := view.input("sizes")) is None or sizes.size == 0:
        scales = parts("scales")
        counts = [op.Floor(old * scale).cast(INT64) for old, scale in zip(olds, scales, strict=True)]
    else:
        counts = [op.dims(size) for size in sizes.items()]
        pairs = zip(sizes.items(), indices, counts, olds, strict=True)
        scales = [op.const(1.0) if size == x.shape[i] else new.cast(FLOAT) / old for size, i, new, old in pairs]
        if (policy := view.attr("keep_aspect_ratio_policy", "stretch")) != "stretch":
            scales = [op.emit("Min" if policy == "not_larger" else "Max", *scales)] * len(indices)
            counts = [op.Floor(old * scales[0] + 0.5).cast(INT64) for old in olds]
    crops: list[tuple[Tensor, Tensor] | None] = [None] * len(indices)
    if view.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        ends = parts("roi", 2 * len(indices))
        crops = list(zip(ends, ends[len(indices) :], strict=False))
        is_whole = sizes is not None and sizes.size != 0
        op.require(is_whole, "runtimes disagree on the size of a crop that is given by scales")
    axes = map(_Axis, indices, olds, counts, scales, crops)
    return [axis for axis in axes if not axis.is_unchanged]


def resize_at(op: Builder, view: NodeView, x: Tensor, sizes: Tensor, places: Mapping[int, Tensor]) -> Tensor:
    """What a Resize to these sizes gives at these positions of some axes. Past the sizes, it may be anything."""
    op.require(view.since >= 11 and x.dtype.is_floating_point(), "runtimes disagree on this Resize")
    is_plain = view.attr("keep_aspect_ratio_policy", "stretch") == "stretch" and not view.attr("antialias")
    is_plain &= view.attr("coordinate_transformation_mode") != "tf_crop_and_resize" and not view.attr("axes")
    op.require(is_plain, "its Resize does more than to stretch")
    y = widened(x)
    for at in sorted(places, reverse=True):
        old, count = op.dims(x.shape[at]).cast(FLOAT), op.Max(op.Gather(sizes, op.const(at)), 1)
        axis = _Axis(at, old, count, count.cast(FLOAT) / old, None)
        source = _source(op, view, axis, places[at])
        if view.attr("mode") == "nearest":
            y = gather_windows(op, y, at, _nearest(op, view, source).cast(INT64))
            continue
        taps, terms = _taps(op, view, axis, source, x.shape[at]), []
        for tap in range(4 if view.attr("mode") == "cubic" else 2):
            index, weight = (op.Gather(each, op.const(tap), axis=1) for each in taps)
            terms.append(gather_windows(op, y, at, index) * unsqueeze(op, weight.cast(y.dtype), after=x.rank - at - 1))
        y = sum(terms[1:], terms[0])
    return y.cast(x.dtype)


def _source(op: Builder, view: NodeView, axis: _Axis, places: Tensor) -> Tensor:
    """For each of these output positions, its coordinate in the input."""
    place, old, new = places.cast(FLOAT), axis.old, axis.count.cast(FLOAT)
    centered, gaps = (place + 0.5) / axis.scale - 0.5, op.Max(new - 1, 1)
    if axis.crop:
        start, end = axis.crop
        spread = start * (old - 1) + place * (end - start) * (old - 1) / gaps
        return op.Where(new > 1, spread, 0.5 * (start + end) * (old - 1))
    match view.attr("coordinate_transformation_mode"):
        case "half_pixel":
            return centered
        case "half_pixel_symmetric":
            return old / 2 * (1 - new / (axis.scale * old)) + (place + 0.5) / axis.scale - 0.5
        case "pytorch_half_pixel":
            return op.Where(new > 1, centered, 0)
        case "align_corners":
            return place * (old - 1) / gaps
        case "asymmetric":
            return place / axis.scale
        case "tf_half_pixel_for_nn":
            return (place + 0.5) / axis.scale
        case other:
            op.decline(f"it does not know the coordinates `{other}`")


def _nearest(op: Builder, view: NodeView, source: Tensor) -> Tensor:
    match view.attr("nearest_mode"):
        case "floor":
            return op.Floor(source)
        case "ceil":
            return op.Ceil(source)
        case "round_prefer_ceil":
            return op.Floor(source + 0.5)
    return op.Ceil(source - 0.5)


def _taps(op: Builder, view: NodeView, axis: _Axis, source: Tensor, size: Dim) -> tuple[Tensor, Tensor]:
    """Indices and weights, one row for each output position. Antialiasing widens the filter by the scale."""
    is_cubic = view.attr("mode") == "cubic"
    squeeze = op.Min(axis.scale, 1) if view.attr("antialias") else op.const(1.0)
    reach = op.Ceil((2 if is_cubic else 1) / squeeze).cast(INT64)
    source = op.Unsqueeze(source, axes=[1])
    index = op.Floor(source).cast(INT64) + (positions(op, reach * 2) - reach + 1)
    distance = op.Abs((index.cast(FLOAT) - source) * squeeze)
    weights = cubic_weight(op, distance, view.attr("cubic_coeff_a")) if is_cubic else op.Relu(1 - distance)
    if view.attr("exclude_outside"):
        weights = op.Where(is_inside(index, size), weights, 0)
    elif not view.attr("antialias"):  # they add up to 1
        return index, weights
    total = op.ReduceSum(weights, axes=[1])
    return index, weights / op.Where(op.Equal(total, 0), 1, total)


@rule("Resize", cures=[resize_axes, resize_axes_unfilled])
def resize_all_axes(
    op: Site, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, *, axes: list[int]
) -> list[Tensor]:
    """Gives Resize a scale or a size for every axis: 1, or the present size, for those that `axes` leaves out."""
    op.require(op.view.attr("keep_aspect_ratio_policy") == "stretch", "the aspect ratio is kept over `axes` alone")
    op.require(op.view.attr("coordinate_transformation_mode") != "tf_crop_and_resize", "it also crops")
    places = np.arange(x.rank)
    places[list(axes)] = x.rank + np.arange(len(axes))
    if sizes is not None:
        return op.same(x, None, None, op.Gather(op.Concat(op.Shape(x), sizes, axis=0), places), axes=None)
    return op.same(x, None, op.Gather(op.Concat([1] * x.rank, scales, axis=0), places), axes=None)


@rule("Resize", cures=resize_after_loop)
def resize_with_more_axes(op: Site, x: Tensor, *, axes: list[int] | None) -> Tensor:
    """Resizes the tensor with two more axes of size 1 in front, or three for a vector.

    A sequence then has the five axes of a volume, for which ONNX Runtime gives the same bits. That matters to a
    vocoder, where the last bit of an interpolated phase changes the waveform.
    """
    op.require(op.view.attr("coordinate_transformation_mode") != "tf_crop_and_resize", "it also crops")
    extra, sizes = max(2, 4 - x.rank), op.view.input("sizes")
    if axes is not None:
        settings: dict[str, Any] = {"axes": [normal_axis(axis, x.rank) + extra for axis in axes]}
    else:
        op.require(op.view.attr("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
        name = "scales" if sizes is None or sizes.size == 0 else "sizes"
        settings = {name: op.Concat([1] * extra, op.tensor(op.view.input_value(name)), axis=0)}
    others = [None if value is None else op.tensor(value) for value in op.node.inputs[1:]]
    (y,) = op.same(unsqueeze(op, x, before=extra), *others, **settings)
    return op.Squeeze(y, axes=list(range(extra)))


@rule("Resize", cures=integer_data, needs=Need(lambda target: INT64 in target.short_integers - target.absent_types))
def resize_int64_as_int32(op: Site, x: Tensor, *settings: Tensor) -> Tensor | None:
    """Resizes INT64 as INT32, which is how the HTP holds it. One Gather of INT64 cannot follow another there."""
    return op.same(x.cast(ir.DataType.INT32), *settings)[0].cast(INT64) if x.dtype == INT64 else None


@rule("DepthToSpace", "GridSample", "Resize", "SpaceToDepth", "Upsample", cures=[bool_data, integer_data])
def move_as_float(op: Site, x: Tensor, *settings: Tensor) -> Tensor:
    """Runs an operator that only picks elements on FLOAT. Integers go through it in exact digits of 22 bits."""
    op.require(op.view.attr("mode", "DCR") in ("nearest", "DCR", "CRD"), "ONNX leaves the rounding open")
    op.require(not op.view.attr("extrapolation_value"), "it fills in a value of its own")
    op.require(
        x.dtype == ir.DataType.BOOL or not op.target.computes_in_fp16, "the target would hold the digits in FP16"
    )

    def moved(part: Tensor, bits: int) -> Tensor:
        if bits <= _DIGIT_BITS:
            return op.same(part.cast(FLOAT), *settings)[0].cast(x.dtype)
        high = part / 2**_DIGIT_BITS
        return moved(high, bits - _DIGIT_BITS) * 2**_DIGIT_BITS + moved(part - high * 2**_DIGIT_BITS, _DIGIT_BITS)

    return moved(x, 32 if x.dtype in op.target.short_integers else x.dtype.bitwidth)
