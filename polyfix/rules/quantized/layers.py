"""The other QLinear operators that ONNX Runtime's quantizer writes."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.rules.quantized import codes
from polyfix.targets.tensorrt.operators import missing_operator

_ONE_STEP = "A value at a rounding tie can move by one quantization step."
_TOLERANCE = 2e-2

Optional = Tensor | None


def _real(op: Site, x: Tensor, scale: Tensor, zero: Optional) -> Tensor:
    return codes.centred(op, x, zero, lambda offset: offset) * scale


def _quantized(op: Site, y: Tensor, scale: Tensor, zero: Optional) -> Tensor:
    op.detail = f"It runs in floating point. {_ONE_STEP}"
    return codes.requantize(op, y / scale, zero, op.outputs[0].dtype)


@rule(
    "com.microsoft::QLinearAdd",
    "com.microsoft::QLinearMul",
    cures=missing_operator,
    grade=Grade.ROUNDING,
    tolerance=_TOLERANCE,
)
def expand_qlinear_arithmetic(op: Site, *inputs: Tensor) -> Tensor:
    """c = quantize(dequantize(a) + dequantize(b)), and the same for a product."""
    a, b = _real(op, *inputs[:3]), _real(op, *inputs[3:6])
    c = a + b if op.node.op_type == "QLinearAdd" else a * b
    return _quantized(op, c, inputs[6], inputs[7] if len(inputs) > 7 else None)


@rule(
    "com.microsoft::QLinearGlobalAveragePool",
    "com.microsoft::QLinearLeakyRelu",
    "com.microsoft::QLinearSigmoid",
    cures=missing_operator,
    grade=Grade.ROUNDING,
    tolerance=_TOLERANCE,
)
def expand_qlinear_layer(
    op: Site, x: Tensor, scale: Tensor, zero: Optional, y_scale: Tensor, y_zero: Optional
) -> Tensor:
    """y = quantize(f(dequantize(x))), where f is GlobalAveragePool, LeakyRelu or Sigmoid."""
    real = _real(op, x, scale, zero)
    if op.view.attr("channels_last"):
        y = op.ReduceMean(real, axes=np.arange(1, x.rank - 1).tolist(), keepdims=1)
    else:
        y = op.emit(op.node.op_type.removeprefix("QLinear"), real, alpha=op.view.attr("alpha"))
    return _quantized(op, y, y_scale, y_zero)


@rule("com.microsoft::QLinearConcat", cures=missing_operator, grade=Grade.ROUNDING, tolerance=_TOLERANCE)
def expand_qlinear_concat(op: Site, *inputs: Tensor, axis: int) -> Tensor:
    """y = quantize(concat(dequantize(x) for each input))."""
    parts = [_real(op, *inputs[start : start + 3]) for start in range(2, len(inputs), 3)]
    return _quantized(op, op.Concat(*parts, axis=axis), *inputs[:2])
