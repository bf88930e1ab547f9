"""Indexing with a boolean mask, where the number of selected elements shows in an output's size."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.rules.padding.sources import padded_coordinates
from polyfix.rules.support.blocks import cut, within_budget
from polyfix.targets.tensorrt.operators import missing_operator
from polyfix.targets.tensorrt.sizes import non_zero

MAX_SEARCHED_ELEMENTS = 2**18


@rule("Compress", cures=missing_operator)
def compress_as_gather(op: Site, x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    """compress(x, condition) = gather(x, nonzero(condition)). A constant condition leaves only the Gather."""
    if axis is None:
        x, axis = op.Reshape(x, [-1]), 0
    if (mask := condition.fact.value) is not None:
        return op.Gather(x, op.const(np.flatnonzero(mask), ir.DataType.INT64), axis=axis)
    return op.Gather(x, op.Squeeze(op.NonZero(condition), axes=[0]), axis=axis)


@rule("NonZero", cures=non_zero, last_resort=True)
def non_zero_by_counting(op: Site, x: Tensor) -> Tensor:
    """Numbers the nonzero elements with CumSum, scatters their positions to those numbers, and cuts off the rest.

    The size of the result still depends on the data. It holds 64-bit coordinates for every element, selected
    or not, so the budget is 262,144 elements; past it, polyfix's NonZero plugin serves.
    """
    within_budget(op, symbolic.product(x.shape), MAX_SEARCHED_ELEMENTS, "elements")
    coordinates, count = padded_coordinates(op, x)
    return cut(op, coordinates, 0, count, axis=1)
