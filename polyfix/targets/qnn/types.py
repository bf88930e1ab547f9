"""The element types that the HTP lacks, or has only at some operators."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.ranges import range_of
from polyfix.facts.schemas import QUANTIZING_OPERATORS
from polyfix.targets.limits import ANY
from polyfix.targets.qnn import NOT_ADDED, htp_limit
from polyfix.targets.tensorrt import types

T = ir.DataType
INTEGERS = (T.INT32, T.INT64)
_PRESENT = {None, T.BOOL, T.FLOAT, T.FLOAT16, *INTEGERS}
_QUANTIZING = {*QUANTIZING_OPERATORS, "QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"}
_RETYPE = "Export the model with another type here."


def can_be_negative(node: NodeView, index: int) -> bool:
    value = node.input_value(index)
    return value is not None and range_of(value, node.facts).lo < 0


@htp_limit(
    ANY,
    like=[types.missing_type],
    error=f"Failed to map Onnx data type to Qnn data type! / Unsupported FP64 data type in graph IO. / {NOT_ADDED}",
    advice=_RETYPE,
)
def htp_missing_type(node: NodeView) -> str | None:
    """Outside quantized operators, the HTP computes only in FLOAT, FLOAT16, INT32, INT64 and BOOL."""
    if node.node.domain or node.operator in _QUANTIZING:
        return None
    present = _PRESENT | {T.UINT8} if node.operator == "Cast" else _PRESENT
    facts = (fact for fact in (*node.inputs, *node.outputs) if fact is not None and fact.dtype not in present)
    return next((f"It works on {fact}." for fact in facts), None)


@htp_limit("Cast", misread=True, advice=_RETYPE)
def htp_cast(node: NodeView) -> bool:
    """A Cast to BOOL gives false for a negative integer, and a Cast from UINT8 to a float gives other numbers."""
    if node.outputs[0].dtype == T.BOOL:
        return node[0].dtype in INTEGERS and can_be_negative(node, 0)
    return node[0].dtype == T.UINT8 and node.outputs[0].dtype in (T.FLOAT, T.FLOAT16)


@htp_limit(
    *("Gemm", "MatMul", "Neg", "PRelu", "Pad", "Pow", "ReduceMean", "Relu", "Resize", "Sign"),
    like=[types.integer_data, types.integer_base],
    error=NOT_ADDED,
    advice=_RETYPE,
)
def htp_integer_data(node: NodeView) -> bool:
    """This operator takes no integers on the HTP."""
    return node[0].dtype in INTEGERS


@htp_limit("Pow", like=[types.integer_exponent], error=NOT_ADDED, advice=_RETYPE)
def htp_integer_exponent(node: NodeView) -> bool:
    """Pow takes no integer exponent on the HTP."""
    return node[1].dtype in INTEGERS and node[0].dtype not in INTEGERS


@htp_limit("Transpose", error=NOT_ADDED, advice=_RETYPE)
def htp_int64_transpose(node: NodeView) -> bool:
    """Transpose takes no INT64 on the HTP."""
    return node[0].dtype == T.INT64


@htp_limit("Equal", "Pad", "ReduceMax", "ReduceMin", "Where", like=[types.bool_data], error=NOT_ADDED, advice=_RETYPE)
def htp_bool_data(node: NodeView) -> bool:
    """This operator takes no booleans on the HTP."""
    return node[1 if node.operator == "Where" else 0].dtype == T.BOOL


@htp_limit("Mod", misread=True, advice="Export it as Div, Mul and Sub.")
def htp_integer_mod(node: NodeView) -> bool:
    """The HTP computes the Mod of integers in FP16, which is wrong past 2,048."""
    return node[0].dtype in INTEGERS
