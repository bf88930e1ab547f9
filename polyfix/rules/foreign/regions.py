"""Other libraries' RoiAlign."""

from __future__ import annotations

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import INT64, cut, unsqueeze

_HALF_PIXEL_OPSET = 16


def _roi_align(
    op: Site, x: Tensor, boxes: Tensor, images: Tensor, scale: float, is_aligned: int, mode: str = "avg", fine: int = 0
) -> Tensor:
    """With `fine`, each bin is cut into that many along each axis, with one sample in each."""
    op.require_opset(_HALF_PIXEL_OPSET, "RoiAlign with `coordinate_transformation_mode`")
    sizes = {name: op.view.attr(name, 1) * (fine or 1) for name in ("output_height", "output_width")}
    return op.RoiAlign(
        x,
        boxes,
        images.cast(INT64),
        coordinate_transformation_mode="half_pixel" if is_aligned else "output_half_pixel",
        mode=mode,
        sampling_ratio=1 if fine else max(op.view.attr("sampling_ratio", 0), 0),
        spatial_scale=float(scale),
        **sizes,
    )


def _as_mmcv(op: Site, x: Tensor, boxes: Tensor, images: Tensor, scale: float, is_max: bool) -> Tensor:
    """mmcv takes the maximum of the interpolated samples, and ONNX that of the terms of their interpolation."""
    is_aligned, samples = op.view.attr("aligned", 1), op.view.attr("sampling_ratio", 0)
    if not is_max:
        return _roi_align(op, x, boxes, images, scale, is_aligned)
    op.require(samples > 0, "it cannot take the maximum of a number of samples that depends on the data")
    fine = _roi_align(op, x, boxes, images, scale, is_aligned, fine=samples)
    return op.MaxPool(fine, kernel_shape=[samples] * 2, strides=[samples] * 2)


@rule("*::MMCVRoiAlign", cures=missing_operator)
def adopt_roi_align(op: Site, x: Tensor, rois: Tensor, *, mode: str = "avg", spatial_scale: float = 1) -> Tensor:
    """mmcv's RoiAlign is the standard one, with each region's image in a first column."""
    return _as_mmcv(op, x, cut(op, rois, 1, 5, 1), op.Gather(rois, op.const(0), axis=1), spatial_scale, mode == "max")


@rule("*::ROIAlign_TRT", cures=missing_operator)
def adopt_roi_align_plugin(
    op: Site,
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    mode: int = 1,
    spatial_scale: float = 1,
    coordinate_transformation_mode: int = 1,
) -> Tensor:
    """TensorRT's plugin is the standard RoiAlign, with numbers for the modes."""
    return _roi_align(op, x, boxes, images, spatial_scale, coordinate_transformation_mode, "avg" if mode else "max")


@rule("*::MMCVMultiLevelRoiAlign", cures=missing_operator, cost="Every level pools all the regions.")
def roi_align_each_level(
    op: Site,
    rois: Tensor,
    *levels: Tensor,
    featmap_strides: list[float],
    finest_scale: int = 56,
    roi_scale_factor: float = -1,
    pool_mode: int = 1,
) -> Tensor:
    """A RoiAlign on each level of the pyramid, of which a region keeps the one that its size calls for."""
    op.require(len(featmap_strides or ()) == len(levels), "it has not one stride for each level")
    images, low, high = op.Gather(rois, op.const(0), axis=1), cut(op, rois, 1, 3, 1), cut(op, rois, 3, 5, 1)
    sides = high - low
    size = op.Sqrt(cut(op, sides, 0, 1, 1) * cut(op, sides, 1, 2, 1)) / finest_scale + 1e-6
    if roi_scale_factor > 0:
        middle, half = (low + high) * 0.5, (sides + 1) * (roi_scale_factor / 2) - 0.5
        low, high = middle - half, middle + half
    boxes = op.Concat(low, op.Max(low, high), axis=1)
    y = _as_mmcv(op, levels[0], boxes, images, 1 / featmap_strides[0], not pool_mode)
    for level in range(1, len(levels)):
        pooled = _as_mmcv(op, levels[level], boxes, images, 1 / featmap_strides[level], not pool_mode)
        y = op.Where(unsqueeze(op, size >= 2**level, after=2), pooled, y)
    return y
