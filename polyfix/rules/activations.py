"""Activations as their formulas."""

from __future__ import annotations

from polyfix.authoring import Site, Tensor, rule
from polyfix.targets.tensorrt.operators import missing_operator


@rule("Mish", cures=missing_operator)
def decompose_mish(op: Site, x: Tensor) -> Tensor:
    """mish(x) = x * tanh(softplus(x))."""
    return x * op.Tanh(op.Softplus(x))
