"""The plugins in TensorRT's own library, read from its open source from 8.5 to 11.1. TensorRT-RTX is left out."""

from __future__ import annotations

_ALWAYS = """
    CustomEmbLayerNormPluginDynamic CustomFCPluginDynamic CustomQKVToContextPluginDynamic
    CustomSkipLayerNormPluginDynamic DecodeBbox3DPlugin DetectionLayer_TRT DisentangledAttention_TRT
    EfficientNMS_Explicit_TF_TRT EfficientNMS_Implicit_TF_TRT EfficientNMS_TRT FlattenConcat_TRT GenerateDetection_TRT
    GridAnchorRect_TRT GridAnchor_TRT GroupNormalizationPlugin InstanceNormalization_TRT MultilevelCropAndResize_TRT
    MultilevelProposeROI_TRT MultiscaleDeformableAttnPlugin_TRT PillarScatterPlugin PriorBox_TRT ProposalLayer_TRT
    PyramidROIAlign_TRT ROIAlign_TRT RPROI_TRT Region_TRT Reorg_TRT ResizeNearest_TRT VoxelGeneratorPlugin
"""
_BEFORE_11 = """
    BatchTilePlugin_TRT BatchedNMSDynamic_TRT BatchedNMS_TRT Clip_TRT CoordConvAC CropAndResize CropAndResizeDynamic
    CustomGeluPluginDynamic LReLU_TRT NMSDynamic_TRT NMS_TRT Normalize_TRT Proposal ProposalDynamic SpecialSlice_TRT
"""
_ONLY_8_5 = "GroupNorm LayerNorm SeqLen2Spatial SplitGeLU fMHA_V2 fMHCA"

# name: {versions of TensorRT: the versions of the plugin that they have}
SHIPPED: dict[str, dict[str, str]] = {
    **{name: {"trt": "1"} for name in _ALWAYS.split()},
    **{name: {"trt<11": "1"} for name in _BEFORE_11.split()},
    **{name: {"trt==8.5": "1"} for name in _ONLY_8_5.split()},
    "CropAndResizeDynamic": {"trt<11": "1", "trt>=10.12": "2"},
    "CustomEmbLayerNormPluginDynamic": {"trt": "1 2 3", "trt>=10.4": "4 5", "trt>=10.6": "6"},
    "CustomQKVToContextPluginDynamic": {"trt": "1 2 3", "trt>=10.5": "4 5 6"},
    "CustomSkipLayerNormPluginDynamic": {"trt": "1 2 3 4", "trt>=10.4": "5 6 7 8"},
    "DisentangledAttention_TRT": {"trt": "1", "trt>=10.11": "2"},
    "EfficientNMS_ONNX_TRT": {"trt<10.16": "1"},
    "InstanceNormalization_TRT": {"trt": "1", "trt>=8.6": "2", "trt>=10.2": "3"},
    "ModulatedDeformConv2d": {"trt>=8.6": "1", "trt>=10.11": "2"},
    "MultiscaleDeformableAttnPlugin_TRT": {"trt": "1", "trt>=10.11": "2"},
    "ROIAlign_TRT": {"trt": "1", "trt>=10.1": "2"},
    "Reorg_TRT": {"trt": "1", "trt>=10": "2"},
    "TopkLastDim": {"trt>=11": "1"},
}
# plugin: the attributes without which it cannot be created
REQUIRED = {
    "EfficientNMS_TRT": "background_class box_coding iou_threshold max_output_boxes score_activation score_threshold"
}
# (plugin, attribute): the versions of TensorRT whose plugin is older than the attribute, and ignores it
IGNORED = {("EfficientNMS_TRT", "class_agnostic"): "trt<8.6"}
