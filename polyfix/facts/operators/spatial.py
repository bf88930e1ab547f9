"""Convolution, pooling, resizing and the DFT, whose sizes ONNX's own inference gives only for static inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import Fact
from polyfix.facts.operators.layout import as_dims
from polyfix.facts.symbolic import Dim, bounds, unknown_dim
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView, normal_axis


def _windows(view: NodeView, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> list[Dim]:
    count = len(kernel)
    strides, dilations = view.attr("strides") or [1] * count, view.attr("dilations") or [1] * count
    auto_pad, pads = view.attr("auto_pad"), view.attr("pads") or [0] * 2 * count
    result = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
            # ONNX Runtime departs from the specification when SAME meets a dilation.
            result.append(symbolic.ceil_divide(size, stride) if dilations[axis] == 1 else unknown_dim())
            continue
        padding = 0 if auto_pad == "VALID" else pads[axis] + pads[axis + count]
        room = size + padding - (kernel[axis] - 1) * dilations[axis] - 1
        whole = symbolic.floor_divide(room, stride) + 1
        if view.attr("ceil_mode"):  # a last window that would start past the input does not count
            starts = symbolic.ceil_divide(size + (0 if auto_pad == "VALID" else pads[axis]), stride)
            result.append(symbolic.minimum(symbolic.ceil_divide(room, stride) + 1, starts))
        elif view.operator != "Conv" and stride > 1:  # an oversized pooling window rounds toward zero
            result.append(symbolic.divide(room, stride) + 1)
        else:
            result.append(whole)
    return as_dims(result)


@infers("Conv")
def conv(view: NodeView) -> Fact:
    x, weights = view[0], view[1]
    dims = [unknown_dim() for _ in weights.dims] if x.shape is None else x.shape
    return Fact(x.dtype, [dims[0], weights.dims[0], *_windows(view, dims[2:], weights.dims[2:])])


@infers("ConvTranspose")
def conv_transpose(view: NodeView) -> Fact:
    x, weights, count = view[0], view[1], view[1].rank - 2
    strides, dilations = view.attr("strides") or [1] * count, view.attr("dilations") or [1] * count
    pads, extra = view.attr("pads") or [0] * 2 * count, view.attr("output_padding") or [0] * count
    sizes = [
        (size - 1) * strides[i] + extra[i] + (weights.dims[i + 2] - 1) * dilations[i] + 1 - pads[i] - pads[i + count]
        for i, size in enumerate(x.dims[2:])
    ]
    if given := view.attr("output_shape"):
        sizes = list(given[-count:])
    elif view.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER"):
        sizes = [unknown_dim() for _ in sizes]
    return Fact(x.dtype, [x.dims[0], weights.dims[1] * view.attr("group"), *as_dims(sizes)])


@infers("AveragePool", "LpPool", "MaxPool")
def pool(view: NodeView) -> list[Fact]:
    x = view[0]
    dims = [*x.dims[:2], *_windows(view, x.dims[2:], view.attr("kernel_shape"))]
    return [Fact(x.dtype, dims), Fact(ir.DataType.INT64, dims)]


@infers("Resize", "Upsample")
def resize(view: NodeView) -> Fact:
    x, sizes, scales = view[0], view.input("sizes"), view.input("scales")
    dims = list(x.dims)
    axes = [normal_axis(axis, x.rank) for axis in view.attr("axes") or range(x.rank)]
    new = [unknown_dim() for _ in axes]
    if sizes is not None and sizes.size != 0:
        if sizes.is_followed and view.attr("keep_aspect_ratio_policy", "stretch") == "stretch":
            new = as_dims(sizes.items())
    elif view.attr("coordinate_transformation_mode") != "tf_crop_and_resize" and (scales is None or scales.is_followed):
        new = [_scaled(dims[axis], by) for axis, by in zip(axes, view.formulas("scales") or (), strict=True)]
    for axis, dim in zip(axes, new, strict=True):
        dims[axis] = dim
    return Fact(x.dtype, dims)


def _scaled(dim: Dim, scale: float | None) -> Dim:
    """floor(dim * scale), which runtimes compute in single or in double precision."""
    if scale is None or not 0 < scale < math.inf:
        return unknown_dim()
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= 16:
        return symbolic.floor_divide(dim * numerator, denominator)
    ends = [math.floor(size) for end in bounds(dim) for size in (end * scale, np.float32(end) * np.float32(scale))]
    return unknown_dim(min(ends), max(ends))


@infers("DFT")
def dft(view: NodeView) -> Fact:
    x, dims = view[0], list(view[0].dims)
    (axis,) = view.ints("axis") or [-2]
    onesided, inverse = view.attr("onesided"), view.attr("inverse")
    (length,) = view.formulas("dft_length") or [2 * (dims[axis] - 1) if onesided and inverse else dims[axis]]
    dims[axis] = symbolic.floor_divide(length, 2) + 1 if onesided and not inverse else length
    return Fact(x.dtype, as_dims([*dims[:-1], 1 if onesided and inverse else 2]))
