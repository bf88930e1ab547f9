"""Operators, and versions of them, for which the parser has no importer."""

from __future__ import annotations

from polyfix.facts import NodeView
from polyfix.facts.schemas import first_opset
from polyfix.targets.limits import ANY, TENSORRT, Finding, limit

_NEWEST_OPSET = 24

_NEVER = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence ConvInteger Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv
    QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique
"""
MISSING = dict.fromkeys(_NEVER.split(), TENSORRT) | {
    "Attention": "trt<10.14",
    "BlackmanWindow": "trt<10.4",
    "CastLike": "trt<10",
    "DFT": "trt<11.2 rtx",
    "DeformConv": "trt<10.1 rtx",
    "Gelu": "trt<10",
    "HammingWindow": "trt<10.4",
    "HannWindow": "trt<10.4",
    "Hardmax": "trt<10",
    "Mish": "trt<10",
    "NonMaxSuppression": "rtx",
    "RMSNormalization": "trt<10.15",
    "RoiAlign": "rtx",
    "RotaryEmbedding": "trt<10.15",
    "STFT": "trt<10.5",
    "Swish": "trt<11 rtx<1.7",
    "TensorScatter": "trt<10.15",
    "SimplifiedLayerNormalization": "trt rtx<1.7",
    "com.microsoft::Gelu": "trt rtx<1.7",
    "com.microsoft::MultiHeadAttention": "trt rtx<1.7",
    "com.microsoft::SkipSimplifiedLayerNormalization": "trt rtx<1.7",
}


@limit(
    MISSING,
    ANY,
    error="No importer registered for op / Plugin not found, are the plugin name, version, and namespace correct?",
    advice="Export the model without this operator, or load a plugin for it.",
)
def missing_operator(node: NodeView) -> bool | Finding:
    """The compiler does not have this operator."""
    if node.operator in MISSING:
        return True
    if node.node.op_identifier() in node.facts.model.functions:
        return False
    if node.node.domain == "com.microsoft.nchwc":
        advice = "Start from the model before ONNX Runtime's optimizer, or save it at the level ORT_ENABLE_EXTENDED."
        return Finding("Its weights are laid out for one CPU.", advice)
    if node.node.domain or node.signature is None:
        return Finding("It is not a standard ONNX operator.", "TensorRT needs a plugin of this name.")
    return (first_opset(node.operator) or 0) > _NEWEST_OPSET


@limit(ANY, on="trt<9", error="No importer registered for op")
def local_function(node: NodeView) -> bool:
    """The parser does not read a model's local functions."""
    return node.node.op_identifier() in node.facts.model.functions


@limit("GroupNormalization", on="trt<10.9", misread=True)
def group_norm_per_channel(node: NodeView) -> bool:
    """The parser takes GroupNormalization's scale and bias per group, and since opset 21 they are per channel."""
    return node.since >= 21


@limit("GroupNormalization", error="Input to normalization should be at least 3D")
def group_norm_rank(node: NodeView) -> bool:
    """GroupNormalization needs a spatial axis."""
    return node[0].rank < 3


@limit(
    "LayerNormalization", error="This version of TensorRT doesn't support mode than 1 outputs for LayerNormalization"
)
def layer_norm_outputs(node: NodeView) -> bool:
    """LayerNormalization gives neither the mean nor the inverse deviation."""
    return len(node.node.outputs) > 1


@limit(
    "BatchNormalization",
    error="This version of TensorRT does not support training_mode == 1 in BatchNormalization",
    advice="Export the model in evaluation mode.",
)
def batch_norm_training(node: NodeView) -> bool:
    """BatchNormalization has no training mode, and one output."""
    return bool(node.attr("training_mode")) or len(node.node.outputs) > 1
