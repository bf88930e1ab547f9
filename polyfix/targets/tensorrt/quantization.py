"""QuantizeLinear and DequantizeLinear, which TensorRT has only in their symmetric, signed forms."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import NodeView, Unknown
from polyfix.targets.limits import limit

_T = ir.DataType
_BOTH = ("QuantizeLinear", "DequantizeLinear")
_NATIVE = (_T.INT8, _T.FLOAT8E4M3FN, _T.INT4, _T.FLOAT4E2M1)
_SYMMETRIC = "Quantize to symmetric INT8: in ONNX Runtime, QInt8 with ActivationSymmetric and WeightSymmetric."

WITH_INT4, INT4_OPSET = "trt>=10 rtx", 21
# Operators that only select or reorder the elements of their first input.
MOVES = ("Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


def quantized_type(node: NodeView) -> ir.DataType:
    fact = node[0] if node.node.op_type == "DequantizeLinear" else node.outputs[0]
    if fact.dtype is None:
        raise Unknown("the quantized type is unknown")
    return fact.dtype


def _is_zero(node: NodeView) -> bool:
    zero = node.input(2)
    return zero is None or (zero.value is not None and not zero.value.astype(np.float32).any())


def _is_read_as_int8(node: NodeView) -> bool:
    source = node.node if node.operator == "QuantizeLinear" else node.node.inputs[0].producer()  # type: ignore[union-attr]
    return quantized_type(node) == _T.UINT8 and source is not None and graphs.operator(source) == "QuantizeLinear"


def _is_weight(node: NodeView) -> bool:
    """Whether its input follows from initializers alone. Facts never fold Q/DQ or large tensors."""
    pending, seen = [node.node.inputs[0]], set()
    while pending:
        if (value := pending.pop()) is None or value in seen or node.facts[value].is_constant:
            continue
        seen.add(value)
        if (source := value.producer()) is None or graphs.bodies(source):
            return False
        pending += source.inputs
    return True


def _has_whole_blocks(node: NodeView, block: int) -> bool:
    size = node[0].dims[node.attr("axis")]
    return node[0].rank == 2 and isinstance(size, int) and size % block == 0


@limit(*_BOTH, error="shiftIsAllZeros(zeroPoint): Non-zero zero point is not supported", advice=_SYMMETRIC)
def asymmetric_quantization(node: NodeView) -> bool:
    """A zero point must be the constant 0."""
    return not _is_zero(node)


@limit(*_BOTH, advice=_SYMMETRIC, misread=True)
def unsigned_quantization(node: NodeView) -> bool:
    """Quantization to UINT8 is read as INT8, so it saturates at 127 and lets negative values through."""
    return _is_read_as_int8(node) and _is_zero(node)


@limit(
    *_BOTH,
    error="input has type Int32 but must have type FP8, FP4, Int4, Int8 / Found unsupported input type of UINT8",
    advice=_SYMMETRIC + " QuantizeBias=False leaves biases as floats.",
)
def quantization_type(node: NodeView) -> str | None:
    """Only floats are quantized, and only to INT8, FP8 (E4M3), or an even number of INT4 or FP4."""
    dtype = quantized_type(node)
    if node.operator == "QuantizeLinear" and node[0].dtype == _T.INT32:
        return "Its input is INT32."
    if dtype not in _NATIVE and not _is_read_as_int8(node):
        return f"Its type is {dtype.name}."
    return "It has an odd number of elements." if dtype.bitwidth == 4 and (node[0].size or 0) % 2 else None


@limit(*_BOTH, on="trt<10", error="Failed to convert ONNX date type to TensorRT data type", advice=_SYMMETRIC)
def quantization_needs_trt10(node: NodeView) -> bool:
    """Quantization is from FP32 to INT8, without blocks."""
    return quantized_type(node) in _NATIVE[1:] or node[1].dtype != _T.FLOAT or bool(node.attr("block_size"))


@limit(*_BOTH, error="Scale coefficients must all be positive", advice="Calibrate on data that reaches each channel.")
def quantization_scale_sign(node: NodeView) -> bool:
    """The scale of an 8-bit type must be positive."""
    return quantized_type(node).bitwidth == 8 and node[1].value is not None and bool((node[1].value <= 0).any())


@limit(
    *_BOTH,
    on="trt",
    error="Scale coefficients must all be positive / Inferred block size is not an integer",
    advice="Quantize activations per tensor, and weights per channel or to INT4 in whole blocks.",
)
def quantization_granularity(node: NodeView) -> str | None:
    """Scales are positive. Only weights have one per channel, and INT8 has none per block."""
    scale, dtype, block = node[1], quantized_type(node), node.attr("block_size")
    if dtype not in (_T.INT8, _T.INT4):
        return None
    if dtype == _T.INT4 and scale.value is not None and (scale.value <= 0).any():
        return "A scale is not positive."
    if block and (dtype == _T.INT8 or not _has_whole_blocks(node, block)):
        return "It is not a matrix of INT4 in whole blocks."
    return "Its activations have several scales." if scale.size != 1 and not _is_weight(node) else None


_ONLY_BEFORE_DQ = "Quantized constant is only allowed before DQ or PLUGIN_V2 or kPLUGIN_V3 node"


@limit("DequantizeLinear", error=_ONLY_BEFORE_DQ)
def quantized_scalar(node: NodeView) -> bool:
    """A quantized constant cannot be a scalar."""
    return node.is_initializer(0) and node[0].rank == 0


@limit(*MOVES, error=_ONLY_BEFORE_DQ, advice="Leave embeddings out of the quantization.")
def quantized_table(node: NodeView) -> bool:
    """Quantized weights must be dequantized before anything else reads them."""
    if node[0].dtype not in (_T.INT8, _T.UINT8) or not node.is_initializer(0) or node.operator == "Identity":
        return False
    uses = node.node.outputs[0].uses()
    return bool(uses) and all(use.node.op_type == "DequantizeLinear" and use.idx == 0 for use in uses)


QUANTIZATION_LIMITS = (
    asymmetric_quantization,
    unsigned_quantization,
    quantization_type,
    quantization_needs_trt10,
    quantization_scale_sign,
    quantization_granularity,
    quantized_scalar,
)
