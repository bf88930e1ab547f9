"""Weights of 2, 4 or 8 bits with a scale for each block, as ONNX Runtime's weight-only quantizer packs them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, NeedsOpset, Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.forms.quantization import INT4_OPSET, quantization_granularity
from polyfix.rules.contrib.operands import padded, plus, require_known
from polyfix.rules.quantized import codes
from polyfix.rules.quantized.codes import FLOAT, INT4, INT8

_INT8_ACTIVATIONS = 4


def _signed(op: Site, x: Tensor, bits: int, rows: int, columns: int) -> Callable[[], np.ndarray]:
    """A function that gives a constant's codes less the middle of their range. Bytes hold their low bits first."""
    read, dtype = codes.reader(x), x.dtype
    if read is None:
        op.decline("its packed weights or zero points are not constants")
    op.require(dtype.is_integer() and bits in (2, 4, 8), f"{bits}-bit codes in {dtype.name} are not supported")
    op.require((x.fact.size or 0) * (dtype.bitwidth // bits) >= rows * columns > 0, "its weights are too few")

    def unpack() -> np.ndarray:
        array = read().reshape(rows, -1)
        if dtype.bitwidth > bits:
            array = (array[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        return array.reshape(rows, -1)[:, :columns].astype(np.int16) - (0 if dtype.is_signed() else 2 ** (bits - 1))

    return unpack


def _offsets(op: Site, zero: Tensor | None, bits: int, rows: int, blocks: int) -> np.ndarray | None:
    """The zero points less the middle of their range; None if that is 0 throughout."""
    if zero is None:
        return None
    if zero.dtype.is_floating_point():
        offsets = zero.constant.reshape(rows, blocks).astype(np.float32) - 2 ** (bits - 1)
    else:
        offsets = _signed(op, zero, bits, rows, blocks)().astype(np.float32)
    return offsets if offsets.any() else None


def _with_positive_scales(
    read: Callable[[], np.ndarray], factors: np.ndarray, offsets: np.ndarray | None
) -> tuple[Callable[[], np.ndarray], np.ndarray, np.ndarray]:
    """(q - z) * s = ((-1 - q) - (-1 - z)) * -s, and -1 - q is again INT4. A block of scale 0 becomes zeros."""
    signs = np.sign(factors.T).astype(np.int16)

    def mirrored(values: np.ndarray) -> np.ndarray:
        return (values.reshape(*signs.shape, -1) * signs[..., None] - (signs < 0)[..., None]).reshape(values.shape)

    positive = np.where(factors == 0, np.ones_like(factors), np.abs(factors))
    return lambda: mirrored(read()), positive, mirrored(np.zeros(signs.shape) if offsets is None else offsets)


def _stored_type(op: Site, bits: int, columns: int) -> ir.DataType:
    if bits > 4 or columns % 2 or INT4 in op.target.absent_types:
        return INT8
    if op.work.opset < INT4_OPSET:
        raise NeedsOpset("INT4", INT4_OPSET)
    return INT4


@rule("com.microsoft::MatMulNBits", cures=missing_operator, grade=Grade.ROUNDING, tolerance=codes.STEPS)
def raise_matmul_accuracy(op: Site, *, accuracy_level: int = 0) -> list[Tensor] | None:
    """Keeps the activations of MatMulNBits as floats, where `accuracy_level` 4 lets ONNX Runtime round them to INT8."""
    return op.same(accuracy_level=None) if accuracy_level == _INT8_ACTIVATIONS else None


@rule("com.microsoft::MatMulNBits", cures=missing_operator)
def expand_matmul_nbits(op: Site, *inputs: Tensor, K: int, N: int, block_size: int, bits: int = 4) -> Tensor:
    """x @ ((codes - zero) * scales) + bias, with a scale and a zero point for each block of a column.

    Weights of 2 and 4 bits become INT4 behind a blocked DequantizeLinear, which is TensorRT's own
    weight-only form; zero points are taken out of the product, as sums of x over each block. For
    TensorRT 8.6, with 8 bits or an odd N, the weights are INT8 and the product runs in floating point.
    """
    require_known(op, 6, "K N accuracy_level bits block_size", weight_prepacked=0)
    x, packed, scales, zero, groups, bias = padded(inputs, 6)
    blocks = -(-K // block_size)
    in_order = groups is None or np.array_equal(groups.constant.ravel()[:K], np.arange(K) // block_size)
    op.require(in_order, "`g_idx` puts the rows of a block apart")
    length = blocks * block_size
    read, offsets = _signed(op, packed, bits, N, length), _offsets(op, zero, bits, N, blocks)
    factors = scales.constant.reshape(N, blocks).T
    if length > K:
        x = op.Pad(x, pads=[0] * (2 * x.rank - 1) + [length - K])
    if _stored_type(op, bits, N) == INT8:
        op.cost = "The weights take 8 bits each in the file, and the product runs in floating point."
        stored = codes.weights(op, INT8, [blocks, block_size, N], lambda: read().T.reshape(blocks, block_size, N))
        steps = codes.widen(op, stored) if offsets is None else codes.widen(op, stored) - offsets.T[:, None]
        return plus(x @ op.Reshape(steps * factors[:, None], [length, N]).cast(x.dtype), bias)
    if op.target.has_limit(quantization_granularity) and (factors <= 0).any():
        read, factors, offsets = _with_positive_scales(read, factors, offsets)
    stored = codes.weights(op, INT4, [length, N], lambda: read().T)
    y = x @ op.DequantizeLinear(stored, op.const(factors), axis=0, block_size=block_size)
    if offsets is not None:
        sums = op.ReduceSum(op.Reshape(x, [0] * (x.rank - 1) + [blocks, block_size]), axes=[-1], keepdims=0)
        y = y - sums @ (offsets.T * factors)
    return plus(y, bias)


@rule("com.microsoft::GatherBlockQuantized", cures=missing_operator)
def expand_gather_block_quantized(
    op: Site, table: Tensor, ids: Tensor, scales: Tensor, zero: Tensor | None, *, bits: int = 4, block_size: int = 128
) -> Tensor:
    """(codes[ids] - zero[ids]) * scales[ids], for a matrix with a scale and a zero point for each block of a row."""
    require_known(op, 4, "bits block_size gather_axis quantize_axis")
    is_by_rows = table.rank == 2 and (op.view.attr("gather_axis", 0) % 2, op.view.attr("quantize_axis", 1) % 2) == (
        0,
        1,
    )
    op.require(is_by_rows, "it does not take rows of a matrix that is quantized along them")
    bits = min(bits, table.dtype.bitwidth)
    rows, columns = table.static(0), table.static(1) * (table.dtype.bitwidth // bits)
    read, offsets = _signed(op, table, bits, rows, columns), _offsets(op, zero, bits, rows, scales.static(1))
    if zero is None and table.dtype == ir.DataType.UINT4:  # its zero point is then 0, not the middle
        offsets = np.full((rows, scales.static(1)), -8)
    stored = codes.weights(op, _stored_type(op, bits, columns), [rows, columns], read)

    def spread(parameters: Tensor) -> Tensor:
        return op.Gather(op.Gather(parameters, ids).cast(FLOAT), np.arange(columns) // block_size, axis=-1)

    steps = op.Gather(codes.widen(op, stored), ids)
    steps = steps if offsets is None else steps - spread(op.const(offsets, scales.dtype))
    return (steps * spread(scales)).cast(scales.dtype)
