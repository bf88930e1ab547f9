"""Indexing with a boolean mask. The pass `pad-varying-sizes` takes the uses of a mask that these rules do not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Site, Tensor, limited_by, rule
from polyfix.facts import Dim, symbolic
from polyfix.forms.operators import missing_operator
from polyfix.forms.sizes import non_zero, size_from_data
from polyfix.ir.traits import ELEMENTWISE
from polyfix.rules.support.blocks import INT64, count_kept, cut, kept_first, within_budget

MAX_SEARCHED_ELEMENTS = 2**25
_MAX_FORMULA_NODES = 64


@rule("Compress", cures=missing_operator)
def compress_as_gather(op: Site, x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    """compress(x, condition) = gather(x, nonzero(condition)). A constant condition leaves only the Gather."""
    if axis is None:
        x, axis = op.Reshape(x, [-1]), 0
    if (mask := condition.fact.value) is not None:
        return op.Gather(x, op.const(np.flatnonzero(mask), ir.DataType.INT64), axis=axis)
    return op.Gather(x, op.Squeeze(op.NonZero(condition), axes=[0]), axis=axis)


@rule("ScatterND", helps=[non_zero, size_from_data], needs=limited_by(non_zero, size_from_data))
def assign_with_where(op: Site, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str | None) -> Tensor | None:
    """`x[mask] = f(y[mask])` is Where(mask, f(y), x), where f is elementwise and all have the mask's shape."""
    mask = _mask_of(op, indices)
    if mask is None or mask.shape != x.shape or reduction not in (None, "none"):
        return None
    # Exporters fit the values to the number of indices, which changes nothing here.
    if (view := updates.made_by("Slice")) and view.ints("starts") == [0] and view.ints("steps") in (None, [1]):
        updates = op.tensor(view.input_value(0))
    while (view := updates.made_by("Expand", "Reshape")) and view[0].rank < 2:
        updates = op.tensor(view.input_value(0))
    return op.Where(mask.cast(ir.DataType.BOOL), _on_all(op, updates, mask, {}), x)


def _mask_of(op: Site, indices: Tensor) -> Tensor | None:
    turned = indices.made_by("Transpose")
    if turned is None or list(turned.attr("perm", [1, 0])) != [1, 0]:
        return None
    found = op.tensor(turned.input_value(0)).made_by("NonZero")
    if found is None:
        return None
    mask = op.tensor(found.input_value(0))
    while (view := mask.made_by("Expand", "Identity")) and view[0].shape == mask.shape:
        mask = op.tensor(view.input_value(0))
    return mask


def _on_all(op: Site, part: Tensor, mask: Tensor, dense: dict[ir.Value, Tensor]) -> Tensor:
    """A vector computed from the selected elements, computed from all of them instead."""
    if part.fact.size == 1 and part.rank < 2:
        return part
    if view := part.made_by("GatherND"):
        source, own = op.tensor(view.input_value(0)), _mask_of(op, op.tensor(view.input_value(1)))
        is_same = own is not None and own.value is mask.value and source.shape == mask.shape
        op.require(is_same and not view.attr("batch_dims"), "its values are selected in another way")
        return source
    if part.value not in dense:
        view, dense[part.value] = part.made_by(*ELEMENTWISE), part
        if view is None or len(dense) > _MAX_FORMULA_NODES:
            op.decline("its values are no short elementwise formula")
        op.require(view.operator not in ("Div", "Mod") or part.dtype.is_floating_point(), "it could divide by 0")
        inputs = [x and _on_all(op, op.tensor(x), mask, dense) for x in view.node.inputs]
        dense[part.value] = op.redo(view, *inputs)[0]
    return dense[part.value]


def padded_places(op: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Where the nonzero elements are in the flattened tensor, followed by zeros, and how many there are."""
    op.require(x.rank > 0, "runtimes disagree on NonZero of a scalar")
    is_kept = op.Reshape(x.cast(ir.DataType.BOOL), [-1])
    return kept_first(op, is_kept), count_kept(op, is_kept)


def coordinates(op: Builder, places: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Positions in the flattened tensor as NonZero gives them, with a row for each axis."""
    rows = []
    for dim in shape[:0:-1]:
        divisor = op.Max(op.dims(dim), 1).cast(places.dtype)
        quotient = places / divisor
        rows.append(places - quotient * divisor)
        places = quotient
    return op.Concat(*(op.Unsqueeze(row, axes=[0]) for row in [places, *rows[::-1]]), axis=0).cast(INT64)


@rule("NonZero", cures=non_zero)
def non_zero_by_counting(op: Site, x: Tensor) -> Tensor:
    """Numbers the nonzero elements with CumSum, scatters their positions to those numbers, and cuts off the rest.

    The size of the result still depends on the data. The work is a few passes over the input, and the budget is
    33,554,432 elements; past it, polyfix's NonZero plugin serves.
    """
    within_budget(op, symbolic.product(x.shape), MAX_SEARCHED_ELEMENTS, "elements")
    places, count = padded_places(op, x)
    return cut(op, coordinates(op, places, x.shape), 0, count, axis=1)
