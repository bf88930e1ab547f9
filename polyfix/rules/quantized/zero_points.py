"""Keeps the INT8 kernels of layers whose operands are quantized with a zero point.

A compiler picks such a kernel only where both operands come from a symmetric DequantizeLinear. An operand with a zero
point is a symmetric one less a constant, and the layer is linear, so that constant's share can be taken out afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.authoring.registry import limited_by
from polyfix.facts import NodeView
from polyfix.forms.quantization import (
    OPERAND_MOVES,
    QUANTIZATION_FORMS,
    asymmetric_quantization,
    is_weight,
    layers_reading,
    unmoved,
)
from polyfix.ir import graphs
from polyfix.ir.provenance import RULE_KEY
from polyfix.rules.quantized import accumulate, codes
from polyfix.rules.quantized.codes import FLOAT, INT8

FOLD, CENTRE = "fold-zero-points", "centre-codes"
_SERVED = ("Conv", "Gemm", "MatMul")
_NOT_BYTES = "an operand is not quantized to 8 bits"
_ALONG_SUM = "an operand has several scales along an axis that is summed"
_ROUNDS = "The sum rounds otherwise, which a later quantizer can turn into a whole step."
_ONLY_SYMMETRIC = limited_by(asymmetric_quantization)


class Operand(NamedTuple):
    """The operand is `(symmetric - offset) * ratio`, and those two broadcast against it.

    `symmetric` is INT8 codes times `step`. That is a power of two near the real scale, so that sums are exact in FP32
    as well as on an INT8 kernel, and of their usual size. `values` are its elements, if they are known.
    """

    symmetric: Tensor
    step: np.float32
    offset: np.ndarray
    ratio: np.ndarray
    values: np.ndarray | None


def _is_plain(view: NodeView) -> bool:
    """Whether a DequantizeLinear takes 8 bits to FP32, by constants and without blocks."""
    scale, zero = view[1], view.input(2)
    if view[0].dtype not in (INT8, ir.DataType.UINT8) or not view[0].shape or view.attr("block_size"):
        return False
    if scale.dtype != FLOAT or view.attr("output_dtype") not in (None, 0, FLOAT):
        return False
    if scale.value is None or (zero is not None and zero.value is None):
        return False
    return bool(((scale.value > 0) & np.isfinite(scale.value)).all())


def _is_centred(node: ir.Node | None) -> bool:
    return node is not None and node.op_type == "Mul" and node.metadata_props.get(RULE_KEY) == CENTRE


def _is_quantized(value: ir.Value | None) -> bool:
    source = unmoved(value)
    return _is_centred(source) or (source is not None and graphs.operator(source) == "DequantizeLinear")


def _along_axis(view: NodeView, parameter: np.ndarray) -> np.ndarray:
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape([-1] + [1] * (view[0].rank - 1 - view.attr("axis", 1) % view[0].rank))


@rule("DequantizeLinear", cures=QUANTIZATION_FORMS, needs=_ONLY_SYMMETRIC)
def centre_codes(op: Site, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor | None:
    """dequantize(x) = (c - z) * scale, where c and z are x and the zero point moved to the INT8 range.

    It serves the operands of Conv, Gemm and MatMul, and `fold-zero-points` then takes z out of the layer.
    """
    layers = layers_reading(op.node.outputs[0])
    if not any(layer.op_type in _SERVED and all(map(_is_quantized, layer.inputs[:2])) for layer in layers):
        return None
    if not _is_plain(op.view) or (scale.fact.size != 1 and not is_weight(op.view)):
        return None
    offset = np.float32(0 if zero is None else zero.constant) - np.float32(codes.middle(x.dtype))
    signed = accumulate.signed(op, x)
    if not offset.any():
        return op.same(signed, scale, np.zeros(scale.constant.shape, np.int8))[0]
    return (codes.widen(op, signed) - _along_axis(op.view, np.asarray(offset))) * _along_axis(op.view, scale.constant)


def _values(op: Site, signed: Tensor) -> np.ndarray | None:
    """The codes of stored weights, or of float weights behind their QuantizeLinear."""
    if (read := codes.reader(signed)) is not None:
        return read()
    quantizer = signed.made_by("QuantizeLinear")
    if quantizer is None or (read := codes.reader(op.tensor(quantizer.node.inputs[0]))) is None:
        return None
    scale = None if op.target.refusals(quantizer) else quantizer[1].value
    return None if scale is None else np.clip(np.rint(read() / _along_axis(quantizer, scale)), -128, 127)


def _rearranged(op: Site, move: NodeView) -> Operand:
    first, *rest = (None if value is None else op.tensor(value) for value in move.node.inputs)
    assert first is not None
    inner = _operand(op, first)
    symmetric = op.redo(move, inner.symmetric, *rest)[0]
    if move.operator != "Transpose":
        op.require(inner.ratio.ndim == 0, "an operand with several scales is reshaped")
        return inner._replace(symmetric=symmetric, values=None)

    def turned(array: np.ndarray) -> np.ndarray:
        return _of_rank(array, first.rank).transpose(move.attr("perm")) if array.ndim else array

    values = None if inner.values is None else turned(inner.values)
    return Operand(symmetric, inner.step, turned(inner.offset), turned(inner.ratio), values)


def _of_rank(array: np.ndarray, rank: int) -> np.ndarray:
    return array.reshape((1,) * (rank - array.ndim) + array.shape)


def _operand(op: Site, x: Tensor) -> Operand:
    if (move := x.made_by(*OPERAND_MOVES)) is not None:
        return _rearranged(op, move)
    if (source := x.made_by("DequantizeLinear")) is not None:
        op.require(_is_plain(source) and not op.target.refusals(source), _NOT_BYTES)
        scale, zero = _along_axis(source, op.tensor(source.node.inputs[1]).constant), np.zeros(())
    else:
        product = x.made_by("Mul")
        difference = product.producer(0, "Sub") if product and _is_centred(product.node) else None
        source = difference.producer(0, "DequantizeLinear") if difference else None
        if not (product and difference and source and np.all(source[1].value == 1)):
            op.decline(_NOT_BYTES)
        scale, zero = (op.tensor(view.node.inputs[1]).constant for view in (product, difference))
    signed, step = op.tensor(source.node.inputs[0]), np.float32(2 ** np.round(np.log2(scale.max())))
    offset, ratio = np.asarray(zero.astype(np.float64) * step), np.asarray(scale.astype(np.float64) / step)
    values = None if (known := _values(op, signed)) is None else known * step
    return Operand(op.DequantizeLinear(signed, step, np.int8(0)), step, offset, ratio, values)


def _total(op: Site, operand: Operand, axes: Sequence[int]) -> Tensor | np.ndarray:
    if operand.values is not None:
        return operand.values.sum(tuple(axes), np.float64, keepdims=True)
    return op.ReduceSum(operand.symmetric, axes=[axis % operand.symmetric.rank for axis in axes], keepdims=1)


def _conv(op: Site, x: Operand, w: Operand, bias: Tensor | None) -> Tensor:
    data, weights, settings = x.symmetric, w.symmetric, dict[str, None]()
    rank, kernel = weights.rank, op.tensor(op.node.inputs[1])
    op.require(x.ratio.ndim == 0 and w.ratio.size == len(_of_rank(w.ratio, rank)), _ALONG_SUM)
    if x.offset and (pads := accumulate.padding(op, kernel)) is not None:
        padded = op.QuantizeLinear(op.Pad(data, pads, np.float32(x.offset)), x.step, np.int8(0))
        data, settings = op.DequantizeLinear(padded, x.step, np.int8(0)), {"pads": None, "auto_pad": None}

    def by_channel(vector: Tensor | np.ndarray) -> Tensor:
        if isinstance(vector, Tensor):
            return accumulate.per_channel(op, vector, rank)
        return op.const(vector.reshape([-1] + [1] * (rank - 2)), FLOAT)

    y = op.same(data, weights, **settings)[0]
    if w.offset.any():
        sums = accumulate.window_sums(op, kernel, lambda ones: op.same(data, ones, **settings)[0])
        y = y - sums * by_channel(w.offset)
    if x.offset:
        terms = math.prod(map(kernel.static, range(1, rank)))
        y = y - by_channel((_total(op, w, range(1, rank)) - terms * w.offset) * x.offset)
    y = y * by_channel(w.ratio * x.ratio)
    return y if bias is None else y + by_channel(bias)


def _product(op: Site, a: Operand, b: Operand, bias: Tensor | None) -> Tensor:
    """(a - p) @ (b - q) = a @ b - p * sum(b) - q * (sum(a) - K * p)."""
    op.require(min(a.symmetric.rank, b.symmetric.rank) > 1, "an operand is a vector")
    flips = [bool(op.view.attr(name)) for name in ("transA", "transB")]
    summed = [-2 if flips[0] else -1, -1 if flips[1] else -2]

    def as_in_result(index: int, array: np.ndarray) -> np.ndarray:
        op.require((array := _of_rank(array, 2)).shape[summed[index]] == 1, _ALONG_SUM)
        return array.T if flips[index] else array

    def total(index: int) -> Tensor | np.ndarray:
        found = _total(op, (a, b)[index], [summed[index]])
        return found if not flips[index] else op.Transpose(found) if isinstance(found, Tensor) else found.T

    p, q = as_in_result(0, a.offset), as_in_result(1, b.offset)
    ratio = as_in_result(0, a.ratio) * as_in_result(1, b.ratio) * op.view.attr("alpha", 1.0)
    y = op.same(a.symmetric, b.symmetric, *[np.float32(0)] * (bias is not None and op.work.opset < 11), alpha=None)[0]
    if p.any():
        y = y - total(1) * p
    if q.any():
        length = op.tensor(op.node.inputs[1]).shape[summed[1]]
        terms = length if isinstance(length, int) else op.dims(length).cast(FLOAT)
        y = y - (total(0) - terms * p if p.any() else total(0)) * q
    y, beta = y * ratio, op.view.attr("beta", 1.0)
    return y if bias is None else y + (bias if beta == 1 else bias * beta)


@rule(*_SERVED, helps=asymmetric_quantization, needs=_ONLY_SYMMETRIC, grade=Grade.ROUNDING)
def fold_zero_points(op: Site, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor | None:
    """layer(x - p, w) = layer(x, w) - p * sum(w), so that a layer with zero points runs on an INT8 kernel.

    Each quantizer gives the same codes for the same input as before. A Conv pads with p. A zero point of the weights
    costs a sum of the input, which for a Conv is one more INT8 convolution.

    The sum is now exact, as on any INT8 kernel, and so differs from a sum of floats in its last bits. Later quantizers
    spread that; [Quantized models](quantized-and-fused.md#rounding) says how it is checked. Without this rule every bit
    is kept, and the layer runs in floating point.
    """
    if not any(_is_centred(unmoved(each.value)) for each in (x, w)):
        return None
    op.detail = _ROUNDS
    return (_conv if op.node.op_type == "Conv" else _product)(op, _operand(op, x), _operand(op, w), bias)
