"""Sin and Cos of positions, without the angle."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts.ranges import range_of
from polyfix.forms.angles import Product, product_at, rearranged, wave_of_positions
from polyfix.rules.support.blocks import clamp

MAX_POSITION = 2**23
MAX_FREQUENCIES = 4096
_BASE = 256


@rule("Cos", "Sin", cures=wave_of_positions, grade=Grade.ROUNDING, tolerance=5e-3)
def wave_from_tables(op: Site, x: Tensor) -> Tensor:
    """Takes Sin and Cos of position * frequency from tables, so that the angle is never rounded to FP16.

    Each digit of the position, in base 256, has a table of sines and one of cosines, which the formulas for the sum of
    two angles join. Three digits serve any position within 8,388,608 of 0. The bound on the error is what FP32 itself
    rounds the original's angle by, at a position of 100,000.
    """
    waves: dict[ir.Value, Tensor] = {}

    def wave(angle: ir.Value) -> Tensor:
        if angle not in waves and (product := product_at(angle, op.facts)):
            waves[angle] = _cos_and_sin(op, angle, product)[op.view.operator == "Sin"]
        elif angle not in waves and (found := rearranged(angle, op.facts)):
            view, count = found
            inputs = (each and (wave if at < count else op.tensor)(each) for at, each in enumerate(view.node.inputs))
            waves[angle] = op.redo(view, *inputs)[0]
        return waves[angle]

    return wave(x.value)


def _cos_and_sin(op: Site, angle: ir.Value, product: Product) -> tuple[Tensor, Tensor]:
    """Both come from the same nodes, which a Cos and a Sin of one angle share."""
    key = wave_from_tables, angle
    if (known := op.walk.notes.get(key)) and all(value.graph is op.node.graph for value in known):
        return op.tensor(known[0]), op.tensor(known[1])
    frequencies, columns = np.unique(product.frequencies, return_inverse=True)
    op.require(frequencies.size <= MAX_FREQUENCIES, f"it has over {MAX_FREQUENCIES:,} frequencies")
    known = range_of(product.positions, op.facts)
    low, high = int(max(min(known.lo, 0), -MAX_POSITION)), int(min(max(known.hi, 0), MAX_POSITION - 1))
    if known.lo < low or known.hi > high:
        op.detail = f"Assumes positions within {MAX_POSITION:,} of 0."
    place = _BASE ** int(math.log(max(high - low, 1), _BASE))
    start = low // place * place  # so that a small position has an angle of 0 in the higher tables
    rest = clamp(op, op.tensor(product.positions).cast(ir.DataType.INT32), low, high)
    for move in product.moves:
        (rest,) = op.redo(move, rest, *(each and op.tensor(each) for each in move.node.inputs[1:]))
    counted, steps = rest - start, np.arange(start, high + 1, place)
    turned: list[Tensor] = []
    higher = None
    while place:
        leading = counted / place if place > 1 else counted
        digit = leading if higher is None else leading - higher * _BASE
        index = digit * frequencies.size + columns.reshape(product.frequencies.shape)
        angles = np.multiply.outer(steps, frequencies).ravel()
        c, s = (op.Gather(op.const(function(angles), ir.DataType.FLOAT), index) for function in (np.cos, np.sin))
        turned = [turned[0] * c - turned[1] * s, turned[1] * c + turned[0] * s] if turned else [c, s]
        higher, place = leading, place // _BASE
        steps = np.arange(_BASE) * place
    op.walk.notes[key] = [each.value for each in turned]
    return turned[0], turned[1]
