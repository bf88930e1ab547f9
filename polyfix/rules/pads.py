"""Padding that is implied, or that wraps around."""

from __future__ import annotations

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.view import normal_axis
from polyfix.rules.support.blocks import positions
from polyfix.rules.windows import Window, halves, kernel_of, same_padding, windows
from polyfix.targets.tensorrt.modes import pad_wrap

_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}


def _skips_nothing(window: Window) -> bool:
    """Whether SAME asks for a padding of at least -1, which every runtime takes as none."""
    return window.extent + 1 >= window.stride or symbolic.less(same_padding(window), -1) is False


@rule(*_WEIGHTS, "AveragePool", "LpPool", "MaxPool", opt_in=True)
def explicit_pads(op: Site, *inputs: Tensor, auto_pad: str) -> list[Tensor] | None:
    """Turns `auto_pad` into `pads`.

    Where the padding follows a dynamic size, a Conv gets a Pad node in front, and other operators stay as they are.
    """
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        return None
    operator, x = op.view.operator, inputs[0]
    op.require(not op.view.attr("ceil_mode") and not op.view.attr("output_shape"), "runtimes disagree on its padding")
    weights = inputs[_WEIGHTS[operator]] if operator in _WEIGHTS else None
    kernel = op.view.attr("kernel_shape") if weights is None else kernel_of(weights)
    axes = windows(op, x.shape[2:], kernel)
    ends = [(each.before, each.after) for each in axes]
    if auto_pad != "VALID" and operator == "ConvTranspose":
        is_plain = op.view.since >= 11 and not any(op.view.attr("output_padding") or ())
        op.require(is_plain and all(each.extent >= each.stride for each in axes), "runtimes disagree on its padding")
        ends = [halves(each.extent - each.stride, auto_pad) for each in axes]
    elif auto_pad != "VALID":
        op.require(all(map(_skips_nothing, axes)), "runtimes disagree on a negative padding")
    before, after = zip(*ends, strict=True)
    if all(isinstance(pad, int) for pad in before + after):
        return op.same(auto_pad=None, pads=[*before, *after])
    op.require(operator == "Conv", "its padding follows a dynamic size")
    return op.same(op.Pad(x, pads=[0, 0, *before, 0, 0, *after]), *inputs[1:], auto_pad=None, pads=None)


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
