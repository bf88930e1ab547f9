"""The operators and element types that the HTP does not have."""

from __future__ import annotations

import re

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.forms.spelled_out import fused_gelu
from polyfix.ir.schemas import first_opset
from polyfix.ir.traits import INTEGER_LAYERS, QUANTIZING_OPERATORS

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

T = ir.DataType
_TYPES = {None, T.BOOL, T.FLOAT, T.FLOAT16, T.INT32, T.INT64}
_QUANTIZING = QUANTIZING_OPERATORS | INTEGER_LAYERS


def lacks_operator(node: NodeView) -> bool:
    if node.operator == "Erf":
        return fused_gelu(node) is None
    if node.node.domain or node.signature is None:
        is_contrib = node.node.op_type in _CONTRIB and node.node.domain in ("", "com.microsoft")
        return not is_contrib and node.node.op_identifier() not in node.facts.model.functions
    is_listed = node.operator in _MISSING or re.search("Sequence|Optional|String", node.operator) is not None
    return is_listed or (first_opset(node.operator) or 0) > _NEWEST_OPSET


def lacks_type(node: NodeView) -> str | None:
    if node.node.domain or node.operator in _QUANTIZING:
        return None
    present = _TYPES | {T.UINT8} if node.operator in ("Cast", "Reshape") else _TYPES
    facts = (fact for fact in (*node.inputs, *node.outputs) if fact is not None and fact.dtype not in present)
    return next((f"It works on {fact}." for fact in facts), None)
