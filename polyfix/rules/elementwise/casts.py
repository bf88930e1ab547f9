"""Casts, and operators that run in another type between two casts."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.elementwise import cast_of_sign_or_byte, cast_of_transposed, cast_of_truncated, cast_to_byte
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
    int64_output,
    missing_type,
    uint8_cast,
    uint8_inside,
)
from polyfix.rules.support.blocks import reshape, wrapped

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
    """Casts an integer to BOOL as not (x == 0), FLOAT16 to BOOL by way of FLOAT, and UINT8 to a float by INT32."""
    if x.dtype == T.FLOAT16:
        return x.cast(T.FLOAT).cast(T.BOOL)
    return ~op.Equal(x, 0) if to == ir.DataType.BOOL else x.cast(ir.DataType.INT32).cast(ir.DataType(to))


@rule("Cast", cures=cast_to_byte)
def wrap_before_cast(op: Site, x: Tensor) -> Tensor:
    """Takes the low 8 bits of an integer ahead of its Cast to UINT8, which it then reaches by way of FLOAT."""
    low = wrapped(op, x, T.UINT8).cast(T.FLOAT)
    return low.cast(T.UINT8)


@rule("Cast", cures=cast_of_truncated)
def truncate_in_floats(op: Site, x: Tensor, *, to: int) -> Tensor:
    """Drops a float's fraction as sign(x) * floor(|x|), in place of its way through an integer type."""
    source = op.tensor(x.value.producer().inputs[0])  # type: ignore[union-attr]
    return (op.Sign(source) * op.Floor(op.Abs(source))).cast(ir.DataType(to))


@rule("Cast", cures=cast_of_transposed)
def cast_as_vector(op: Site, x: Tensor) -> Tensor:
    """Casts the tensor as a vector. ONNX Runtime would else move the Transpose behind the Cast, and so into INT64."""
    return reshape(op, op.same(op.Reshape(x, [-1]))[0], x.shape)


@rule(*int64_output.operators, cures=int64_output)
def pass_output_through_max(op: Site) -> list[Tensor]:
    """Returns max(y, y) in place of y."""
    return [op.Max(y, y) if y.dtype == T.INT64 else y for y in op.same()]
