"""Pad in the modes and on the types that a target lacks."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.indexing import cut_and_copy, negative_pad, pad_form, pad_wrap
from polyfix.forms.shapes import rank_above_five
from polyfix.forms.types import bool_data, integer_data
from polyfix.rules.support.blocks import crop, cut, positions, reshape


@rule("Pad", cures=[negative_pad, cut_and_copy])
def slice_before_pad(op: Site, x: Tensor, *, pads: list[int], axes: list[int] | None) -> Tensor | list[Tensor]:
    """Cuts the negative amounts off with a Slice, and pads what is left by the others."""
    along, taken = axes or range(len(pads) // 2), [max(-pad, 0) for pad in pads]
    left = crop(op, x, along, taken[: len(along)], taken[len(along) :])
    others = [None if value is None else op.tensor(value) for value in op.node.inputs[1:]]
    return op.same(left, *others, pads=[max(pad, 0) for pad in pads]) if max(pads) > 0 else left


@rule("Pad", cures=pad_wrap)
def wrap_pad_by_gather(op: Site, x: Tensor, pads: Tensor, *, axes: list[int] | None) -> Tensor:
    """Gathers each padded axis at its positions modulo the size. The pads must provably not be negative."""
    along, ends = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)], pads.fact.items()
    op.require(all(symbolic.less(end, 0) is False for end in ends), "a pad may be negative")
    for axis, before, after in zip(along, ends, ends[len(along) :], strict=False):
        if before != 0 or after != 0:
            size = x.shape[axis]
            x = op.Gather(x, op.Mod(positions(op, before + size + after) - before, size), axis=axis)
    return x


@rule("Pad", cures=[pad_form, integer_data, bool_data, rank_above_five])
def pad_axis_by_axis(
    op: Site, x: Tensor, *, pads: list[int], mode: str, axes: list[int] | None, value: float = 0
) -> Tensor:
    """Pads with Concat in the constant mode and with Gather in the others. A negative pad is a Slice, done first."""
    given = op.view.input_value("constant_value")
    filler = op.const(value, x.dtype) if given is None else reshape(op, op.tensor(given), [])
    for place, axis in enumerate(normal_axis(axis, x.rank) for axis in axes or range(x.rank)):
        ends = pads[place], pads[place + len(pads) // 2]
        if min(ends) < 0:
            op.require(x.static(axis) + min(ends[0], 0) + min(ends[1], 0) > 0, "it cuts a whole axis away")
            x = cut(op, x, max(-ends[0], 0), x.static(axis) + min(ends[1], 0), axis)
        if max(ends) > 0 and mode == "constant":
            shapes = [[*x.shape[:axis], end, *x.shape[axis + 1 :]] for end in ends]
            before, after = (
                [op.Expand(filler, dims)] if end > 0 else [] for end, dims in zip(ends, shapes, strict=True)
            )
            x = op.Concat(*before, x, *after, axis=axis)
        elif max(ends) > 0:
            index = np.pad(np.arange(x.static(axis)), np.maximum(ends, 0), mode)  # type: ignore[call-overload]
            x = op.Gather(x, index, axis=axis)
    return x
