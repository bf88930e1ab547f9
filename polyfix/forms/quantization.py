"""Forms of QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.facts import NodeView, Unknown
from polyfix.forms.form import form
from polyfix.ir import graphs
from polyfix.ir.traits import DEQUANTIZING, RESHAPING

_T = ir.DataType
_BOTH = ("QuantizeLinear", "DequantizeLinear")
_NATIVE = (_T.INT8, _T.FLOAT8E4M3FN, _T.INT4, _T.FLOAT4E2M1)
INT4_OPSET = 21
# Operators that a quantizer lets work on the codes, since each result is one of the first input's elements.
CODE_MOVES = RESHAPING | {"Gather", "MaxPool", "Slice", "Transpose"}
# Layers that have INT8 kernels, and what may stand between them and the DequantizeLinear of an operand.
QUANTIZED_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
OPERAND_MOVES = RESHAPING | {"Transpose"}


def unmoved(value: ir.Value | None) -> ir.Node | None:
    """The node that computes a layer's operand, before that was only rearranged."""
    while value is not None and (node := value.producer()) is not None:
        if graphs.operator(node) not in OPERAND_MOVES:
            return node
        value = node.inputs[0]
    return None


def layers_reading(source: ir.Value) -> list[ir.Node]:
    """The layers that have this value, rearranged or not, as one of their two operands."""
    values, layers = [source], []
    for value in values:
        for node, place in value.uses():
            values += node.outputs if graphs.operator(node) in OPERAND_MOVES and place == 0 else ()
            layers += [node] * (graphs.operator(node) in QUANTIZED_LAYERS and place < 2)
    return layers


def quantized_type(node: NodeView) -> ir.DataType:
    fact = node[0] if node.node.op_type == "DequantizeLinear" else node.outputs[0]
    if fact.dtype is None:
        raise Unknown("the quantized type is unknown")
    return fact.dtype


def is_dequantized(node: NodeView) -> bool:
    """Whether its data comes from a DequantizeLinear. A compiler then takes other kernels than for floats."""
    return node.producer(0, *DEQUANTIZING) is not None


def _is_zero(node: NodeView) -> bool:
    zero = node.input(2)
    return zero is None or (zero.value is not None and not zero.value.astype(np.float32).any())


def _is_read_as_int8(node: NodeView) -> bool:
    source = node.node if node.operator == "QuantizeLinear" else node.node.inputs[0].producer()  # type: ignore[union-attr]
    return quantized_type(node) == _T.UINT8 and source is not None and graphs.operator(source) == "QuantizeLinear"


def is_weight(node: NodeView) -> bool:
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


@form(*_BOTH)
def asymmetric_quantization(node: NodeView) -> bool:
    """Quantization with a zero point that is not the constant 0."""
    return not _is_zero(node)


@form(*_BOTH)
def unsigned_quantization(node: NodeView) -> bool:
    """Quantization to UINT8 with the zero point 0."""
    return _is_read_as_int8(node) and _is_zero(node)


@form(*_BOTH)
def quantization_type(node: NodeView) -> str | None:
    """Quantization of integers, or to another type than INT8, FP8 (E4M3) or an even number of INT4 or FP4."""
    dtype = quantized_type(node)
    if node.operator == "QuantizeLinear" and node[0].dtype == _T.INT32:
        return "Its input is INT32."
    if dtype not in _NATIVE and not _is_read_as_int8(node):
        return f"Its type is {dtype.name}."
    return "It has an odd number of elements." if dtype.bitwidth == 4 and (node[0].size or 0) % 2 else None


@form(*_BOTH)
def quantization_beyond_int8(node: NodeView) -> bool:
    """Quantization other than from FP32 to INT8 without blocks."""
    return quantized_type(node) in _NATIVE[1:] or node[1].dtype != _T.FLOAT or bool(node.attr("block_size"))


@form(*_BOTH)
def quantization_scale_sign(node: NodeView) -> bool:
    """Quantization to an 8-bit type with a scale that is not positive."""
    return quantized_type(node).bitwidth == 8 and node[1].value is not None and bool((node[1].value <= 0).any())


@form(*_BOTH)
def quantization_granularity(node: NodeView) -> str | None:
    """Quantization with several scales for activations, with blocks other than whole ones of INT4, or with an INT4
    scale that is not positive.
    """
    scale, dtype, block = node[1], quantized_type(node), node.attr("block_size")
    if dtype not in (_T.INT8, _T.INT4):
        return None
    if dtype == _T.INT4 and scale.value is not None and (scale.value <= 0).any():
        return "A scale is not positive."
    if block and (dtype == _T.INT8 or not _has_whole_blocks(node, block)):
        return "It is not a matrix of INT4 in whole blocks."
    return "Its activations have several scales." if scale.size != 1 and not is_weight(node) else None


@form("DequantizeLinear")
def quantized_scalar(node: NodeView) -> bool:
    """A quantized constant that is a scalar."""
    return node.is_initializer(0) and node[0].rank == 0


@form(*CODE_MOVES)
def quantized_table(node: NodeView) -> bool:
    """A lookup or rearrangement of quantized weights ahead of their DequantizeLinear."""
    if node[0].dtype not in (_T.INT8, _T.UINT8) or not node.is_initializer(0) or node.operator == "Identity":
        return False
    uses = node.node.outputs[0].uses()
    return bool(uses) and all(use.node.op_type == "DequantizeLinear" and use.idx == 0 for use in uses)


def _readers(node: NodeView, *operators: str, at: int | None = None) -> list[NodeView]:
    uses = node.node.outputs[0].uses()
    return [NodeView(user, node.facts) for user, index in uses if user.op_type in operators and at in (None, index)]


def _is_before_swish(layer: NodeView) -> bool:
    for node in (layer, *_readers(layer, "BatchNormalization", at=0)):
        gated = {product.node for gate in _readers(node, "Sigmoid") for product in _readers(gate, "Mul")}
        if any(product.node in gated for product in _readers(node, "Mul")):
            return True
    return False


@form(*_BOTH)
def weights_without_kernel(node: NodeView) -> bool:
    """Quantized weights of a ConvTranspose with several scales, or of a depthwise Conv ahead of x * Sigmoid(x)."""
    for weights in _readers(node, "DequantizeLinear", at=0) if node.operator == "QuantizeLinear" else [node]:
        if weights[1].size != 1 and _readers(weights, "ConvTranspose", at=1):
            return True
        layers = _readers(weights, "Conv", at=1)
        if any(layer.attr("group") > 1 and node[0].dims[1] == 1 and _is_before_swish(layer) for layer in layers):
            return True
    return False


QUANTIZATION_FORMS = (
    weights_without_kernel,
    asymmetric_quantization,
    unsigned_quantization,
    quantization_type,
    quantization_beyond_int8,
    quantization_scale_sign,
    quantization_granularity,
    quantized_scalar,
)


@form("DequantizeLinear")
def lone_quantization(node: NodeView) -> bool:
    """A QuantizeLinear and DequantizeLinear with one scale, where no operator before or behind them is quantized."""
    quantize = node.producer(0, "QuantizeLinear")
    if quantize is None or quantize[0].is_constant or node[1].size != 1 or quantize[1].size != 1:
        return False
    source = quantize.node.inputs[0].producer()  # type: ignore[union-attr]
    before = [x.producer() for x in source.inputs if x is not None] if source else []
    readers = node.node.outputs[0].consumers()
    behind = [later for reader in readers for x in reader.outputs for later in x.consumers()]
    around = (each for each in (source, *before, *readers, *behind) if each is not None)
    is_near_unit = any(each.op_type in _BOTH for each in around)
    return quantized_type(node).is_integer() and not is_near_unit and not layers_reading(node.node.outputs[0])
