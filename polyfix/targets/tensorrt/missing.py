"""The operators and element types that the parser has no importer for."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.forms.form import Finding
from polyfix.forms.types import QUANTIZED_TYPES, typed_tensors
from polyfix.ir.schemas import first_opset

_NEWEST_OPSET = 24
_NEVER = """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im Compress
    ConcatFromSequence ConvInteger Det DynamicQuantizeLinear ImageDecoder MatMulInteger MaxRoiPool MaxUnpool
    MelWeightMatrix Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement QLinearConv
    QLinearMatMul RegexFullMatch SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence StringConcat StringNormalizer StringSplit
    TfIdfVectorizer Unique
"""
MISSING = dict.fromkeys(_NEVER.split(), "trt rtx") | {
    "Attention": "trt<10.14",
    "BlackmanWindow": "trt<10.4",
    "CastLike": "trt<10",
    "DFT": "trt<11.2 rtx",
    "DeformConv": "trt<10.1 rtx",
    "Gelu": "trt<10",
    "GroupNormalization": "trt<8.6",
    "HammingWindow": "trt<10.4",
    "HannWindow": "trt<10.4",
    "Hardmax": "trt<10",
    "IsInf": "trt<8.6",
    "LayerNormalization": "trt<8.6",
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

T = ir.DataType
_TYPES = {None, T.BOOL, T.FLOAT, T.FLOAT16, T.BFLOAT16, T.DOUBLE, T.INT8, T.UINT8, T.INT32, T.INT64, *QUANTIZED_TYPES}


def lacks_operator(node: NodeView) -> bool | Finding:
    """It is asked about an operator of `MISSING` only in the versions that are listed there."""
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


def lacks_type(node: NodeView) -> str | None:
    for fact in typed_tensors(node):
        if fact is not None and fact.dtype not in _TYPES:
            return f"It works on {fact}."
    return None
