"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import NodeView
from polyfix.facts.view import normal_axis
from polyfix.forms.operators import missing_operator
from polyfix.forms.quantization import (
    CODE_MOVES,
    QUANTIZATION_FORMS,
    layers_reading,
    lone_quantization,
    quantized_table,
    quantized_type,
)
from polyfix.forms.types import int8_constant, uint8_inside
from polyfix.ir import graphs
from polyfix.rules.quantized import codes
from polyfix.rules.quantized.codes import FLOAT, INT8, INT32
from polyfix.rules.support.blocks import scalar

_CURES = (*QUANTIZATION_FORMS, missing_operator)
_KERNEL_LOST = "Layers on the dequantized values run in floating point, not on INT8 kernels."


def _spread(op: Site, view: NodeView, x: Tensor, parameter: Tensor) -> Tensor:
    """A scale or zero point in a shape that broadcasts against x: per tensor, per axis or per block."""
    if parameter.fact.size == 1:
        return op.Reshape(parameter, np.zeros(0, np.int64)) if parameter.rank else parameter
    axis = normal_axis(view.attr("axis", 1), x.rank)
    if block := view.attr("block_size"):
        return op.Gather(parameter, op.Range(0, op.dims(x.shape[axis]), 1) / block, axis=axis)
    return op.Reshape(parameter, [-1] + [1] * (x.rank - 1 - axis))


def _parameters(op: Site, view: NodeView) -> tuple[Tensor, Tensor | None]:
    zero = view.input_value(2)
    return op.tensor(view.input_value(1)), None if zero is None else op.tensor(zero)


def _dequantize(op: Site, view: NodeView, x: Tensor) -> Tensor:
    scale, zero = _parameters(op, view)
    spread = functools.partial(_spread, op, view, x)
    result = codes.centred(op, x, zero, spread) * spread(scale.cast(FLOAT))
    return result.cast(ir.DataType(view.attr("output_dtype") or scale.dtype))


def _readers(op: Site) -> list[NodeView] | None:
    """The readers of this node's output, if all dequantize it in this graph, with parameters that are at hand."""
    output = op.node.outputs[0]
    nodes = output.consumers()
    if output.is_graph_output() or any(graphs.operator(node) != "DequantizeLinear" for node in nodes):
        return None
    views = [NodeView(node, op.facts) for node in nodes if node.graph is op.node.graph]
    ready = all(value is None or op.is_available(value) for node in nodes for value in node.inputs[1:])
    return views if ready and len(views) == len(nodes) else None


def _is_centred(view: NodeView) -> bool:
    """Whether it is the symmetric, signed quantization under other codes."""
    scale, zero, dtype = view[1].value, view.input(2), quantized_type(view)
    if scale is None or zero is None or zero.value is None or dtype not in (ir.DataType.UINT8, ir.DataType.UINT4):
        return False
    return bool((scale > 0).all() and (zero.value.astype(np.int16) == codes.middle(dtype)).all())


def _redo_signed(op: Site, view: NodeView, x: Tensor, dtype: ir.DataType) -> Tensor:
    scale, _ = _parameters(op, view)
    zero = np.zeros(scale.constant.shape, np.int8) if dtype == INT8 else None
    settings = {"output_dtype": None} if view.operator == "QuantizeLinear" else {}
    return op.redo(view, x, scale, zero, **settings)[0]


@rule("QuantizeLinear", cures=QUANTIZATION_FORMS)
def make_quantization_signed(op: Site, x: Tensor) -> dict[ir.Value, Tensor] | None:
    """A Q/DQ pair through UINT8 with zero point 128 is the symmetric INT8 pair, which keeps the INT8 kernels."""
    readers = _readers(op)
    if not readers or quantized_type(op.view) != ir.DataType.UINT8 or not all(map(_is_centred, [op.view, *readers])):
        return None
    signed = _redo_signed(op, op.view, x, INT8)
    return {view.node.outputs[0]: _redo_signed(op, view, signed, INT8) for view in readers}


@rule("DequantizeLinear", cures=QUANTIZATION_FORMS)
def make_weights_signed(op: Site, x: Tensor) -> Tensor | None:
    """Stores unsigned weights whose zero point is the middle of their range as signed ones, with zero point 0."""
    if codes.reader(x) is None or not x.rank or not _is_centred(op.view):
        return None
    signed = codes.signed_weights(op, x)
    return _redo_signed(op, op.view, signed, signed.dtype)


@rule("DequantizeLinear", cures=QUANTIZATION_FORMS)
def fold_quantized_bias(op: Site, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor | None:
    """Stores an INT32 bias as the floats that it stands for. TensorRT's INT8 kernels take their bias so."""
    if x.dtype != INT32 or x.rank > 1 or not all(t is None or t.fact.is_constant for t in (x, scale, zero)):
        return None
    if op.view.attr("block_size"):
        return None
    steps = x.constant if zero is None else x.constant - zero.constant
    values = steps.astype(np.float32) * scale.constant.astype(np.float32)
    return op.const(values.reshape(x.constant.shape), op.outputs[0].dtype)


@rule(*CODE_MOVES, cures=quantized_table)
def dequantize_table_first(op: Site) -> dict[ir.Value, Tensor]:
    """dequantize(table[ids]) = (float(table)[ids] - zero) * scale, for a quantized embedding.

    The table stays 8-bit in the file, behind a DequantizeLinear of scale 1.
    """
    readers = _readers(op)
    op.require(readers, "its result is not only dequantized, or is dequantized in another graph")
    return {view.node.outputs[0]: _dequantize(op, view, op.outputs[0]) for view in readers or ()}


@rule("DequantizeLinear", "com.microsoft::DequantizeLinear", cures=_CURES)
def dequantize_in_float(op: Site, x: Tensor) -> Tensor:
    """dequantize(x) = (x - zero) * scale in FP32, per tensor, per axis or per block.

    Weights of up to 8 bits stay small in the file; 16-bit ones become FP32. A layer that reads the result runs in
    floating point.
    """
    op.cost = _KERNEL_LOST * bool(layers_reading(op.node.outputs[0]))
    if x.fact.is_constant and x.dtype.bitwidth == 16:
        op.detail += " The weights are now stored as FP32."
    return _dequantize(op, op.view, x)


@rule("QuantizeLinear", "com.microsoft::QuantizeLinear", cures=_CURES, finite_only=True)
def quantize_in_float(op: Site, x: Tensor, scale: Tensor, zero: Tensor | None, *, precision: int = 0) -> Tensor:
    """quantize(x) = clip(round(x / scale) + zero) in floating point, per tensor, per axis or per block."""
    dtype, spread = quantized_type(op.view), functools.partial(_spread, op, op.view, x)
    division = ir.DataType(precision) or (scale.dtype if scale.dtype in (x.dtype, FLOAT) else FLOAT)
    division = FLOAT if division == INT32 else division
    steps = (x.cast(division) / spread(scale.cast(division))).cast(FLOAT)
    offset = codes.zero_point(op, zero)
    offset = None if offset is None else spread(offset)
    if dtype.is_integer():
        return codes.saturate(op, steps, offset, dtype)
    return op.Cast(steps if offset is None else steps + offset, to=dtype, saturate=op.view.attr("saturate"))


@rule("DequantizeLinear", cures=lone_quantization, finite_only=True)
def round_in_float(op: Site, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """dequantize(quantize(x)) = clip(round(x / scale)) * scale, with no tensor of integers between."""
    quantize = x.made_by("QuantizeLinear")
    assert quantize is not None
    step, first_zero = _parameters(op, quantize)
    before, after = (0 if each is None else each.constant.item() for each in (first_zero, zero))
    low, high = codes.ends(x.dtype)
    source = op.tensor(quantize.input_value(0)).cast(FLOAT)
    steps = op.Clip(op.Round(source / scalar(op, step).cast(FLOAT)), min=float(low - before), max=float(high - before))
    steps = steps if before == after else steps + (before - after)
    return (steps * scalar(op, scale).cast(FLOAT)).cast(op.outputs[0].dtype)


@rule("Pad", cures=int8_constant)
def pad_codes_in_float(
    op: Site, x: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor | None
) -> list[Tensor] | None:
    """Pads an INT8 tensor with its zero point between a DequantizeLinear and a QuantizeLinear of scale 1."""
    if x.dtype != INT8 or fill is None or x.fact.is_constant:
        return None
    if not fill.constant.any():
        return op.same(x, pads, None, axes)
    return [codes.narrow(op, *op.same(codes.codes(op, x), pads, codes.codes(op, fill), axes))]


@rule("Resize", "Upsample", cures=uint8_inside, grade=Grade.ROUNDING)
def interpolate_bytes_in_float(op: Site, *inputs: Tensor, mode: str) -> Tensor | None:
    """A linear Resize of UINT8 as one of floats, less the fraction.

    ONNX leaves the rounding open, and this is ONNX Runtime's. An engine can be one step off.
    """
    if mode != "linear":
        return None
    x, *settings = inputs
    keeps_channels = x.rank != 4 or x.shape[1] == op.outputs[0].shape[1]
    op.require(keeps_channels and not op.view.attr("antialias"), "ONNX Runtime computes this form in fixed point")
    return codes.typed(op, op.Floor(*op.same(codes.codes(op, x), *settings)), x.dtype)


@rule("DynamicQuantizeLinear", cures=missing_operator, finite_only=True)
def expand_dynamic_quantize(op: Site, x: Tensor) -> list[Tensor]:
    """Computes the range, scale, zero point and codes of DynamicQuantizeLinear in FP32, to the bit.

    An input of all zeros gets the scale 1.
    """
    low = op.Min(op.ReduceMin(x, keepdims=0), 0)
    span = op.Max(op.ReduceMax(x, keepdims=0), 0) - low
    scale = op.Where(op.Equal(span, 0), 1, span / 255)
    zero = op.Round(op.Clip(-low / scale, min=0.0, max=255.0))
    return [codes.saturate(op, x / scale, zero, ir.DataType.UINT8), scale, codes.typed(op, zero, ir.DataType.UINT8)]
