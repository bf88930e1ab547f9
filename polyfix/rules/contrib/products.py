"""Products and convolutions with a transposition, a factor or an activation fused in."""

from __future__ import annotations

from collections.abc import Sequence

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts.operators.contrib import fused_order
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib.operands import plus
from polyfix.rules.support.blocks import transpose

CONV_SETTINGS = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_PARAMETERS = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


@rule("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul", cures=missing_operator)
def expand_fused_matmul(op: Site, a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    """alpha * (a @ b), with the transpositions that the node names."""
    a, b = transpose(op, a, fused_order(op.view, 0)), transpose(op, b, fused_order(op.view, 1))
    return a @ b if alpha == 1 else (a @ b) * alpha


def _parameter_names(op: Site, activation: str) -> Sequence[str]:
    op.require(activation in _PARAMETERS, f"the activation '{activation}' is not supported")
    return _PARAMETERS[activation]


@rule("com.microsoft::FusedConv", cures=missing_operator)
def expand_fused_conv(
    op: Site, x: Tensor, w: Tensor, bias: Tensor | None, z: Tensor | None, *, activation: str
) -> Tensor:
    """activation(conv(x, w, bias) + z)."""
    y = plus(op.Conv(x, w, bias, **{name: op.view.attr(name) for name in CONV_SETTINGS}), z)
    if not activation:
        return y
    parameters = zip(_parameter_names(op, activation), op.view.attr("activation_params", ()), strict=False)
    return op.emit(activation, y, **dict(parameters))


@rule("com.microsoft::FusedGemm", cures=missing_operator)
def expand_fused_gemm(op: Site, a: Tensor, b: Tensor, c: Tensor | None, *, activation: str) -> Tensor:
    """activation(gemm(a, b, c))."""
    y = op.Gemm(a, b, c, **{name: op.view.attr(name) for name in ("alpha", "beta", "transA", "transB")})
    parameters = {name: op.view.attr(f"activation_{name}") for name in _parameter_names(op, activation)}
    return op.emit(activation, y, **parameters)
