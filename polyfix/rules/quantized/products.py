"""Matrix products and convolutions of quantized tensors."""

from __future__ import annotations

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib.operands import padded, plus
from polyfix.rules.quantized import accumulate, codes
from polyfix.rules.quantized.accumulate import FULL_FLOATS
from polyfix.rules.quantized.codes import FLOAT

Optional = Tensor | None


@rule("MatMulInteger", cures=missing_operator, needs=FULL_FLOATS)
def expand_matmul_integer(op: Site, a: Tensor, b: Tensor, a_zero: Optional, b_zero: Optional) -> Tensor:
    """MatMulInteger as a symmetric INT8 MatMul, with the zero points taken out of the sum.

    The weights stay 8-bit. A sum that could pass 2**24 is cut into at most 64 parts of 1,024 terms.
    """
    return accumulate.matmul(op, a, b, a_zero, b_zero)


@rule("ConvInteger", cures=missing_operator, needs=FULL_FLOATS)
def expand_conv_integer(op: Site, x: Tensor, w: Tensor, x_zero: Optional, w_zero: Optional) -> Tensor:
    """ConvInteger as a symmetric INT8 Conv, with the zero points taken out of the sum.

    The weights stay 8-bit. A zero point of theirs costs one more INT8 Conv, with a single filter for each group.
    A sum that could pass 2**24 is cut into at most 64 parts.
    """
    return accumulate.conv(op, x, w, x_zero, w_zero)


@rule("QLinearMatMul", cures=missing_operator, needs=FULL_FLOATS)
def expand_qlinear_matmul(op: Site, *inputs: Tensor) -> Tensor:
    """y = quantize(MatMulInteger(a, b) * (a_scale * b_scale / y_scale)), rounded once as the original is."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    factor = accumulate.per_row(op, a_scale).cast(FLOAT) * b_scale.cast(FLOAT) / y_scale.cast(FLOAT)
    steps = accumulate.matmul(op, a, b, a_zero, b_zero).cast(FLOAT) * factor
    op.require(y_zero.dtype.is_integer() and y_zero.fact.size == 1, "its output is not one range of integers")
    return codes.requantize(op, steps, y_zero, y_zero.dtype)


@rule("MatMulInteger", "QLinearMatMul", cures=missing_operator, needs=FULL_FLOATS, grade=Grade.ASSUMPTION)
def assume_short_integer_sum(op: Site, *inputs: Tensor) -> Tensor:
    """An integer product along a dynamic length, such as attention's, as one INT8 MatMul.

    It is exact up to 1,024 terms, and beyond wherever a sum stays under 2**24. A profile makes it exact.
    """
    op.grade = Grade.ASSUMPTION
    is_plain = op.view.operator == "MatMulInteger"
    return accumulate.matmul(op, *padded(inputs, 4)) if is_plain else expand_qlinear_matmul(op, *inputs)


@rule("QLinearConv", cures=missing_operator, needs=FULL_FLOATS)
def expand_qlinear_conv(op: Site, *inputs: Tensor) -> Tensor:
    """y = quantize((ConvInteger(x, w) + bias) * (x_scale * w_scale / y_scale)), rounded once as the original is."""
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    total = accumulate.conv(op, x, w, x_zero, w_zero)
    if bias and bias[0] is not None:
        total = total + accumulate.per_channel(op, bias[0], w.rank)
    factor = accumulate.per_channel(op, x_scale * w_scale / y_scale, w.rank)
    return codes.requantize(op, total.cast(FLOAT) * factor, y_zero, y_zero.dtype)


@rule("com.microsoft::QGemm", cures=missing_operator, needs=FULL_FLOATS)
def expand_qgemm(op: Site, *inputs: Tensor, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Tensor:
    """y = (MatMulInteger(a, b) + c) * (alpha * a_scale * b_scale), quantized if it has an output scale."""
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero = padded(inputs, 9)
    if transB:
        read = codes.reader(b)
        b = op.Transpose(b) if read is None else codes.weights(op, b.dtype, b.shape[::-1], lambda: read().T)
    total = accumulate.matmul(op, op.Transpose(a) if transA else a, b, a_zero, b_zero)
    total, factor = plus(total, c).cast(FLOAT), alpha * a_scale * b_scale
    if y_scale is None:
        return total * factor
    return codes.requantize(op, total * (factor / y_scale), y_zero, op.outputs[0].dtype)


@rule(
    "com.microsoft::MatMulIntegerToFloat",
    cures=missing_operator,
    needs=FULL_FLOATS,
    grade=Grade.ROUNDING,
    tolerance=1e-6,
)
def expand_matmul_integer_to_float(
    op: Site, a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_zero: Optional, b_zero: Optional, bias: Optional
) -> Tensor:
    """y = MatMulInteger(a, b) * (a_scale * b_scale) + bias."""
    total = accumulate.matmul(op, a, b, a_zero, b_zero).cast(FLOAT)
    y = (total * (a_scale.cast(FLOAT) * b_scale.cast(FLOAT))).cast(a_scale.dtype)
    return plus(y, bias)


@rule("com.microsoft::DynamicQuantizeMatMul", cures=missing_operator)
def split_dynamic_quantize_matmul(
    op: Site, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Optional, bias: Optional
) -> Tensor:
    """DynamicQuantizeMatMul is DynamicQuantizeLinear, then MatMulIntegerToFloat."""
    quantized, scale, zero = op.DynamicQuantizeLinear(a, outputs=3)
    return op.MatMulIntegerToFloat(quantized, b, scale, b_scale, zero, b_zero, bias, domain="com.microsoft")
