"""Nodes that the parser accepts and translates into another computation."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.facts import NodeView, symbolic
from polyfix.facts.operators.contraction import REDUCTIONS
from polyfix.targets.limits import limit

_MAX_NMS_BOXES = 5000


@limit("Trilu", misread=True, advice="Set `upper` explicitly.")
def trilu_default(node: NodeView) -> bool:
    """Trilu without `upper` keeps the lower triangle, where ONNX keeps the upper one."""
    return "upper" not in node.node.attributes


@limit(
    "GridSample",
    on="trt<11.1 rtx<1.7",
    misread=True,
    advice="Export with opset 19 or lower, where the modes are named bilinear and bicubic.",
)
def grid_sample_mode_name(node: NodeView) -> bool:
    """GridSample's modes `linear` and `cubic`, so named since opset 20, are read as `nearest`."""
    return "mode" in node.node.attributes and node.attr("mode") in ("linear", "cubic")


@limit("RoiAlign", on="trt", misread=True, advice="Set `sampling_ratio` explicitly.")
def roi_align_default_ratio(node: NodeView) -> bool:
    """RoiAlign without `sampling_ratio` takes one sample in each bin, where ONNX adapts their number."""
    return "sampling_ratio" not in node.node.attributes


@limit("Shape", on="trt<9", misread=True, advice="Slice the whole shape instead.")
def shape_range_ignored(node: NodeView) -> bool:
    """Shape ignores `start` and `end`."""
    return bool(node.attr("start")) or node.attr("end") is not None


@limit(*REDUCTIONS, on="trt<9", misread=True, advice="Remove the reduction at export.")
def reduce_noop_ignored(node: NodeView) -> bool:
    """A reduction ignores `noop_with_empty_axes`, and reduces all axes."""
    return bool(node.attr("noop_with_empty_axes")) and not node.ints("axes")


@limit("ReduceL1", "ReduceL2", "ReduceSumSquare", on="trt<9", misread=True, advice="Export with opset 17 or lower.")
def reduce_axes_ignored(node: NodeView) -> bool:
    """The norms ignore `axes` where it is an input, and reduce all axes."""
    return node.input("axes") is not None


@limit("ReduceLogSumExp", on="trt rtx<1.7", misread=True, advice="Subtract the maximum first.")
def log_sum_exp_overflows(node: NodeView) -> bool:
    """ReduceLogSumExp does not subtract the maximum, so it overflows from 89 on in FP32 and from 12 on in FP16."""
    return node[0].dtype is not None and node[0].dtype.is_floating_point()


@limit("Mean", on="trt>=10 rtx", misread=True, advice="Write it as a sum and a division.")
def mean_of_half_precision(node: NodeView) -> bool:
    """Mean on FP16 or BF16 multiplies the sum by the low bits of an FP32 factor, which for two inputs is 0."""
    return node[0].dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@limit(
    "NonMaxSuppression",
    on="trt",
    misread=True,
    advice="Give it a `score_threshold` that fewer boxes pass, or select the best boxes with TopK before it.",
)
def nms_drops_boxes(node: NodeView) -> str | None:
    """Only the best 5,000 boxes of each batch item take part in NonMaxSuppression.

    It is reported where more boxes are certain to come in, and no positive score threshold thins them out.
    """
    boxes = symbolic.bounds(node[0].dims[1])[0]
    if boxes <= _MAX_NMS_BOXES or np.any(np.greater(node.setting("score_threshold", 0), 0)):
        return None
    return f"It gets {boxes:,} boxes."


@limit(
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    misread=True,
    advice="Feed the noise as an input if runs must repeat.",
)
def random_seed_ignored(node: NodeView) -> bool:
    """A random operator ignores its `seed`, so its numbers cannot be reproduced from it."""
    return "seed" in node.node.attributes
