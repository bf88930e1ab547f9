"""Quantized units: an operator with a DequantizeLinear on each float input and a QuantizeLinear on each result.

The HTP computes in integers only what is such a unit.
"""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.forms.form import form
from polyfix.ir import graphs
from polyfix.ir.traits import DEQUANTIZING, QUANTIZING


@dataclass(frozen=True)
class Grid:
    """The numbers that a tensor with one scale can hold: `scale * (code - zero)`, for each code of its type."""

    scale: float
    zero: int
    codes: ir.DataType
    floats: ir.DataType

    @classmethod
    def of(cls, node: NodeView) -> Grid | None:
        """That of a Q or a DQ. None unless it has one constant scale, and codes that are integers."""
        scale, zero = node[1], node.input(2)
        codes = (node.outputs[0] if node.operator in QUANTIZING else node[0]).dtype
        if scale.size != 1 or scale.value is None or scale.dtype is None or codes is None or not codes.is_integer():
            return None
        if zero is None:
            return cls(scale.value.item(), 0, codes, scale.dtype)
        return None if zero.value is None else cls(scale.value.item(), int(zero.value.item()), codes, scale.dtype)

    @property
    def ends(self) -> tuple[float, float]:
        limits = ml_dtypes.iinfo(self.codes.numpy())
        return self.scale * (int(limits.min) - self.zero), self.scale * (int(limits.max) - self.zero)


def is_quantized(facts: Facts) -> bool:
    """Whether it rounds more than its weights."""
    return any(
        graphs.operator(node) in QUANTIZING and not NodeView(node, facts)[0].is_constant for node in facts.model.graph
    )


@form("MatMul")
def unsigned_wide_product(node: NodeView) -> bool:
    """MatMul of two computed tensors that are both quantized to UINT16, as in attention."""
    sources = [node.producer(at, *DEQUANTIZING) for at in range(2)]
    grids = [source and not source[0].is_constant and Grid.of(source) for source in sources]
    return all(isinstance(grid, Grid) and grid.codes == ir.DataType.UINT16 for grid in grids)
