"""Forms of the operators that resize, sample or select from images."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.facts import NodeView, symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.form import form
from polyfix.ir import graphs
from polyfix.ir.provenance import origin
from polyfix.ir.traits import RECURRENT

_MAX_NMS_BOXES = 5000


@form("Resize")
def resize_mode(node: NodeView) -> str | None:
    """Resize with antialiasing or an aspect ratio policy."""
    if node.attr("antialias"):
        return "It has `antialias`."
    policy = node.attr("keep_aspect_ratio_policy", "stretch")
    return None if policy == "stretch" else f"Its policy is `{policy}`."


@form("Resize")
def resize_coordinates(node: NodeView) -> str | None:
    """Resize that crops, has `half_pixel_symmetric`, or has `tf_half_pixel_for_nn` with `sizes` or with other than
    the default rounding.
    """
    coordinates = node.attr("coordinate_transformation_mode")
    if coordinates == "tf_half_pixel_for_nn" and node.attr("nearest_mode") != "round_prefer_floor":
        return f"It rounds by `{node.attr('nearest_mode')}`."
    if coordinates == "tf_half_pixel_for_nn" and (sizes := node.input("sizes")) is not None and sizes.size != 0:
        return "It has `sizes`."
    is_refused = coordinates in ("half_pixel_symmetric", "tf_crop_and_resize")
    return f"Its coordinates are `{coordinates}`." if is_refused else None


@form("Resize")
def resize_outer_axes(node: NodeView) -> bool:
    """Resize that interpolates along more than the last three axes, or cubically along more than two."""
    if node.attr("mode") == "nearest":
        return False
    fixed = max(node[0].rank - (2 if node.attr("mode") == "cubic" else 3), 0)
    pairs = zip(node[0].dims[:fixed], node.outputs[0].dims, strict=False)
    if any(symbolic.equal(before, after) is False for before, after in pairs):
        return True
    scales = zip(node.attr("axes") or range(node[0].rank), node.setting("scales") or (), strict=False)
    return any(scale != 1 and normal_axis(axis, node[0].rank) < fixed for axis, scale in scales)


@form("Resize")
def resize_after_loop(node: NodeView) -> str | None:
    """Resize along a dynamic axis of a tensor with fewer than four axes, behind a loop or a recurrent layer."""
    pairs = zip(node[0].dims, node.outputs[0].dims, strict=True)
    if node[0].rank >= 4 or all(old == new or (isinstance(old, int) and isinstance(new, int)) for old, new in pairs):
        return None
    loop = _loop_behind(node.input_value(0))
    return None if loop is None else f"It follows the {loop.op_type} '{origin(loop)}'."


def _loop_behind(value: ir.Value | None) -> ir.Node | None:
    """One whose result goes into the value, and not only into its shape."""
    pending, seen = [value], set()
    while pending:
        if (value := pending.pop()) is None or (node := value.producer()) is None or node in seen:
            continue
        seen.add(node)
        if graphs.operator(node) in (*RECURRENT, "Loop", "Scan"):
            return node
        if graphs.operator(node) not in ("Shape", "Size"):
            pending += node.inputs
    return None


@form("Resize")
def resize_beyond_space(node: NodeView) -> bool:
    """Resize of the batch or the channels, or of a tensor without spatial axes."""
    pairs = zip(node[0].dims[:2], node.outputs[0].dims, strict=False)
    return node[0].rank < 3 or any(symbolic.equal(before, after) is False for before, after in pairs)


@form("Resize")
def interpolated_volume(node: NodeView) -> bool:
    """Resize that interpolates a tensor of five axes."""
    return node[0].rank == 5 and node.attr("mode") != "nearest"


@form("Resize")
def resize_axes(node: NodeView) -> bool:
    """Resize with `axes`."""
    return node.attr("axes") is not None


@form("Resize")
def resize_axes_unfilled(node: NodeView) -> bool:
    """Resize with `axes`, and with computed `scales` or with constant `sizes` on a dynamic shape."""
    if node.attr("axes") is None:
        return False
    if node.input("sizes") is None:
        return not node.is_initializer("scales")
    return node.is_initializer("sizes") and (node.facts.has_dynamic_inputs or node[0].size is None)


@form("Resize")
def resize_beyond_sizes(node: NodeView) -> bool:
    """Resize with antialiasing or cropping, with scales that its sizes do not imply, or with a rounding that
    matters.
    """
    coordinates = node.attr("coordinate_transformation_mode", "asymmetric")
    if node.attr("antialias") or coordinates in ("half_pixel_symmetric", "tf_crop_and_resize"):
        return True
    before, after = node[0].dims, node.outputs[0].dims
    if not node[0].size or not node.outputs[0].size:
        return False
    ratios = [new / old for old, new in zip(before, after, strict=True)]  # type: ignore[operator]
    scales = zip(node.attr("axes") or range(len(before)), node.setting("scales") or (), strict=False)
    if any(abs(ratios[axis] - scale) > 1e-6 for axis, scale in scales):
        return True
    if node.attr("mode") != "nearest":
        return coordinates == "pytorch_half_pixel" and any(
            new == 1 != old for old, new in zip(before, after, strict=True)
        )
    rounding = node.attr("nearest_mode", "floor")
    repeats = (
        coordinates.endswith("half_pixel") and rounding.startswith("round") and all(each % 1 == 0 for each in ratios)
    )
    return not repeats and (coordinates, rounding) != ("asymmetric", "floor")


@form("GridSample")
def grid_sample_volume(node: NodeView) -> bool:
    """GridSample of a volume."""
    return node[0].rank == 5


@form("GridSample")
def grid_sample_rank(node: NodeView) -> bool:
    """GridSample of a line, or over more than three spatial axes."""
    return node[0].rank not in (4, 5)


@form("GridSample")
def grid_sample_mode_name(node: NodeView) -> bool:
    """GridSample with the mode `linear` or `cubic`, so named since opset 20."""
    return "mode" in node.node.attributes and node.attr("mode") in ("linear", "cubic")


@form("GridSample")
def grid_sample_beyond_bilinear(node: NodeView) -> bool:
    """GridSample that is not a linear interpolation of an image."""
    return node[0].rank != 4 or not node.attr("mode").endswith("linear")


@form("RoiAlign")
def roi_align_default_ratio(node: NodeView) -> bool:
    """RoiAlign without `sampling_ratio`."""
    return "sampling_ratio" not in node.node.attributes


@form("DeformConv")
def deform_conv_form(node: NodeView) -> bool:
    """DeformConv over more than two spatial axes, or with uneven pads."""
    pads = list(node.attr("pads") or ())
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :] or node[0].rank > 4


@form("NonMaxSuppression")
def nms_of_many_boxes(node: NodeView) -> str | None:
    """NonMaxSuppression that is certain to get over 5,000 boxes, with no score threshold to thin them out."""
    boxes = symbolic.bounds(node[0].dims[1])[0]
    if boxes <= _MAX_NMS_BOXES or np.any(np.greater(node.setting("score_threshold", 0), 0)):
        return None
    return f"It gets {boxes:,} boxes."
