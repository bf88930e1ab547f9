"""Plugins of TensorRT and of mmdeploy. One that a target keeps must not hide the shapes behind it."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts.fact import Fact, Unknown
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView

INT32 = ir.DataType.INT32


def _count(view: NodeView, name: str) -> int:
    if not isinstance(count := view.attr(name), int) or count < 1:
        raise Unknown(f"`{name}` is not a positive number")
    return count


@infers("DeformConv", "*::MMCVDeformConv2d", "*::MMCVModulatedDeformConv2d", "*::ModulatedDeformConv2d")
def deform_conv(view: NodeView) -> Fact:
    weights, offset = {"DeformConv": (1, 2), "MMCVDeformConv2d": (2, 1)}.get(view.node.op_type, (3, 1))
    return Fact(view[0].dtype, [view[0].dims[0], view[weights].dims[0], *view[offset].dims[2:]])


@infers("mmcv::grid_sampler", "mmdeploy::grid_sampler")
def grid_sampler(view: NodeView) -> Fact:
    return Fact(view[0].dtype, [*view[0].dims[:2], *view[1].dims[1:-1]])


@infers("*::MMCVMultiScaleDeformableAttention", "*::MultiscaleDeformableAttnPlugin_TRT")
def deformable_attention(view: NodeView) -> Fact:
    batch, _, heads, depth = view[0].dims
    features = [heads * depth] if view.node.op_type.startswith("MMCV") else [heads, depth]
    return Fact(view[0].dtype, [batch, view[3].dims[1], *features])


@infers("*::MMCVRoiAlign", "*::MMCVMultiLevelRoiAlign", "*::ROIAlign_TRT")
def roi_align(view: NodeView) -> Fact:
    x, rois = (view[1], view[0]) if "MultiLevel" in view.node.op_type else (view[0], view[1])
    return Fact(x.dtype, [rois.dims[0], x.dims[1], _count(view, "output_height"), _count(view, "output_width")])


@infers("*::EfficientNMS_TRT", "*::BatchedNMS_TRT", "*::BatchedNMSDynamic_TRT")
def detections(view: NodeView) -> list[Fact]:
    dtype, batch, is_efficient = view[0].dtype, view[0].dims[0], view.node.op_type.startswith("Efficient")
    rows = [batch, _count(view, "max_output_boxes" if is_efficient else "keepTopK")]
    count = Fact(INT32, [batch] if view.node.op_type == "BatchedNMS_TRT" else [batch, 1])
    return [count, Fact(dtype, [*rows, 4]), Fact(dtype, rows), Fact(INT32 if is_efficient else dtype, rows)]


@infers("*::TRTBatchedNMS")
def mmdeploy_detections(view: NodeView) -> list[Fact]:
    rows = [view[0].dims[0], _count(view, "keep_topk")]
    return [Fact(view[0].dtype, [*rows, 5]), Fact(INT32, rows), Fact(INT32, rows)]


@infers("*::TRTInstanceNormalization", "*::InstanceNormalization_TRT")
def instance_norm(view: NodeView) -> Fact:
    return Fact(view[0].dtype, view[0].shape)


@infers("*::GatherTopk")
def gather_top_k(view: NodeView) -> Fact:
    return Fact(view[0].dtype, [*view[1].dims, *view[0].dims[view[1].rank :]])


@infers("*::GridPriorsTRT")
def grid_priors(view: NodeView) -> Fact:
    return Fact(view[0].dtype, [view[0].dims[0] * view[1].dims[0] * view[2].dims[0], 4])
