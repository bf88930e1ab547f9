"""Casts, and operators that run in another type between two casts."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.elementwise import cast_of_sign_or_byte
from polyfix.forms.form import ANY
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import (
    bfloat16_data,
    bfloat16_tensor,
    cast_of_quantized_type,
    double_precision,
    grid_of_other_type,
    half_beside_float,
    half_data,
    missing_type,
    uint8_cast,
    uint8_inside,
)
from polyfix.rules.support.blocks import wrapped

T = ir.DataType


@rule(
    "CastLike",
    cures=[missing_operator, missing_type, cast_of_quantized_type, double_precision, bfloat16_tensor, uint8_inside],
)
def name_cast_type(op: Site, x: Tensor, like: Tensor) -> Tensor:
    """CastLike(x, y) = Cast(x, to = the type of y)."""
    return op.Cast(x, to=like.dtype, **{name: op.view.attr(name) for name in op.node.attributes})


@rule(ANY, cures=[half_data, half_beside_float, bfloat16_data, grid_of_other_type])
def compute_in_float(op: Site, *inputs: Tensor | None) -> list[Tensor | None]:
    """Runs an operator in FLOAT, and rounds its results to the 16-bit type that they had."""
    wide = [x.cast(T.FLOAT) if x is not None and x.dtype in (T.FLOAT16, T.BFLOAT16) else x for x in inputs]
    return [y.cast(old.dtype) if old.value.name else None for y, old in zip(op.same(*wide), op.outputs, strict=True)]


@rule("Cast", cures=uint8_cast)
def cast_uint8_through_float(op: Site, x: Tensor, *, to: int) -> Tensor | None:
    """Casts between UINT8 and the other integers or BOOL by way of FLOAT, after taking the low 8 bits."""
    result = ir.DataType(to)
    if not {x.dtype, result} <= {T.UINT8, T.BOOL, T.INT32, T.INT64}:
        return None
    return (wrapped(op, x, T.UINT8) if x.dtype in (T.INT32, T.INT64) else x).cast(T.FLOAT).cast(result)


@rule("Cast", cures=cast_of_sign_or_byte)
def cast_by_detour(op: Site, x: Tensor, *, to: int) -> Tensor:
    """Casts an integer to BOOL as not (x == 0), and UINT8 to a float by way of INT32."""
    return ~op.Equal(x, 0) if to == ir.DataType.BOOL else x.cast(ir.DataType.INT32).cast(ir.DataType(to))
