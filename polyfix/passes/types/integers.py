"""Small and unsigned integers, computed in INT32 or INT64 with their own wrap-around."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import onnx_ir as ir

from polyfix.authoring import Builder, Change, NeedsOpset, Tensor, Workspace, model_pass
from polyfix.facts import NodeView
from polyfix.forms.types import (
    cast_of_quantized_type,
    int8_arithmetic,
    int8_clip,
    int8_constant,
    missing_type,
    uint8_inside,
)
from polyfix.ir import graphs
from polyfix.ir.traits import CASTS, QUANTIZING_OPERATORS, TYPE_BLIND
from polyfix.passes.types.groups import Group, carry, holds_containers, linked_groups
from polyfix.rules.support.blocks import integer_ends, wrapped

T = ir.DataType
_FORMS = (missing_type, cast_of_quantized_type, uint8_inside, int8_constant, int8_arithmetic, int8_clip)
_CARRIERS = dict.fromkeys((T.INT2, T.UINT2, T.INT4, T.UINT4, T.INT8, T.UINT8, T.INT16, T.UINT16), T.INT32) | {
    T.UINT32: T.INT64,
    T.UINT64: T.INT64,
}
_ORDERING = {
    *("ArgMax", "ArgMin", "Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "ReduceMax"),
    *("ReduceMin", "TopK"),
}
_WRAPPING = {
    *("Abs", "Add", "CumSum", "Div", "Einsum", "Gemm", "MatMul", "Mul", "Neg", "PRelu", "ReduceL1", "ReduceProd"),
    *("ReduceSum", "ReduceSumSquare", "Sub"),
}
_SCATTERING = ("ScatterElements", "ScatterND")
_SELECTING = TYPE_BLIND | CASTS | _ORDERING | {"MaxPool", "Scatter"}
_SIGN_BIT = -(2**63)


@model_pass(helps=_FORMS)
def widen_integers(work: Workspace) -> Iterator[Change | NeedsOpset]:
    """Computes small and unsigned integers in INT32 or INT64, and wraps each result as its own type would.

    UINT8 and INT8 inputs and outputs keep their type and are cast at the edge; UINT8 that is only
    moved and compared is held in FLOAT. An input or output of a type that the target lacks changes
    to the wider one. UINT64 becomes the INT64 with the same bits, so 2^63 and more read as negative
    there. TensorRT 8.6 has nothing to hold UINT32 and UINT64. Tensors that are linked to a quantizing
    operator, a plugin or an operator whose rounding ONNX leaves open (cubic Resize) stay as they are.
    """
    for dtype in sorted(_CARRIERS.keys() & work.facts.types()):
        if _CARRIERS[dtype] in work.target.absent_types:
            continue
        _copy_shared_zero_points(work, dtype)
        chosen = [group for group in linked_groups(work, dtype) if _needs_widening(work, group)]
        if chosen and work.opset < 10:
            yield NeedsOpset("Mod", 10)
        elif chosen:
            for group in chosen:
                carrier = T.FLOAT if dtype == T.UINT8 and all(map(_is_selecting, group.views)) else _CARRIERS[dtype]
                keep = dtype == T.UINT8 or (dtype == T.INT8 and dtype not in work.target.absent_types)
                mend = functools.partial(_mend, dtype=dtype, carrier=carrier)
                yield from carry(work, group, carrier, mend, keep_ports=keep)
            work.learn()


def _copy_shared_zero_points(work: Workspace, dtype: ir.DataType) -> None:
    """A constant that is both a zero point and a plain number would tie the arithmetic to the quantization."""
    for node in graphs.walk(work.model.graph):
        zero = node.inputs[2] if graphs.operator(node) in QUANTIZING_OPERATORS and len(node.inputs) > 2 else None
        if zero is None or work.facts[zero].dtype != dtype or (array := work.facts[zero].value) is None:
            continue
        if any(graphs.operator(user) in _WRAPPING | _SELECTING for user in zero.consumers()):
            node.replace_input_with(2, work.adopt(ir.Value(const_value=ir.Tensor(array))))


def _needs_widening(work: Workspace, group: Group) -> bool:
    if not all(_can_widen(view, group.dtype) for view in group.views):
        return False
    refusals = (refusal for view in group.views for refusal in work.target.refusals(view))
    return group.dtype not in (T.INT8, T.UINT8) or any(refusal.limit.form in _FORMS for refusal in refusals)


def _is_selecting(view: NodeView) -> bool:
    """Whether each result is one of the inputs' values, or tells something of them."""
    if view.operator in _SCATTERING:
        return view.attr("reduction", "none") == "none"
    if view.operator in ("GridSample", "Resize", "Upsample"):
        return view.attr("mode") == "nearest" and not view.attr("extrapolation_value")
    return view.operator in _SELECTING


def _can_widen(view: NodeView, dtype: ir.DataType) -> bool:
    if holds_containers(view) or (view.operator in CASTS and view[0].dtype in (None, T.STRING)):
        return False
    if view.operator == "Gemm" and (view.attr("alpha"), view.attr("beta")) != (1, 1):
        return False
    if dtype == T.UINT64 and view.operator in ("Abs", "PRelu", "ReduceL1", "Sign"):
        return False
    if view.operator in _SCATTERING:
        return view.attr("reduction", "none") in ("none", "add", "mul")
    return _is_selecting(view) or view.operator in (*_WRAPPING, "Mod", "Pow", "Range", "Relu", "Sign")


def _mend(op: Builder, view: NodeView, dtype: ir.DataType, carrier: ir.DataType) -> list[Tensor] | None:
    if view.operator in CASTS:
        return _cast(op, view, dtype, carrier)
    if dtype == T.UINT64:
        return _unsigned_64(op, view)
    exact_bits = 8 if op.work.target.computes_in_fp16 else 16  # in the target's FLOAT
    if view.operator in ("MaxPool", "Resize") and dtype.bitwidth <= exact_bits and carrier != T.FLOAT:
        x, *rest = (None if value is None else op.tensor(value) for value in view.node.inputs)
        y, *others = op.redo(view, op.Cast(x, to=T.FLOAT), *rest)
        return [y.cast(carrier), *others]
    if view.operator in ("ReduceMax", "ReduceMin") and not view[0].size and op.work.opset >= 12:
        low, high = integer_ends(dtype)  # what the empty set gives
        return [op.Max(*op.redo(view), low) if view.operator == "ReduceMax" else op.Min(*op.redo(view), high)]
    stays_in_range = view.operator in ("Abs", "Div") and not dtype.is_signed()
    if (view.operator in _WRAPPING and not stays_in_range) or view.attr("reduction") in ("add", "mul"):
        return [wrapped(op, op.redo(view)[0], dtype)]
    return None


def _cast(op: Builder, view: NodeView, dtype: ir.DataType, carrier: ir.DataType) -> list[Tensor] | None:
    x, source = op.tensor(view.node.inputs[0]), view[0].dtype
    result = op.tensor(view.node.outputs[0]).dtype
    assert source is not None
    if source == dtype:
        if dtype == T.UINT64 and result.is_floating_point():
            high = op.Div(x, 2**32)  # the halves keep their digits where x is negative
            unsigned = (high + 2**32).cast(T.FLOAT) * 2.0**32 + (x - high * 2**32).cast(T.FLOAT)
            return [op.Where(x < 0, unsigned, x.cast(T.FLOAT)).cast(result)]
        if carrier == T.FLOAT and result not in (T.FLOAT, T.INT32, T.INT64) and result.is_integer():
            return [x.cast(T.INT32).cast(result)]  # a float that is out of range would not wrap
        return [op.Identity(x)] if result == carrier else None
    if dtype == T.UINT64:
        if not source.is_floating_point():
            return None
        x = x if source == T.DOUBLE else x.cast(T.FLOAT)
        return [op.Where(x < 2.0**63, x, x - 2.0**64).cast(carrier)]
    (low, high), is_whole = integer_ends(dtype), source.is_integer() or source == T.BOOL
    if is_whole and low <= integer_ends(source)[0] and integer_ends(source)[1] <= high:
        return None
    wide = T.INT64 if is_whole and source.bitwidth == 64 else _CARRIERS[dtype]
    return [wrapped(op, x.cast(wide), dtype).cast(carrier)]


def _unsigned_64(op: Builder, view: NodeView) -> list[Tensor] | None:
    """Sums and products have the same bits as signed ones. Flipping the sign bit makes the signed order unsigned."""
    if view.operator not in (*_ORDERING, "Div", "Mod"):
        return None
    inputs = [None if value is None else op.tensor(value) for value in view.node.inputs]
    if view.operator in ("Div", "Mod"):
        a, b = map(op.tensor, view.node.inputs)
        quotient = _unsigned_quotient(op, a, b)
        return [quotient if view.operator == "Div" else a - quotient * b]
    flipped = [
        x + _SIGN_BIT if x is not None and fact is not None and fact.dtype == T.UINT64 else x
        for x, fact in zip(inputs, view.inputs, strict=True)
    ]
    first, *others = op.redo(view, *flipped)
    gives_values = view.operator.endswith(("Max", "Min", "Clip", "TopK")) and not view.operator.startswith("Arg")
    return [first + _SIGN_BIT if gives_values else first, *others]


def _unsigned_quotient(op: Builder, a: Tensor, b: Tensor) -> Tensor:
    """Half of a is a signed number. Twice its quotient is at most one short."""
    half = op.Where(a < 0, (a + _SIGN_BIT) / 2 + 2**62, a / 2)
    estimate = op.Where(b < 0, 0, half / b * 2)
    is_exact = (a - estimate * b) + _SIGN_BIT < b + _SIGN_BIT
    return op.Where(is_exact, estimate, estimate + 1)
