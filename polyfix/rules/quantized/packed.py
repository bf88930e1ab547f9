"""GGUF's blocks of 32 weights, decoded by looking each byte up in a table."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.quantized import codes

_BYTES = np.arange(256)
_FP4_DOUBLED = np.array([0, 1, 2, 3, 4, 6, 8, 12])
# format: the bytes of a block, and what the 16 values of a nibble stand for
_FORMATS = {
    "gguf:q4_0": (18, np.arange(16) - 8),
    "gguf:q4_1": (20, np.arange(16)),
    "gguf:q5_0": (22, np.arange(16) - 16),
    "gguf:q5_1": (24, np.arange(16)),
    "gguf:q8_0": (34, None),
    "gguf:q8_1": (36, None),
    "gguf:iq4_nl": (18, np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])),
    "gguf:mxfp4": (17, np.r_[_FP4_DOUBLED, -_FP4_DOUBLED]),
}


def _look_up(op: Site, table: np.ndarray, blocks: Tensor, start: int, count: int = 1) -> Tensor:
    """The table's entry for each of these bytes of each block."""
    return op.Gather(op.const(table, codes.FLOAT), op.Slice(blocks, starts=[start], ends=[start + count], axes=[1]))


def _half(op: Site, blocks: Tensor, start: int) -> Tensor:
    """A FLOAT16 is the value of its high byte, and as many units in the last place as its low byte says."""
    bits = (_BYTES << 8).astype(np.uint16)
    with np.errstate(invalid="ignore"):
        base, following = (each.view(np.float16).astype(np.float32) for each in (bits, bits + 1))
        unit = following - base  # NaN past an infinity
    low = _look_up(op, _BYTES, blocks, start)
    rest = op.Where(low > 0, _look_up(op, unit, blocks, start + 1) * low, low)
    return _look_up(op, base, blocks, start + 1) + rest


def _levels(op: Site, blocks: Tensor, name: str) -> Tensor:
    size, nibbles = _FORMATS[name]
    if nibbles is None:
        return _look_up(op, _BYTES.astype(np.int8), blocks, size - 32, 32)
    halves = (_look_up(op, nibbles[half], blocks, size - 16, 16) for half in (_BYTES & 15, _BYTES >> 4))
    levels = op.Concat(*halves, axis=1)
    if not name.startswith("gguf:q5"):
        return levels
    fifth_bits = _look_up(op, (_BYTES[:, None] >> np.arange(8) & 1) * 16, blocks, size - 20, 4)
    return levels + op.Reshape(fifth_bits, [-1, 32])


@rule("DequantizePacked", cures=missing_operator)
def expand_dequantize_packed(op: Site, x: Tensor, *, format: str, shape: list[int]) -> Tensor:
    """Decodes the GGUF formats with blocks of 32: Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, IQ4_NL and MXFP4.

    The bytes stay packed in the file. The K, ternary and codebook formats are declined.
    """
    dtype = ir.DataType(op.view.attr("output_dtype", codes.FLOAT))
    if not math.prod(shape):
        return op.const(np.zeros(shape), dtype)
    op.require(format in _FORMATS, f"the format '{format}' is not supported")
    blocks = op.Reshape(codes.codes(op, x).cast(codes.INT32), [math.prod(shape) // 32, _FORMATS[format][0]])
    scale = _look_up(op, np.exp2(_BYTES - 128.0), blocks, 0) if format == "gguf:mxfp4" else _half(op, blocks, 0)
    y = _levels(op, blocks, format) * scale
    if format in ("gguf:q4_1", "gguf:q5_1"):
        y = y + _half(op, blocks, 2)
    return op.Reshape(y, list(shape)).cast(dtype)
