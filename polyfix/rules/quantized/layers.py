"""The other operators that ONNX Runtime's quantizer writes, as their float twins between DQ and Q nodes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import INT32_MAX
from polyfix.rules.contrib import attention
from polyfix.rules.contrib.operands import padded, plus, require_known
from polyfix.rules.quantized import codes

Optional = Tensor | None
_MAX_SUMMED_SLICES = 16
_AT_TIES = "A value at a rounding tie can move by one quantization step."
_POOL_SETTINGS = ("auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides")


def _near(*names: str, opt_in: bool = False) -> Callable[[Any], Any]:
    operators = (f"com.microsoft::{name}" for name in names)
    return rule(*operators, cures=missing_operator, grade=Grade.ROUNDING, tolerance=codes.STEPS, opt_in=opt_in)


def _quantized(op: Site, y: Tensor, scale: Tensor, zero: Optional) -> Tensor:
    op.detail = _AT_TIES
    return op.QuantizeLinear(y, scale, np.zeros((), op.outputs[0].dtype.numpy()) if zero is None else zero)


@_near("QLinearAdd", "QLinearMul")
def expand_qlinear_arithmetic(op: Site, *inputs: Tensor) -> Tensor:
    """c = quantize(dequantize(a) + dequantize(b)), and the same for a product.

    The steps are in ONNX Runtime's order, which decides most ties as it does.
    """
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = padded(inputs, 8)
    op.detail = _AT_TIES
    zeros = [codes.zero_point(op, each) for each in (a_zero, b_zero, zero)]
    is_symmetric = a.dtype == codes.INT8 and all(each is None for each in zeros)
    if op.node.op_type == "QLinearMul":
        left, right = (codes.centred(op, x, own, lambda zero: zero) for x, own in ((a, a_zero), (b, b_zero)))
        steps = plus(left * right * (a_scale * b_scale / scale), zeros[2])
    elif is_symmetric:  # the pattern of TensorRT's INT8 sum
        steps = op.DequantizeLinear(a, a_scale / scale, a_zero) + op.DequantizeLinear(b, b_scale / scale, b_zero)
    else:
        a_ratio, b_ratio = a_scale / scale, b_scale / scale
        p, q, r = (op.const(0.0) if each is None else each for each in zeros)
        steps = codes.codes(op, a) * a_ratio + (codes.codes(op, b) * b_ratio + (r - (a_ratio * p + b_ratio * q)))
    return codes.narrow(op, steps) if is_symmetric else codes.saturate(op, steps, None, a.dtype)


@_near("QLinearLeakyRelu", "QLinearSigmoid")
def expand_qlinear_activation(op: Site, *inputs: Tensor, alpha: float | None) -> Tensor:
    """y = quantize(f(dequantize(x))), where f is LeakyRelu or Sigmoid."""
    y = op.emit(op.node.op_type.removeprefix("QLinear"), op.DequantizeLinear(*inputs[:3]), alpha=alpha)
    return _quantized(op, y, *padded(inputs[3:], 2))


def _channels_first(op: Site, x: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
    y = layer(op.Transpose(x, perm=[0, x.rank - 1, *range(1, x.rank - 1)]))
    return op.Transpose(y, perm=[0, *range(2, x.rank), 1])


@rule("com.microsoft::NhwcMaxPool", "com.microsoft::QLinearConv", cures=missing_operator)
def move_channels_first(op: Site, *inputs: Tensor) -> Tensor:
    """The standard MaxPool or QLinearConv between two Transpose nodes, for a tensor with its channels last."""
    settings = {name: op.view.attr(name) for name in op.node.attributes}
    is_last = settings.pop("channels_last", op.node.op_type == "NhwcMaxPool")

    def layer(x: Tensor) -> Tensor:
        return op.emit(op.node.op_type.removeprefix("Nhwc"), x, *inputs[1:], **settings)

    return _channels_first(op, inputs[0], layer) if is_last else layer(inputs[0])


def _average(op: Site, x: Tensor) -> Tensor:
    """A small window of even size often averages to a tie, which the order of its sum decides."""
    settings = {name: op.view.attr(name) for name in _POOL_SETTINGS}
    kernel, count = settings["kernel_shape"], math.prod(settings["kernel_shape"])
    is_padded = settings["ceil_mode"] or any(settings["pads"] or ()) or str(settings["auto_pad"]).startswith("SAME")
    if is_padded or count % 2 or count > _MAX_SUMMED_SLICES:
        return op.AveragePool(x, **settings)
    axes, taps = list(range(2, x.rank)), []
    for start in np.ndindex(*kernel):
        ends = [at + 1 - size or INT32_MAX for at, size in zip(start, kernel, strict=True)]
        taps.append(op.Slice(x, starts=list(start), ends=ends, axes=axes, steps=settings["strides"]))
    return functools.reduce(operator.add, taps) / count


@_near("QLinearAveragePool")
def expand_qlinear_pool(op: Site, *inputs: Tensor, channels_last: int) -> Tensor:
    """y = round(pool(dequantize(x)) / scale + zero). Ties are common, so it rounds last, as ONNX Runtime does."""
    x, (scale, zero) = op.DequantizeLinear(*inputs[:3]), padded(inputs[3:], 2)
    y = _channels_first(op, x, functools.partial(_average, op)) if channels_last else _average(op, x)
    if (offset := codes.zero_point(op, zero)) is None:
        return _quantized(op, y, scale, zero)
    return codes.saturate(op, y / scale + offset, None, inputs[0].dtype)


@_near("QLinearGlobalAveragePool")
def expand_qlinear_global_pool(op: Site, *inputs: Tensor, channels_last: int) -> Tensor:
    """y = quantize(sum(x - zero) * x_scale / (y_scale * count)), over all positions."""
    x, x_scale, x_zero, y_scale, y_zero = inputs
    axes = list(range(1, x.rank - 1) if channels_last else range(2, x.rank))
    count = op.dims(symbolic.product(x.shape[axis] for axis in axes)).cast(codes.FLOAT)
    total = op.ReduceSum(codes.centred(op, x, x_zero, lambda zero: zero), axes=axes, keepdims=1)
    return codes.requantize(op, total * (x_scale / (y_scale * count)), y_zero, x.dtype)


@_near("QLinearSoftmax")
def expand_qlinear_softmax(op: Site, *inputs: Tensor, opset: int, axis: int = -1) -> Tensor:
    """y = quantize(softmax(dequantize(x))), by the Softmax of the opset that the node names.

    As in ONNX Runtime, the output's scale counts as 1 / floor(1 / scale).
    """
    x = op.DequantizeLinear(*inputs[:3])
    if axis in (-1, x.rank - 1):
        y = op.Softmax(x, axis=-1)
    elif opset < 13:
        y = op.Reshape(op.Softmax(op.Flatten(x, axis=axis), axis=1), op.Shape(x))
    else:
        perm = np.arange(x.rank)
        perm[[axis, -1]] = perm[[-1, axis]]
        y = op.Transpose(op.Softmax(op.Transpose(x, perm=perm.tolist()), axis=-1), perm=perm.tolist())
    scale, zero = padded(inputs[3:], 2)
    return _quantized(op, y, op.const(np.reciprocal(np.floor(np.reciprocal(scale.constant)))), zero)


@_near("QLinearConcat")
def expand_qlinear_concat(op: Site, *inputs: Tensor, axis: int) -> Tensor:
    """y = quantize(concat(dequantize(x) for each input))."""
    parts = [op.DequantizeLinear(*inputs[start : start + 3]) for start in range(2, len(inputs), 3)]
    return _quantized(op, op.Concat(*parts, axis=axis), *inputs[:2])


@_near("QLinearWhere")
def expand_qlinear_where(op: Site, *inputs: Tensor) -> Tensor:
    """z = quantize(where(condition, dequantize(x), dequantize(y)))."""
    x, y = op.DequantizeLinear(*inputs[1:4]), op.DequantizeLinear(*inputs[4:7])
    return _quantized(op, op.Where(inputs[0], x, y), *inputs[7:])


@_near("DynamicQuantizeLSTM", opt_in=True)
def expand_dynamic_quantize_lstm(op: Site, *inputs: Tensor) -> list[Tensor]:
    """An LSTM on the dequantized weights, which stay 8-bit in the file.

    ONNX Runtime also rounds the input and each step's state to 8 bits, and this does not. That changes every
    output a little, so the rule is opt-in.
    """
    x, w, r, *rest, w_scale, w_zero, r_scale, r_zero = padded(inputs, 12)

    def by_gate(parameter: Tensor) -> Tensor:
        return op.Reshape(parameter, [parameter.static(0), 1, -1])

    w, r = (
        op.Transpose(codes.centred(op, stored, zero, by_gate) * by_gate(scale), perm=[0, 2, 1])
        for stored, scale, zero in ((w, w_scale, w_zero), (r, r_scale, r_zero))
    )
    op.cost = "The LSTM runs in floating point, without the rounding of its input and state."
    settings = {name: op.view.attr(name) for name in op.node.attributes}
    return op.LSTM(x, w, r, *rest, outputs=len(op.node.outputs), **settings)


@rule("com.microsoft::QAttention", cures=missing_operator)
def expand_qattention(op: Site, *inputs: Tensor) -> list[Tensor | None]:
    """Attention whose projection is a product of 8-bit codes."""
    require_known(op, 9, attention.SETTINGS, do_rotary=0, past_present_share_buffer=0)
    x, weights, shift, x_scale, w_scale, mask, x_zero, w_zero, past = padded(inputs, 9)
    projected = op.MatMulIntegerToFloat(x, weights, x_scale, w_scale, x_zero, w_zero, shift, domain="com.microsoft")
    return attention.self_attention(op, projected, mask, past, None)


@rule("com.microsoft::QEmbedLayerNormalization", cures=missing_operator)
def expand_qembed_layer_norm(op: Site, *inputs: Tensor, epsilon: float | None) -> list[Tensor]:
    """EmbedLayerNormalization on dequantized tables, which stay 8-bit in the file."""
    given = padded(inputs, 18)
    tables = zip(given[2:7], given[8:13], given[13:], strict=True)
    weights = [None if parts[0] is None else op.DequantizeLinear(*parts) for parts in tables]
    return op.EmbedLayerNormalization(
        *given[:2], *weights, given[7], epsilon=epsilon, domain="com.microsoft", outputs=2
    )
