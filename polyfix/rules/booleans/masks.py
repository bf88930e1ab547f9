"""Reading and making masks."""

from __future__ import annotations

import ml_dtypes
import onnx_ir as ir

from polyfix.authoring import Builder, Grade, Site, Tensor
from polyfix.facts import ranges
from polyfix.facts.ranges import Range
from polyfix.ir import graphs

BOOL, FLOAT, INT32, INT64 = ir.DataType.BOOL, ir.DataType.FLOAT, ir.DataType.INT32, ir.DataType.INT64
HALF_MAX = 65504.0
# The HTP has no infinity: what overflows stays near the end of FP16, and a score added to it moves it a little.
HTP_INFINITY = 60000.0
_MAX_STEPS = 64


def bounds(x: Tensor) -> Range:
    return ranges.range_of(x.value, x.builder.facts)


def known(x: Tensor, found: Range) -> Tensor:
    ranges.remember(x.value, x.builder.facts, found)
    return x


def assume(op: Site, text: str) -> None:
    op.grade, op.detail = Grade.ASSUMPTION, f"{op.detail} Assumes {text}.".strip()


def mask(op: Builder, condition: Tensor, dtype: ir.DataType | None = None) -> Tensor:
    """A boolean tensor as 0 and 1: in `dtype`, or in the type that it is at hand in."""
    if condition.fact.is_constant:
        return op.const(condition.constant, dtype or FLOAT)
    source = cast_source(op, condition)
    if source is None:
        op.decline(f"its input '{condition.value.name}' stays boolean")
    return source.cast(dtype or source.dtype)


def cast_source(op: Builder, condition: Tensor) -> Tensor | None:
    if (cast := condition.made_by("Cast")) is None:
        return None
    source = op.tensor(cast.input_value(0))
    return source if source.dtype == workable(source.dtype) and bounds(source).is_indicator else None


def masks(op: Builder, *conditions: Tensor) -> list[Tensor]:
    """In one type: that of the first one that is computed."""
    dtype = next((mask(op, each).dtype for each in conditions if not each.fact.is_constant), FLOAT)
    return [mask(op, each, dtype) for each in conditions]


def as_bool(op: Site, result: Tensor) -> Tensor:
    op.require(not steers(op.node.outputs[0]), "an If or a Loop needs its result as a boolean")
    return op.Cast(known(result, Range(0, 1, whole=True, proven=True)), to=BOOL)


def steers(condition: ir.Value) -> bool:
    """Whether it leads to control flow. Left as it is, it may yet be settled by the profile."""
    values = [condition]
    for value in values:
        for node in value.consumers() if len(values) < _MAX_STEPS else ():
            if graphs.operator(node) in ("If", "Loop"):
                return True
            if graphs.operator(node) in ("And", "Identity", "Not", "Or", "Reshape", "Squeeze", "Xor"):
                values += node.outputs
    return False


def workable(dtype: ir.DataType) -> ir.DataType:
    """A type with a sign and with arithmetic, which holds the values of this one."""
    if dtype.is_floating_point():
        return dtype if dtype in (ir.DataType.DOUBLE, ir.DataType.FLOAT16) else FLOAT
    return INT64 if dtype in (INT64, ir.DataType.UINT32, ir.DataType.UINT64) else INT32


def widen(op: Builder, x: Tensor) -> Tensor:
    op.require(x.dtype.is_floating_point() or x.dtype.is_integer(), f"{x.dtype.name} has no arithmetic")
    return x.cast(workable(x.dtype))


def positive(op: Builder, x: Tensor) -> Tensor:
    """Of floats. The Clip is for the HTP, whose Sign gives 0 for what has overflowed."""
    return op.Sign(op.Clip(x, min=0.0, max=1.0))


def nonzero(op: Builder, x: Tensor) -> Tensor:
    return op.Abs(op.Min(op.Max(x, -1), 1)) if x.dtype.is_integer() else positive(op, op.Abs(x))


def largest_finite(op: Site, dtype: ir.DataType) -> float:
    if not op.target.computes_in_fp16:
        return float(ml_dtypes.finfo(dtype.numpy()).max)
    assume(op, f"that a value beyond {HTP_INFINITY:,.0f} stands for infinity, which the HTP lacks")
    return HTP_INFINITY
