"""The integers in a quantized tensor, its codes, held as FP32 so that any target can compute with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor
from polyfix.forms.quantization import CODE_MOVES, INT4_OPSET

FLOAT, INT4, INT8, INT32 = ir.DataType.FLOAT, ir.DataType.INT4, ir.DataType.INT8, ir.DataType.INT32
# The tolerance of a rewrite that can move a value across a rounding tie: a few steps of an 8-bit range.
STEPS = 5e-2

_MAX_PLAIN_ELEMENTS = 1024
_OF_CODES, _SIGNED = "polyfix.of_codes", "polyfix.signed"


def ends(dtype: ir.DataType) -> tuple[int, int]:
    info = ml_dtypes.iinfo(dtype.numpy())
    return int(info.min), int(info.max)


def middle(dtype: ir.DataType) -> int:
    """The code that becomes 0 in the signed type of this width."""
    return (sum(ends(dtype)) + 1) // 2


def weights(op: Site, dtype: ir.DataType, shape: Sequence[Any], make: Callable[[], np.ndarray]) -> Tensor:
    """A constant that is computed each time it is read, so that only one is in memory while the model is saved."""
    lazy = ir.LazyTensor(lambda: ir.Tensor(np.asarray(make(), dtype.numpy(), order="C")), dtype, ir.Shape(shape))
    return Tensor(ir.Value(const_value=lazy), op)


def reader(x: Tensor) -> Callable[[], np.ndarray] | None:
    """A function that gives the content of a constant; None for any other tensor."""
    if x.fact.stored is not None:
        return x.fact.stored.numpy
    array = x.fact.value
    return None if array is None else lambda: array


def has_int4(op: Site, x: Tensor) -> bool:
    return INT4 not in op.target.absent_types and op.work.opset >= INT4_OPSET and not (x.fact.size or 1) % 2


def signed_weights(op: Site, x: Tensor) -> Tensor:
    """A constant less the middle of its type, as INT8 or INT4. Tied weights stay one tensor."""
    read, shift = reader(x), middle(x.dtype)
    assert read is not None
    dtype = INT4 if x.dtype.bitwidth <= 4 and has_int4(op, x) else INT8
    if dtype == x.dtype and x.fact.stored is not None:
        return x
    if _SIGNED not in x.value.meta:
        x.value.meta[_SIGNED] = weights(op, dtype, x.shape, lambda: read().astype(np.int16) - shift).value
    return op.tensor(x.value.meta[_SIGNED])


def widen(op: Site, x: Tensor) -> Tensor:
    """A signed tensor as FP32, by the only operator that may read one that is constant."""
    return op.DequantizeLinear(x, np.float32(1), np.int8(0) if x.dtype == INT8 else None)


def narrow(op: Site, x: Tensor) -> Tensor:
    """Floats rounded and saturated to INT8."""
    return op.QuantizeLinear(x, np.float32(1), np.int8(0))


def typed(op: Site, values: Tensor, dtype: ir.DataType) -> Tensor:
    """Codes in their own type. `codes` reads through this Cast, so it goes once its readers are rewritten."""
    result = op.Cast(values, to=dtype)
    op.nodes[-1].meta[_OF_CODES] = True
    return result


def is_emulated(x: Tensor) -> bool:
    """Whether its codes are at hand in another form, so that the tensor itself is best left unread."""
    while (move := x.made_by(*CODE_MOVES)) is not None:
        x = x.builder.tensor(move.node.inputs[0])
    return x.fact.is_constant or ((cast := x.made_by("Cast")) is not None and _OF_CODES in cast.node.meta)


def codes(op: Site, x: Tensor, less: int = 0) -> Tensor:
    """x - less as FP32. Large constants stay in their small type in the file."""
    held, shift = _held(op, x)
    return held if shift == less else held + float(shift - less)


def _held(op: Site, x: Tensor) -> tuple[Tensor, int]:
    """FP32 values, and the number to add to them."""
    if (read := reader(x)) is not None:
        if (x.fact.size or 0) <= _MAX_PLAIN_ELEMENTS:
            return op.const(read().astype(np.float32)), 0
        if x.dtype.is_integer() and x.dtype.bitwidth <= 8:
            return widen(op, signed_weights(op, x)), middle(x.dtype)
        return weights(op, FLOAT, x.shape, read), 0
    if not is_emulated(x) or (source := x.made_by("Cast", *CODE_MOVES)) is None or x.value.index():
        return widen(op, x) if x.dtype == INT8 and not x.made_by("Cast") else x.cast(FLOAT), 0
    first, *rest = (None if value is None else op.tensor(value) for value in source.node.inputs)
    assert first is not None
    if source.operator == "Cast":
        return first, 0
    held, shift = _held(op, first)
    return op.redo(source, held, *rest)[0], shift


def zero_point(op: Site, zero: Tensor | None, less: int = 0) -> Tensor | None:
    """zero - less as FP32; None where that is provably 0."""
    if zero is not None and zero.fact.value is None:
        return codes(op, zero, less)
    array = np.asarray((np.float32(0) if zero is None else zero.constant.astype(np.float32)) - np.float32(less))
    return op.const(array) if array.any() else None


def centred(op: Site, x: Tensor, zero: Tensor | None, spread: Callable[[Tensor], Tensor]) -> Tensor:
    """x - zero as FP32. `spread` gives the zero point a shape that broadcasts."""
    held, shift = _held(op, x)
    offset = zero_point(op, zero, shift)
    return held if offset is None else held - spread(offset)


def saturate(op: Site, steps: Tensor, zero: Tensor | None, dtype: ir.DataType) -> Tensor:
    """round(steps) + zero, clipped to the type. `zero` is FP32 already."""
    low, high = ends(dtype)
    rounded = op.Round(steps) if zero is None else op.Round(steps) + zero
    return typed(op, op.Clip(rounded, min=float(low), max=float(high)), dtype)


def requantize(op: Site, steps: Tensor, zero: Tensor | None, dtype: ir.DataType) -> Tensor:
    """As `saturate`, by TensorRT's own QuantizeLinear where that does the same."""
    offset = zero_point(op, zero)
    return narrow(op, steps) if offset is None and dtype == INT8 else saturate(op, steps, offset, dtype)
