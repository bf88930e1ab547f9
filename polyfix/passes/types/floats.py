"""The floating-point types that the target lacks, computed in FLOAT."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import ml_dtypes
import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Change, Grade, Need, Tensor, Workspace, model_pass
from polyfix.facts import NodeView
from polyfix.forms.types import bfloat16_tensor, cast_of_quantized_type, double_precision, fits_float, missing_type
from polyfix.ir.traits import TYPE_BLIND
from polyfix.passes.types.groups import Group, carry, holds_containers, linked_groups

T = ir.DataType
_SMALL = {T.FLOAT8E4M3FN, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2, T.FLOAT8E5M2FNUZ, T.FLOAT8E8M0, T.FLOAT4E2M1}


@model_pass(helps=double_precision, grade=Grade.ROUNDING)
def narrow_double(work: Workspace) -> Iterator[Change]:
    """Turns DOUBLE into FLOAT, inputs and outputs included, so that the model says what the engine does.

    Each operation is then rounded to 24 bits. A constant that would become infinite, or a single
    number that would become 0, keeps all the tensors linked to it in DOUBLE, as blockers.
    For TensorRT-RTX the model stays in DOUBLE, and the parser narrows it, unless `--enable` names this rule
    or `--fp16` is given.
    """
    if T.DOUBLE in work.target.absent_types or work.options.fp16 or "narrow-double" in work.options.enable:
        yield from _into_float(work, T.DOUBLE)


@model_pass(
    helps=bfloat16_tensor,
    needs=Need(lambda target: T.BFLOAT16 in target.absent_types),
    grade=Grade.ROUNDING,
    tolerance=2**-6,
)
def widen_bfloat16(work: Workspace) -> Iterator[Change]:
    """Turns BFLOAT16 into FLOAT, inputs and outputs included. Results are no longer rounded to 8 bits."""
    yield from _into_float(work, T.BFLOAT16)


def _into_float(work: Workspace, dtype: ir.DataType) -> Iterator[Change]:
    if chosen := list(filter(_can_be_float, linked_groups(work, dtype))):
        for group in chosen:
            yield from carry(work, group, T.FLOAT)
        work.learn()


def _can_be_float(group: Group) -> bool:
    for view in group.views:
        if view.signature is None or view.node.domain or view.operator == "BitCast" or holds_containers(view):
            return False
    return group.dtype != T.DOUBLE or all(fits_float(tensor.numpy()) for tensor in group.constants())


@model_pass(helps=[missing_type, cast_of_quantized_type])
def widen_small_floats(work: Workspace) -> Iterator[Change]:
    """Holds 8-bit and 4-bit floats in FLOAT, inputs and outputs included. A Cast to one still rounds as it did.

    It rounds to the nearest multiple of the type's step at that magnitude, ties to even, and follows
    `saturate` and `round_mode`. Tensors that are linked to QuantizeLinear or DequantizeLinear stay as they are.
    """
    for dtype in sorted(_SMALL & work.facts.types()):
        if chosen := [group for group in linked_groups(work, dtype) if all(map(_only_moves, group.views))]:
            for group in chosen:
                yield from carry(work, group, T.FLOAT, functools.partial(_mend, dtype=dtype))
            work.learn()


def _only_moves(view: NodeView) -> bool:
    return (view.operator in TYPE_BLIND or view.operator == "Cast") and not holds_containers(view)


def _mend(op: Builder, view: NodeView, dtype: ir.DataType) -> list[Tensor] | None:
    if view.operator != "Cast" or view[0].dtype == dtype:
        return None
    x, saturate = op.tensor(view.node.inputs[0]).cast(T.FLOAT), bool(view.attr("saturate"))
    if dtype == T.FLOAT8E8M0:
        return [_to_power_of_two(op, op.Abs(x), saturate, view.attr("round_mode"))]
    info = ml_dtypes.finfo(dtype.numpy())
    largest = float(info.max)
    step = _power_near(op, op.Abs(x), info.minexp, info.maxexp, shift=-0.5) * 2.0**-info.nmant
    y = op.Round(x / step) * step
    if dtype == T.FLOAT4E2M1:  # it has no NaN
        y, saturate = op.Where(op.IsNaN(y), 0, y), True
    beyond = largest if saturate else np.inf if dtype == T.FLOAT8E5M2 else np.nan
    y = op.Where(y > largest, beyond, op.Where(y < -largest, -beyond, y))
    return [op.Where(op.Equal(y, 0), 0, y) if dtype.name.endswith("UZ") else y]


def _power_near(op: Builder, size: Tensor, low: int, high: int, shift: float = 0) -> Tensor:
    """2^round(log2(size) + shift), within 2^low and 2^high.

    It comes from a table, since Pow is not exact. Log is not either, which matters only so close to
    a power of two that the steps on both sides round to it.
    """
    exponent = op.Round(op.Log(size) * (1 / np.log(2)) + shift)
    index = op.Where(exponent > low, op.Min(exponent, high), low) - low
    return op.Gather(np.ldexp(np.float32(1), np.arange(low, high + 1)), index.cast(T.INT32))


def _to_power_of_two(op: Builder, x: Tensor, saturate: bool, mode: str) -> Tensor:
    smallest, largest = 2.0**-127, 2.0**127
    near = _power_near(op, x, -127, 127)
    below = op.Max(op.Where(near > x, near * 0.5, near), smallest)
    y = below if mode == "down" else op.Where(x > below if mode == "up" else x >= below * 1.5, below * 2, below)
    y = op.Min(y, largest) if saturate else op.Where(y > largest, np.nan, y)
    return op.Where(x < np.inf, y, np.nan)
