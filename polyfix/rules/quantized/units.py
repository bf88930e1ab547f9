"""Quantized units in the types that the HTP computes accurately."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.units import Grid, unsigned_wide_product
from polyfix.ir.traits import DEQUANTIZING
from polyfix.rules.quantized.codes import STEPS


@rule("MatMul", cures=unsigned_wide_product, grade=Grade.ROUNDING, tolerance=STEPS)
def sign_second_factor(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """Quantizes the second factor anew, to INT16 with a zero point of 0. That moves it by at most one of its steps."""
    source = b.made_by(*DEQUANTIZING)
    grid = Grid.of(source) if source else None
    assert source is not None and grid is not None
    scale = np.array(max(map(abs, grid.ends)) / np.iinfo(np.int16).max, grid.floats.numpy())
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        b = op.emit(operator, b, op.const(scale), op.const(np.int16(0)), domain=source.node.domain)
    return a @ b
