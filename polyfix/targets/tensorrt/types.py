"""The element types that TensorRT lacks, or has only in some places."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.facts import Fact, NodeView
from polyfix.facts.operators.contraction import REDUCTIONS
from polyfix.targets.limits import ANY, TENSORRT, limit
from polyfix.targets.tensorrt.modes import einsum_form, tensor_scatter_form

T = ir.DataType
MAX_RANK = 8
_CHUNK = 2**20
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

_QUANTIZED = frozenset({T.FLOAT8E4M3FN, T.FLOAT8E8M0, T.FLOAT4E2M1, T.INT4})
_PRESENT = {T.BOOL, T.FLOAT, T.FLOAT16, T.BFLOAT16, T.DOUBLE, T.INT8, T.UINT8, T.INT32, T.INT64, *_QUANTIZED}
_ABSENT = frozenset(T) - _PRESENT
_INTEGERS = (T.INT32, T.INT64)
_HALVES = (T.FLOAT16, T.BFLOAT16)
_DOUBLE, _BFLOAT16, _UINT8, _INT8, _INT64 = T.DOUBLE, T.BFLOAT16, T.UINT8, T.INT8, T.INT64
# Their limits are those of quantization.
_QUANTIZING = {
    *("ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv"),
    *("QLinearMatMul", "QuantizeLinear"),
}
# The type of their result is not that of an input.
_SOURCES = {
    *("Bernoulli", "BlackmanWindow", "Cast", "ConstantOfShape", "EyeLike", "HammingWindow", "HannWindow", "If"),
    *("Loop", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Scan"),
}
_ARITHMETIC = ("Abs", "Add", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Where")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_RETYPE = "Export the model with another type here."


def _facts(node: NodeView) -> list[Fact | None]:
    """The tensors whose types the compiler must have."""
    if node.signature is None or node.operator in _QUANTIZING:
        return []
    return [*node.inputs, *node.outputs] if node.operator in _SOURCES else node.inputs  # type: ignore[return-value]


def _has(node: NodeView, dtype: ir.DataType) -> bool:
    for fact in _facts(node):  # noqa: SIM110 - a generator would double the time, on every node of the model
        if fact is not None and fact.dtype is dtype:
            return True
    return False


@limit(
    ANY,
    error="Failed to convert ONNX date type to TensorRT data type / Unsupported data type for the Cast operator!",
    advice=_RETYPE,
)
def missing_type(node: NodeView) -> str | None:
    """The compiler does not have this element type."""
    for fact in _facts(node):
        if fact is not None and fact.dtype in _ABSENT:
            return f"It works on {fact}."
    return None


@limit(
    "Cast",
    "CastLike",
    error="has datatype FP8 but is not produced by IPluginLayer / has datatype Int4 but is not consumed by",
    advice="Use QuantizeLinear and DequantizeLinear.",
)
def cast_of_quantized_type(node: NodeView) -> bool:
    """The 8-bit floats and the 4-bit types exist only between QuantizeLinear and DequantizeLinear."""
    return any(fact is not None and fact.dtype in _QUANTIZED for fact in _facts(node))


@limit(
    ANY,
    on="trt",
    error="Your ONNX model has been generated with double-typed weights, while TensorRT does not natively support",
    advice="Export the model in FLOAT.",
    misread=True,
)
def double_precision(node: NodeView) -> bool:
    """DOUBLE is computed as FLOAT, and inputs and outputs are bound as FLOAT."""
    return _has(node, _DOUBLE)


def fits_float(array: np.ndarray) -> bool:
    """Whether no element becomes infinite as FLOAT, and a single number does not become 0."""
    with np.errstate(over="ignore"):
        if array.size == 1 and array.any() and not array.astype(np.float32).any():
            return False
        chunks = (array.reshape(-1)[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))
        return all(np.array_equal(np.isinf(chunk), np.isinf(chunk.astype(np.float32))) for chunk in chunks)


@limit(
    ANY,
    error="One or more weights outside the range of FLOAT was clamped",
    advice="Scale the computation into FLOAT's range.",
    misread=True,
)
def double_constant(node: NodeView) -> bool:
    """A DOUBLE constant is stored as FLOAT, whose range it is beyond."""
    for fact in node.inputs:
        if (
            fact is not None
            and fact.dtype is _DOUBLE
            and fact.stored is not None
            and not fits_float(fact.stored.numpy())
        ):
            return True
    return False


@limit(ANY, on="trt<9", error="Unsupported ONNX data type: BFLOAT16", advice=_RETYPE)
def missing_bfloat16(node: NodeView) -> bool:
    """The compiler does not have BFLOAT16."""
    return _has(node, _BFLOAT16)


@limit(
    ANY,
    error="Found unsupported input type of UINT8 / TensorRT does not support UINT8 types for intermediate tensors",
    advice="Cast a UINT8 input at once, and to UINT8 only for an output.",
)
def uint8_inside(node: NodeView) -> bool:
    """UINT8 is only for the model's inputs and outputs."""
    if not _has(node, _UINT8) or node.operator in ("Shape", "Size"):
        return False
    if node.operator not in ("Cast", "Identity"):
        return True
    is_constant = node[0].dtype is _UINT8 and node[0].stored is not None
    return node.outputs[0].dtype is _UINT8 and (is_constant or not _gives_port(node))


def _gives_port(node: NodeView) -> bool:
    result = node.node.outputs[0]
    return result.is_graph_output() and result.graph is node.facts.model.graph


@limit("Cast", on="trt<10")
def uint8_cast(node: NodeView) -> bool:
    """UINT8 can be cast only to and from FLOAT and FLOAT16."""
    types = {node[0].dtype, node.outputs[0].dtype}
    return _UINT8 in types and not types <= {_UINT8, T.FLOAT, T.FLOAT16, None}


@limit(ANY, error="Quantized constant is only allowed before DQ or PLUGIN_V2 or kPLUGIN_V3 node", advice=_RETYPE)
def int8_constant(node: NodeView) -> bool:
    """An INT8 constant counts as quantized, and may feed only DequantizeLinear."""
    if not _has(node, _INT8) or node.operator in ("CastLike", "Clip"):
        return False
    if node.operator == "Identity" and not _gives_port(node):
        return False
    return any(fact is not None and fact.dtype is _INT8 and fact.stored is not None for fact in node.inputs)


@limit(
    dict.fromkeys((*_ARITHMETIC, *_COMPARISONS), "trt<10"),
    *("Clip", "Einsum", "GridSample", "Mod"),
    error="The current input type is INT8",
    advice=_RETYPE,
)
def int8_arithmetic(node: NodeView) -> bool:
    """INT8 is a quantized type, which this operator does not compute with."""
    is_activation = node.operator == "Clip" and node.is_initializer(1)
    return _has(node, _INT8) and not is_activation


def overflowing_inputs(node: NodeView) -> list[int]:
    """The INT64 constants among the inputs that INT32 cannot hold."""
    found = []
    for index, fact in enumerate(node.inputs):
        if fact is not None and fact.dtype is _INT64 and fact.stored is not None and (array := fact.value) is not None:
            low, high = (array.item(),) * 2 if array.size == 1 else (array.min(initial=0), array.max(initial=0))
            if low < INT32_MIN or high > INT32_MAX:
                found.append(index)
    return [index for index in found if index or node.operator != "Loop"]  # such a trip count is read as none


@limit(
    ANY,
    on="trt<9",
    error="One or more weights outside the range of INT32 was clamped",
    advice="TensorRT 10 computes in INT64.",
    misread=True,
)
def int64_constant(node: NodeView) -> str | None:
    """INT64 is computed as INT32, and a constant beyond its range is clamped."""
    if indices := overflowing_inputs(node):
        return f"Input {indices[0]} does not fit."
    if node.operator == "ConstantOfShape" and (fill := node.attr("value")) is not None and fill.dtype == _INT64:
        return None if INT32_MIN <= fill.numpy().item() <= INT32_MAX else "Its value does not fit."
    return None


@limit("ArgMax", "ArgMin", "TopK", on="trt<10", error="using FLOAT32 precision to run an INT32 TopK", misread=True)
def integers_ranked_as_floats(node: NodeView) -> bool:
    """Integers are ranked as FLOAT, in which those over 16,777,216 are rounded."""
    return node[0].dtype in _INTEGERS


@limit(
    *("Gemm", "GridSample", "MatMul", "PRelu", "ReduceL2", "Relu", "Resize", "Upsample"),
    error="Found unsupported input type of INT32",
    advice=_RETYPE,
)
def integer_data(node: NodeView) -> bool:
    """This operator takes no integers."""
    return node[0].dtype in _INTEGERS


@limit(
    dict.fromkeys(REDUCTIONS, TENSORRT),
    *("DepthToSpace", "GridSample", "Resize", "SpaceToDepth", "Upsample"),
    error="Found unsupported input type of BOOL",
    advice=_RETYPE,
)
def bool_data(node: NodeView) -> bool:
    """This operator takes no booleans."""
    return node[0].dtype is T.BOOL


@limit("Pow", on="trt<10.12", advice=_RETYPE)
def integer_base(node: NodeView) -> bool:
    """Pow takes no integer base."""
    return node[0].dtype in _INTEGERS


@limit("Pow", on="trt<10.8", advice=_RETYPE)
def integer_exponent(node: NodeView) -> bool:
    """Pow takes no integer exponent."""
    return node[1].dtype in _INTEGERS and node[0].dtype not in _INTEGERS


@limit(
    "Celu",
    "MeanVarianceNormalization",
    "Range",
    error="ElementWiseOperation SUM must have same input types / only supports int32, int64, and float input types",
)
def half_data(node: NodeView) -> bool:
    """This operator takes no 16-bit floats."""
    return node[0].dtype in _HALVES


@limit(
    *("ConvTranspose", "GRU", "GlobalLpPool", "HardSwish", "LpNormalization", "Mish"),
    on="trt>=10 rtx",
    error="The current type = BF16 / Could not infer output types for operation",
)
def bfloat16_data(node: NodeView) -> bool:
    """This operator takes no BFLOAT16."""
    return node[0].dtype is _BFLOAT16


@limit("GridSample", error="IGridSampleLayer `input` and `grid` must be of same type")
def grid_of_other_type(node: NodeView) -> bool:
    """GridSample needs its data and its grid in one type."""
    return node[0].dtype != node[1].dtype and (node[0].dtype in _HALVES or node[1].dtype in _HALVES)


@limit("Einsum", error="Found unsupported input type of INT32", advice=_RETYPE, like=[einsum_form])
def integer_einsum(node: NodeView) -> bool:
    """Einsum takes no integers."""
    return node[0].dtype in _INTEGERS


@limit(
    "TensorScatter",
    on="trt>=10.15 rtx",
    error="The cache tensor must be a network input / The output tensor must be a network output",
    like=[tensor_scatter_form],
)
def tensor_scatter_cache(node: NodeView) -> bool:
    """TensorScatter updates only a cache of floats and of static length that is the model's input and output."""
    is_port = node.node.inputs[0] in node.facts.model.graph.inputs and _gives_port(node)
    return not (is_port and node[0].dtype in (T.FLOAT, *_HALVES) and isinstance(node[0].dims[-2], int))


@limit(
    *["Expand", "Gather", "GatherND", "OneHot", "Reshape", "Transpose", "Unsqueeze"],
    error="would produce a tensor with rank greater than Dims::MAX_DIMS",
    advice="Merge neighbouring axes before the export.",
)
def rank_too_high(node: NodeView) -> bool:
    """A tensor has at most 8 axes."""
    return len(node.facts[node.node.outputs[0]].shape or ()) > MAX_RANK
