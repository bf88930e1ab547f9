"""Element types, anywhere or at certain operators."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.facts import Fact, NodeView
from polyfix.facts.control_flow import behind_identities
from polyfix.forms.form import ANY, Finding, form
from polyfix.ir.traits import INTEGER_LAYERS, QUANTIZING_OPERATORS

T = ir.DataType
_CHUNK = 2**20
QUANTIZED_TYPES = frozenset({T.FLOAT8E4M3FN, T.FLOAT8E8M0, T.FLOAT4E2M1, T.INT4})
_DOUBLE, _BFLOAT16, _UINT8, _INT8, _INT64 = T.DOUBLE, T.BFLOAT16, T.UINT8, T.INT8, T.INT64
# Their types are judged by the forms of quantization.
_QUANTIZING = QUANTIZING_OPERATORS | INTEGER_LAYERS | {"DynamicQuantizeLinear"}
# The type of their result is not that of an input.
_SOURCES = {
    *("Bernoulli", "BlackmanWindow", "Cast", "ConstantOfShape", "EyeLike", "HammingWindow", "HannWindow", "If"),
    *("Loop", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Scan"),
}
_SETTLE = "ONNX requires a boolean here. Settle the branch or the loop (--freeze-input, --override-input-shapes)."
INTEGERS = (T.INT32, T.INT64)
HALVES = (T.FLOAT16, T.BFLOAT16)
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def typed_tensors(node: NodeView) -> list[Fact | None]:
    """The tensors whose types the compiler must have."""
    if node.signature is None or node.operator in _QUANTIZING:
        return []
    return [*node.inputs, *node.outputs] if node.operator in _SOURCES else node.inputs  # type: ignore[return-value]


def _has(node: NodeView, dtype: ir.DataType) -> bool:
    for fact in typed_tensors(node):  # noqa: SIM110 - a generator would double the time, on every node of the model
        if fact is not None and fact.dtype is dtype:
            return True
    return False


def fits_float(array: np.ndarray) -> bool:
    """Whether no element becomes infinite as FLOAT, and a single number does not become 0."""
    with np.errstate(over="ignore"):
        if array.size == 1 and array.any() and not array.astype(np.float32).any():
            return False
        chunks = (array.reshape(-1)[start : start + _CHUNK] for start in range(0, array.size, _CHUNK))
        return all(np.array_equal(np.isinf(chunk), np.isinf(chunk.astype(np.float32))) for chunk in chunks)


def overflowing_inputs(node: NodeView) -> list[int]:
    """The INT64 constants among the inputs that INT32 cannot hold."""
    found = []
    for index, fact in enumerate(node.inputs):
        if fact is not None and fact.dtype is _INT64 and fact.stored is not None and (array := fact.value) is not None:
            low, high = (array.item(),) * 2 if array.size == 1 else (array.min(initial=0), array.max(initial=0))
            if low < INT32_MIN or high > INT32_MAX:
                found.append(index)
    return [index for index in found if index or node.operator != "Loop"]  # such a trip count is read as none


@form(ANY)
def missing_type(node: NodeView) -> bool:
    """An element type that the compiler does not have."""
    return True


@form(ANY)
def boolean_tensor(node: NodeView) -> Finding | None:
    """A boolean tensor."""
    for value in (*node.node.inputs, *node.node.outputs):
        if value is not None and value.name and node.facts[value].dtype == ir.DataType.BOOL:
            return Finding(f"'{value.name}' is boolean.", _SETTLE if node.operator in ("If", "Loop") else "")
    return Finding("Its body has a boolean condition.", _SETTLE) if node.operator == "Loop" else None


@form("Cast", "CastLike")
def cast_of_quantized_type(node: NodeView) -> bool:
    """A Cast to or from an 8-bit float or a 4-bit type."""
    return any(fact is not None and fact.dtype in QUANTIZED_TYPES for fact in typed_tensors(node))


@form(ANY, dtype=_DOUBLE)
def double_precision(node: NodeView) -> bool:
    """DOUBLE data."""
    return _has(node, _DOUBLE)


@form(ANY, dtype=_DOUBLE)
def double_constant(node: NodeView) -> bool:
    """A DOUBLE constant beyond the range of FLOAT."""
    for fact in node.inputs:
        if (
            fact is not None
            and fact.dtype is _DOUBLE
            and fact.stored is not None
            and not fits_float(fact.stored.numpy())
        ):
            return True
    return False


@form(ANY, dtype=_BFLOAT16)
def bfloat16_tensor(node: NodeView) -> bool:
    """A tensor of BFLOAT16."""
    return _has(node, _BFLOAT16)


@form(ANY, dtype=_UINT8)
def uint8_inside(node: NodeView) -> bool:
    """UINT8 anywhere but at the model's inputs and outputs."""
    if not _has(node, _UINT8) or node.operator in ("Shape", "Size"):
        return False
    if node.operator not in ("Cast", "Identity"):
        return True
    is_constant = node[0].dtype is _UINT8 and node[0].stored is not None
    return node.outputs[0].dtype is _UINT8 and (is_constant or not node.gives_model_output())


@form("Cast")
def uint8_cast(node: NodeView) -> bool:
    """A Cast between UINT8 and a type other than FLOAT and FLOAT16."""
    types = {node[0].dtype, node.outputs[0].dtype}
    return _UINT8 in types and not types <= {_UINT8, T.FLOAT, T.FLOAT16, None}


@form(ANY, dtype=_INT8)
def int8_constant(node: NodeView) -> bool:
    """An INT8 constant that is read by another node than DequantizeLinear."""
    if not _has(node, _INT8) or node.operator in ("CastLike", "Clip"):
        return False
    if node.operator == "Identity" and not node.gives_model_output():
        return False
    return any(fact is not None and fact.dtype is _INT8 and fact.stored is not None for fact in node.inputs)


@form(ANY)
def int8_arithmetic(node: NodeView) -> bool:
    """Arithmetic on INT8."""
    return _has(node, _INT8) and not int8_clip.test(node)


@form("Clip")
def int8_clip(node: NodeView) -> bool:
    """Clip of INT8 with a constant bound."""
    return node.operator == "Clip" and node[0].dtype is _INT8 and node.is_initializer(1)


@form(ANY, dtype=_INT64)
def int64_constant(node: NodeView) -> str | None:
    """An INT64 constant beyond the range of INT32."""
    if indices := overflowing_inputs(node):
        return f"Input {indices[0]} does not fit."
    if node.operator == "ConstantOfShape" and (fill := node.attr("value")) is not None and fill.dtype == _INT64:
        return None if INT32_MIN <= fill.numpy().item() <= INT32_MAX else "Its value does not fit."
    return None


@form("ArgMax", "ArgMin", "TopK")
def integer_ranking(node: NodeView) -> bool:
    """ArgMax, ArgMin or TopK of integers."""
    return node[0].dtype in INTEGERS


@form(ANY)
def integer_data(node: NodeView) -> bool:
    """INT32 or INT64 data for this operator."""
    return node[0].dtype in INTEGERS


@form("Mod")
def integer_mod(node: NodeView) -> bool:
    """Mod of integers."""
    return node[0].dtype in INTEGERS


@form(ANY)
def int64_data(node: NodeView) -> bool:
    """INT64 data for this operator."""
    return node[0].dtype == T.INT64


@form("Cast", "Gather", "If")
def int64_output(node: NodeView) -> bool:
    """An INT64 output of the model that comes straight from a Gather, an If or a Cast of a float or a boolean."""
    if node.operator == "Cast" and node[0].dtype in INTEGERS:
        return False
    results = [value for value in node.node.outputs if node.facts[value].dtype is _INT64]
    return bool(results) and any(behind_identities(port) in results for port in node.facts.model.graph.outputs)


@form(ANY)
def bool_data(node: NodeView) -> bool:
    """Boolean data for this operator."""
    return node[1 if node.operator == "Where" else 0].dtype is T.BOOL


@form("Pow")
def integer_exponent(node: NodeView) -> bool:
    """Pow of a float with an integer exponent."""
    return node[1].dtype in INTEGERS and node[0].dtype not in INTEGERS


@form(ANY)
def half_data(node: NodeView) -> bool:
    """16-bit float data for this operator."""
    return node[0].dtype in HALVES


@form("BatchNormalization", "GRU", "Gemm", "IsInf", "LSTM", "Pow", "RNN")
def half_beside_float(node: NodeView) -> bool:
    """16-bit float data where the parser brings in an FP32 constant, or Pow of two float types."""
    if node.operator == "Pow":
        return node[0].dtype != node[1].dtype and {node[0].dtype, node[1].dtype} <= {T.FLOAT, *HALVES}
    if node[0].dtype not in HALVES:
        return False
    match node.operator:
        case "BatchNormalization":
            return not all(map(node.is_initializer, range(1, 5)))
        case "Gemm":
            return node.attr("alpha") != 1 or (node.attr("beta") != 1 and node.input(2) is not None)
        case "IsInf":
            return not (node.attr("detect_negative") and node.attr("detect_positive"))
    states = ("initial_h", "initial_c") if node.operator == "LSTM" else ("initial_h",)
    lacks_state = any(node.input(name) is None for name in states)
    return node.operator == "GRU" or lacks_state or node.input("sequence_lens") is not None


@form("Mean")
def half_mean(node: NodeView) -> bool:
    """Mean of 16-bit floats."""
    return node[0].dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


@form(ANY)
def bfloat16_data(node: NodeView) -> bool:
    """BFLOAT16 data for this operator."""
    return node[0].dtype is _BFLOAT16


@form("GridSample")
def grid_of_other_type(node: NodeView) -> bool:
    """GridSample whose data and grid differ in type, with one of 16 bits."""
    return node[0].dtype != node[1].dtype and (node[0].dtype in HALVES or node[1].dtype in HALVES)
