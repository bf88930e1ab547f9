"""The GELU family."""

from __future__ import annotations

import math

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib.operands import plus

_GELU_OPSET = 20


@rule("com.microsoft::Gelu", "com.microsoft::BiasGelu", cures=missing_operator)
def expand_bias_gelu(op: Site, x: Tensor, bias: Tensor | None) -> Tensor:
    """gelu(x + bias), where gelu(x) = x * (1 + erf(x / sqrt(2))) / 2."""
    x = plus(x, bias)
    return op.Gelu(x) if op.work.opset >= _GELU_OPSET else x * (op.Erf(x / math.sqrt(2)) + 1) * 0.5


@rule("com.microsoft::FastGelu", cures=missing_operator)
def expand_fast_gelu(op: Site, x: Tensor, bias: Tensor | None) -> Tensor:
    """gelu(x + bias), in its approximation by tanh."""
    x = plus(x, bias)
    if op.work.opset >= _GELU_OPSET:
        return op.Gelu(x, approximate="tanh")
    return x * 0.5 * (op.Tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@rule("com.microsoft::QuickGelu", cures=missing_operator)
def expand_quick_gelu(op: Site, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    """x * sigmoid(alpha * x)."""
    return x * op.Sigmoid(x if alpha == 1 else x * alpha)
