"""Convolutions in the forms that the parser reads."""

from __future__ import annotations

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.rules.support.blocks import move_axis, positions, reshape, unsqueeze, within_budget
from polyfix.rules.windows import halves, kernel_of, windows
from polyfix.targets.tensorrt.convolution import (
    conv_rank,
    implied_padding,
    output_padding_ignored,
    output_shape_misread,
    output_shape_unreachable,
)

MAX_TAPS = 64


@rule("Conv", cures=conv_rank)
def fold_conv_axis(op: Site, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    """Moves the first spatial axis into the batch, and the kernel's taps along it into the channels.

    The input is copied for each of these taps, of which there may be 64.
    """
    op.require(x.rank < 8, "it would need a tensor of rank 9")
    first, *rest = windows(op, x.shape[2:], kernel_of(w))
    within_budget(op, first.kernel, MAX_TAPS, "taps")
    (batch, channels), filters, others = x.shape[:2], w.static(0), [0] * len(rest)
    padded = op.Pad(x, pads=[0, 0, first.before, *others, 0, 0, first.after, *others])
    index = positions(op, first.count, after=1) * first.stride + list(range(0, first.extent, first.dilation))
    taps = move_axis(op, op.Gather(padded, index, axis=2), 2, 1)
    shortened = {name: op.view.attr(name)[1:] for name in ("strides", "dilations") if op.view.attr(name)}
    pads = [each.before for each in rest] + [each.after for each in rest] if op.view.attr("pads") else None
    (y,) = op.same(
        reshape(op, taps, [batch * first.count, channels * first.kernel, *x.shape[3:]]),
        reshape(op, w, [filters, w.static(1) * first.kernel, *w.shape[3:]]),
        bias,
        kernel_shape=None,
        pads=pads,
        **shortened,
    )
    return move_axis(op, reshape(op, y, [batch, first.count, filters, *(each.count for each in rest)]), 1, 2)


@rule("ConvTranspose", cures=[output_shape_misread, output_shape_unreachable])
def crop_to_output_shape(op: Site, x: Tensor, w: Tensor, bias: Tensor | None, *, auto_pad: str) -> Tensor:
    """Turns `output_shape` into `pads`. Where they would be dynamic or negative, a Pad follows the whole result."""
    totals = implied_padding(op.view)
    before = [halves(symbolic.maximum(total, 0), auto_pad)[0] for total in totals]
    after = [total - start for total, start in zip(totals, before, strict=True)]
    if all(isinstance(total, int) and total >= 0 for total in totals):
        return op.same(output_shape=None, auto_pad=None, pads=[*before, *after])[0]
    (whole,) = op.same(x, w, output_shape=None, auto_pad=None, pads=None)
    y = op.Pad(whole, pads=[0, 0, *(-pad for pad in before), 0, 0, *(-pad for pad in after)])
    y = op.Reshape(y, [0, 0, *op.view.attr("output_shape")[-len(totals) :]])
    return y if bias is None else y + unsqueeze(op, bias, after=len(totals))


@rule("ConvTranspose", cures=output_padding_ignored)
def state_transposed_pads(op: Site, x: Tensor, w: Tensor, *, auto_pad: str, output_padding: list[int]) -> list[Tensor]:
    """Turns `auto_pad` into `pads`, beside which the parser reads `output_padding`."""
    if auto_pad == "VALID":
        return op.same(auto_pad=None)
    axes = windows(op, x.shape[2:], kernel_of(w))
    totals = [each.extent + extra - each.stride for each, extra in zip(axes, output_padding, strict=True)]
    op.require(min(totals) >= 0, "runtimes disagree on a negative padding")
    before, after = zip(*(halves(total, auto_pad) for total in totals), strict=True)
    return op.same(auto_pad=None, pads=[*before, *after])
