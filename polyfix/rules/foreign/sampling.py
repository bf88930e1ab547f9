"""Operators that read a feature map at computed places."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import INT64, clamp, is_inside, positions, reshape, unsqueeze, widened
from polyfix.rules.support.windows import kernel_of

_DEFORM_CONV_OPSET = 19
_GRID_MODES_OPSET = 20


def deform_conv(op: Site, *inputs: Tensor | None, pads: Sequence[int], **settings: Any) -> Tensor:
    """A DeformConv that pads both ends of each axis alike.

    For a target that cannot read its opset, the node is built all the same, and deform-conv-by-gather takes it next.
    """
    weights = inputs[1]
    assert weights is not None
    settings |= {"pads": [*pads, *pads], "kernel_shape": kernel_of(weights)}
    if _DEFORM_CONV_OPSET in op.target.opsets or op.work.opset >= _DEFORM_CONV_OPSET:
        return op.DeformConv(*inputs, **settings)
    attributes = ir.convenience.convert_attributes(settings)
    return op.add(ir.Node("", "DeformConv", [None if x is None else x.value for x in inputs], attributes))[0]


def _pair(setting: int | Sequence[int]) -> list[int]:
    """For the height and the width. mmdeploy writes each of the two paddings twice."""
    return [setting] * 2 if isinstance(setting, int) else [setting[0], setting[-1]]


@rule("*::MMCVDeformConv2d", "*::MMCVModulatedDeformConv2d", "*::ModulatedDeformConv2d", cures=missing_operator)
def adopt_deform_conv(op: Site, x: Tensor, offset: Tensor, *rest: Tensor | None) -> Tensor:
    """The deformable convolutions of mmcv and of TensorRT's plugin are DeformConv, with the inputs in another order."""
    attr = op.view.attr
    mask, weights, bias, *_ = (*rest, None) if "Modulated" in op.node.op_type else (None, *rest, None)
    pads = _pair(attr("padding", 0))
    return deform_conv(
        op,
        *(x, weights, offset, None if bias is None or bias.fact.size == 0 else bias, mask),
        pads=pads,
        strides=_pair(attr("stride", 1)),
        dilations=_pair(attr("dilation", 1)),
        group=attr("groups", attr("group", 1)),
        offset_group=attr("deform_groups", attr("deformable_group", 1)),
    )


def grid_sample(op: Site, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: int) -> Tensor:
    """The two modes are PyTorch's numbers for them."""
    op.require(mode in range(3) and padding in range(3), "PyTorch has no such mode")
    if x.rank != 4:
        op.require_opset(_GRID_MODES_OPSET, "GridSample of a volume")
    name = ("bilinear", "nearest", "bicubic")[mode]
    return op.GridSample(
        x,
        grid,
        mode=name.removeprefix("bi") if op.work.opset >= _GRID_MODES_OPSET else name,
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=int(align_corners),
    )


@rule("mmcv::grid_sampler", "mmdeploy::grid_sampler", cures=missing_operator)
def adopt_grid_sampler(
    op: Site, x: Tensor, grid: Tensor, *, interpolation_mode: int = 0, padding_mode: int = 0, align_corners: int = 0
) -> Tensor:
    """`grid_sampler` is GridSample, with numbers for the modes."""
    return grid_sample(op, x, grid, interpolation_mode, padding_mode, align_corners)


@rule(
    "*::MMCVMultiScaleDeformableAttention",
    "*::MultiscaleDeformableAttnPlugin_TRT",
    cures=missing_operator,
    grade=Grade.ROUNDING,
    tolerance=1e-4,
    finite_only=True,
)
def deformable_attention_by_gather(
    op: Site, value: Tensor, sizes: Tensor, starts: Tensor, places: Tensor, weights: Tensor
) -> Tensor:
    """Gathers the four pixels around each sampling point of each level, and adds them by their weights.

    The levels' sizes may be computed at run time. Each corner takes the memory of the output times levels x points.
    """
    (batch, length, heads, depth), queries = value.shape, places.shape[1]
    table, places = reshape(op, widened(value), [batch * length * heads, depth]), widened(places)
    height, width = (op.Gather(sizes.cast(INT64), [axis], axis=1) for axis in (0, 1))
    ends = []  # on each axis, the two pixels and their shares, as [batch, query, head, level, point]
    for column, size in ((1, height), (0, width)):
        extent = size.cast(places.dtype)
        place = clamp(op, op.Gather(places, op.const(column), axis=5) * extent - 0.5, -1, extent)
        low = op.Floor(place)
        pairs = [(low.cast(INT64), 1 - (place - low)), (low.cast(INT64) + 1, place - low)]
        ends.append([(clamp(op, at, 0, size - 1), op.Where(is_inside(at, size), share, 0)) for at, share in pairs])
    first = positions(op, batch, after=4) * length + unsqueeze(op, starts.cast(INT64), after=1)
    head, terms = positions(op, heads, after=2), []
    for (row, down), (pixel, across) in itertools.product(*ends):
        pixels = op.Gather(table, (first + row * width + pixel) * heads + head)
        terms.append(pixels * unsqueeze(op, down * across * widened(weights), after=1))
    y = op.ReduceSum(functools.reduce(operator.add, terms), axes=[3, 4], keepdims=0).cast(value.dtype)
    return reshape(op, y, [batch, queries, heads * depth]) if op.node.op_type.startswith("MMCV") else y
