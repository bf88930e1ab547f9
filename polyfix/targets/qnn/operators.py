"""Operators, and modes of them, that the HTP refuses or gets wrong."""

from __future__ import annotations

import math
import re

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.ranges import range_of
from polyfix.facts.schemas import first_opset
from polyfix.facts.view import normal_axis
from polyfix.targets.limits import ANY
from polyfix.targets.qnn import NOT_ADDED, htp_limit
from polyfix.targets.qnn.patterns import can_overflow, is_in_fused_gelu
from polyfix.targets.qnn.types import INTEGERS, can_be_negative
from polyfix.targets.tensorrt import attention, loops, misread, modes, operators, opsets, recurrent

_NEWEST_OPSET = 24
_MISSING_NAMES = """
    Acos Acosh AffineGrid Asin Asinh Atanh Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow
    CastLike Celu CenterCropPad Col2Im ConvInteger Cosh DFT DeformConv Det Dropout DynamicQuantizeLinear GlobalLpPool
    HammingWindow HannWindow Hardmax ImageDecoder IsInf MatMulInteger MaxUnpool MeanVarianceNormalization
    MelWeightMatrix NegativeLogLikelihoodLoss RNN ReduceL1 ReduceProd ReduceSumSquare Scan Scatter Shrink Sinh
    SoftmaxCrossEntropyLoss Softsign TensorScatter TfIdfVectorizer Trilu
"""
_MISSING = frozenset(_MISSING_NAMES.split())
_CONTRIB = {
    *("DequantizeLinear", "FusedMatMul", "GatherBlockQuantized", "Gelu", "MatMulNBits", "QuantizeLinear", "QuickGelu"),
    "SimplifiedLayerNormalization",
}


def _made_by(node: NodeView, operator: str) -> ir.Node | None:
    """The producer of the first input, if it is this operator."""
    source = None if (value := node.input_value(0)) is None else value.producer()
    return source if source is not None and source.op_type == operator else None


def _is_quantized(node: NodeView) -> bool:
    """The provider then takes other kernels and fusions than those in this table."""
    return _made_by(node, "DequantizeLinear") is not None


@htp_limit(
    ANY,
    like=[operators.missing_operator],
    error="Operators of type `...` are not supported by QNN EP.",
    advice="Export the model without this operator, or leave this part to the CPU.",
)
def htp_missing_operator(node: NodeView) -> bool:
    """The HTP does not have this operator."""
    if node.operator == "Erf":
        return not is_in_fused_gelu(node)
    if node.node.domain or node.signature is None:
        return node.node.op_type not in _CONTRIB and node.node.op_identifier() not in node.facts.model.functions
    is_listed = node.operator in _MISSING or re.search("Sequence|Optional|String", node.operator) is not None
    return is_listed or (first_opset(node.operator) or 0) > _NEWEST_OPSET


@htp_limit("Max", "Mean", "Min", "Sum", error="QNN EP requires Max to have at least 2 inputs.")
def htp_single_operand(node: NodeView) -> bool:
    """This operator needs two inputs or more on the HTP."""
    return len(node.inputs) == 1


@htp_limit("EyeLike", like=[modes.eye_like_dynamic], error="Operators of type `EyeLike` are not supported by QNN EP.")
def htp_eye_like(node: NodeView) -> bool:
    """The HTP does not have EyeLike."""
    return True


@htp_limit("GridSample", like=[modes.grid_sample_volume], error="GridSample does not support mode cubic", misread=True)
def htp_grid_sample(node: NodeView) -> bool:
    """GridSample samples only images on the HTP, has no cubic mode, and rounds ties up in the nearest mode."""
    return node[0].rank != 4 or not node.attr("mode").endswith("linear")


@htp_limit(
    "Loop",
    like=[loops.loop_sizes_vary],
    error="Operators of type `Loop` are not supported by QNN EP.",
    advice="Give the loop a fixed number of iterations, or run its body as a model of its own.",
)
def htp_loop(node: NodeView) -> bool:
    """The HTP does not have Loop."""
    return True


@htp_limit("Mod", error="QNN Mod Op only support fmod == 0 for now.", advice="Export it as x - floor(x / y) * y.")
def htp_float_fmod(node: NodeView) -> bool:
    """Mod of floats has no `fmod=1` on the HTP."""
    return bool(node.attr("fmod")) and node[0].dtype not in (None, *INTEGERS)


@htp_limit("MaxPool", like=[modes.pool_indices], error="QNN Pool only supports 1 output!")
def htp_pool_indices(node: NodeView) -> bool:
    """MaxPool has no Indices output on the HTP."""
    return len(node.node.outputs) > 1


@htp_limit("Clip", "Resize", misread=True, advice="Export the model with opset 11 or later.")
def htp_old_version(node: NodeView) -> bool:
    """The provider reads Clip and Resize as in opset 11, so an older Clip loses its bounds."""
    return node.since < 11


@htp_limit("Gemm", like=[modes.gemm_rank], error="QNN FullyConnected Op only support alpha=1.0.")
def htp_gemm(node: NodeView) -> bool:
    """Gemm takes only matrices on the HTP, and does not scale them."""
    return node[0].rank != 2 or node.attr("alpha") != 1 or node.attr("beta") not in (0, 1)


@htp_limit("Einsum", like=[modes.einsum_form], error="Einsum unsupported equation")
def htp_einsum(node: NodeView) -> bool:
    """The HTP's Einsum is little more than a MatMul."""
    terms, _, result = node.attr("equation").replace(" ", "").partition("->")
    batch, (left, _, right) = result[:-2], terms.partition(",")
    if len(node.inputs) != 2 or not result.isalpha() or len(result) < 2 or node[0].dtype in INTEGERS:
        return True
    inner = left[-1:]
    is_product = inner not in result and (left, right) == (result[:-1] + inner, batch + inner + result[-1])
    return not is_product or node[0].dims[:-2] != node[1].dims[:-2] or node[0].dims[-1] != node[1].dims[-2]


@htp_limit(
    "Attention",
    like=[attention.attention_form],
    error="Attention: boolean attn_mask is not supported / Attention: nonpad_kv_seqlen is not supported by QNN EP",
)
def htp_attention(node: NodeView) -> bool:
    """Attention takes no boolean mask, `nonpad_kv_seqlen` or `softmax_precision` on the HTP."""
    mask = node.input("attn_mask")
    if mask is not None and mask.dtype == ir.DataType.BOOL:
        return True
    return node.input("nonpad_kv_seqlen") is not None or node.attr("softmax_precision") is not None


@htp_limit("Attention", "SpaceToDepth", like=[opsets.attribute_too_new], misread=True)
def htp_ignored_attribute(node: NodeView) -> bool:
    """The provider ignores Attention's window and SpaceToDepth's `mode`."""
    return node.attr("mode") == "CRD" or max(node.attr(f"{side}_window_size", -1) for side in ("left", "right")) >= 0


@htp_limit("LayerNormalization", like=[operators.layer_norm_outputs], error="QNN LayerNorm only support 1 output.")
def htp_layer_norm_outputs(node: NodeView) -> bool:
    """LayerNormalization gives neither the mean nor the inverse deviation on the HTP."""
    return len(node.node.outputs) > 1


@htp_limit(
    "LayerNormalization",
    "RMSNormalization",
    error="QNN LayerNorm on HTP only supports normalization along the last axis.",
)
def htp_norm_axis(node: NodeView) -> bool:
    """The HTP normalizes only along the last axis."""
    return normal_axis(node.attr("axis"), node[0].rank) != node[0].rank - 1


@htp_limit("LpNormalization", "LpPool", like=[modes.norm_order], error="QNN LpPool only supports p=1 or p=2.")
def htp_norm_order(node: NodeView) -> bool:
    """The order `p` is 2 for LpNormalization on the HTP, and 1 or 2 for LpPool."""
    return node.attr("p") not in ((1, 2) if node.operator == "LpPool" else (2,))


@htp_limit("ReduceL2", misread=True, advice="Export it as LpNormalization.")
def htp_length_overflows(node: NodeView) -> bool:
    """ReduceL2 overflows FP16 in its sum of squares, from a result of 256 on."""
    return node[0].dtype not in INTEGERS and not _is_quantized(node) and can_overflow(node, node)


@htp_limit(
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceSum",
    like=[misread.reduce_noop_ignored],
    error="QNN EP: does not support NoOp for reduction operators with empty axes.",
)
def htp_reduce_noop(node: NodeView) -> bool:
    """A reduction needs an axis on the HTP."""
    return bool(node.attr("noop_with_empty_axes")) and not node.ints("axes")


@htp_limit("ArgMax", "ArgMin", error="QNN ArgMax/ArgMin only support select_last_index=0.")
def htp_last_index(node: NodeView) -> bool:
    """ArgMax and ArgMin give only the first index on the HTP."""
    return bool(node.attr("select_last_index"))


@htp_limit("CumSum", error="QNN only supports default value 0 for exclusive attribute")
def htp_cumsum_mode(node: NodeView) -> bool:
    """CumSum is neither exclusive nor reversed on the HTP."""
    return bool(node.attr("exclusive") or node.attr("reverse"))


@htp_limit("GatherND", error="Failed to create GatherND node. / Failed to finalize QNN graph.")
def htp_gather_nd(node: NodeView) -> bool:
    """GatherND takes no BOOL or INT64 data, no `batch_dims` and no indices of 5 axes on the HTP."""
    return node[0].dtype in (ir.DataType.BOOL, ir.DataType.INT64) or node[1].rank > 4 or node.attr("batch_dims", 0) > 0


@htp_limit("GatherElements", "ScatterElements", misread=True)
def htp_negative_index(node: NodeView) -> bool:
    """GatherElements and ScatterElements skip a negative index on the HTP."""
    is_resolved = node.operator == "GatherElements" and node[1].is_constant
    return not is_resolved and can_be_negative(node, 1)


@htp_limit(
    "ScatterElements",
    "ScatterND",
    like=[modes.scatter_reduction],
    error=f"ScatterND does not support reduction max / {NOT_ADDED}",
)
def htp_scatter_reduction(node: NodeView) -> bool:
    """ScatterND can only add or multiply on the HTP, and ScatterElements only overwrites."""
    return node.attr("reduction", "none") not in (("none", "add", "mul") if node.operator == "ScatterND" else ("none",))


@htp_limit("OneHot", like=[modes.one_hot_dynamic_depth], misread=True)
def htp_one_hot(node: NodeView) -> bool:
    """OneHot takes no float indices on the HTP, and skips negative ones."""
    return node[0].dtype not in INTEGERS or can_be_negative(node, 0)


@htp_limit("Pad", error=f"QNN Pad doesn't support axes. / Pad mode only support constant. / {NOT_ADDED}")
def htp_pad_mode(node: NodeView) -> bool:
    """Pad has no `axes`, no wrapping and no negative pads on the HTP."""
    return node.input("axes") is not None or node.attr("mode") == "wrap" or min(node.ints("pads") or [0]) < 0


@htp_limit("GRU", "LSTM", like=[recurrent.recurrent_layout], error="QNN EP doesn't support layout=1 for GRU")
def htp_recurrent_layout(node: NodeView) -> bool:
    """A recurrent operator needs the sequence axis first on the HTP."""
    return node.attr("layout") == 1


@htp_limit(
    "AveragePool",
    "LpPool",
    "MaxPool",
    like=[modes.pool_dilation],
    error="QNN Pool only supports dilations 1! / QNN NPU does not support PoolMax3d!",
)
def htp_pool_mode(node: NodeView) -> bool:
    """Pooling has no dilation on the HTP, and only AveragePool has three spatial axes."""
    most = 3 if node.operator == "AveragePool" else 2
    return len(node.attr("kernel_shape")) > most or max(node.attr("dilations") or [1]) > 1


@htp_limit("AveragePool", misread=True, advice="Export it without padding.")
def htp_padded_average(node: NodeView) -> bool:
    """AveragePool gives wrong values, or crashes, where its window reaches past the data."""
    if _is_quantized(node):
        return False
    kernel, is_same = node.attr("kernel_shape"), node.attr("auto_pad").startswith("SAME")
    if any(node.attr("pads") or ()) or (is_same and max(kernel) > 1):
        return True
    axes = zip(node[0].dims[2:], kernel, node.attr("strides") or [1] * len(kernel), strict=True)
    spares = (isinstance(size, int) and (size - extent) % stride for size, extent, stride in axes)
    return bool(node.attr("ceil_mode")) and any(spares)


@htp_limit("Equal", misread=True)
def htp_infinity_test(node: NodeView) -> bool:
    """What has overflowed on the HTP does not equal infinity, unless it has passed a Relu."""
    is_infinity = node[1].size == 1 and node[1].is_constant and node[1].value in (math.inf, -math.inf)
    return is_infinity and _made_by(node, "Relu") is None


@htp_limit("IsNaN", misread=True)
def htp_nan_guard(node: NodeView) -> bool:
    """Softmax gives no NaN on the HTP for a row that is all minus infinity, so the guard behind it misses that row."""
    if (source := _made_by(node, "Softmax")) is None or source.inputs[0] is None:
        return False
    scores = range_of(source.inputs[0], node.facts)
    return scores.lo == -math.inf and not scores.nan


@htp_limit(
    "Resize",
    like=[modes.resize_mode],
    error="Resize doesn't support anti-aliasing. / Resize does not support coordinate_transformation_mode",
    misread=True,
)
def htp_resize(node: NodeView) -> bool:
    """Resize has no antialiasing or cropping on the HTP, takes its scales from the sizes, and rounds in its own way."""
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
