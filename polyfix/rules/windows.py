"""The geometry of sliding windows, and explicit padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, symbolic


@dataclass(frozen=True)
class Window:
    """A kernel that slides along one axis of `size` elements."""

    size: Dim
    kernel: int
    stride: int
    dilation: int
    before: Dim = 0
    after: Dim = 0
    ceil_mode: bool = False

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        """How many places it takes. None of them starts in the padding at the end."""
        room = self.size + self.before + self.after - self.extent
        if not self.ceil_mode:
            return symbolic.floor_divide(room, self.stride) + 1
        starts = symbolic.ceil_divide(self.size + self.before, self.stride)
        return symbolic.minimum(symbolic.ceil_divide(room, self.stride) + 1, starts)

    @property
    def most_overhang(self) -> int:
        """How far the last place can reach past the padding."""
        overhang = (self.count - 1) * self.stride + self.extent - (self.before + self.size + self.after)
        return min(symbolic.bounds(overhang)[1], self.stride - 1) if self.ceil_mode else 0


def windows(op: Site, sizes: Sequence[Dim], kernel: Sequence[int]) -> list[Window]:
    """One for each spatial axis, from the node's attributes."""
    rank, attr = len(kernel), op.view.attr
    strides, dilations = attr("strides") or [1] * rank, attr("dilations") or [1] * rank
    auto_pad, pads = attr("auto_pad", "NOTSET"), attr("pads") or [0] * 2 * rank
    op.require(len(sizes) == len(strides) == len(dilations) == len(pads) / 2 == rank, "its attributes differ in rank")
    op.require(min(*kernel, *strides, *dilations) > 0, "a kernel size, stride or dilation is not positive")
    found = []
    for axis, shape in enumerate(zip(sizes, kernel, strides, dilations, strict=True)):
        ends: tuple[Dim, Dim] = (pads[axis], pads[axis + rank]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            ends = _halves(symbolic.maximum(_same_padding(Window(*shape)), 0), auto_pad)
        found.append(Window(*shape, *ends, bool(attr("ceil_mode"))))
    return found


def _same_padding(window: Window) -> Dim:
    return (symbolic.ceil_divide(window.size, window.stride) - 1) * window.stride + window.extent - window.size


def _skips_nothing(window: Window) -> bool:
    """Whether SAME asks for a padding of at least -1, which every runtime takes as none."""
    return window.extent + 1 >= window.stride or symbolic.less(_same_padding(window), -1) is False


def _halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    less = symbolic.floor_divide(total, 2)
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}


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
    kernel = op.view.attr("kernel_shape") if weights is None else [weights.static(i) for i in range(2, weights.rank)]
    axes = windows(op, x.shape[2:], kernel)
    ends = [(each.before, each.after) for each in axes]
    if auto_pad != "VALID" and operator == "ConvTranspose":
        is_plain = op.view.since >= 11 and not any(op.view.attr("output_padding") or ())
        op.require(is_plain and all(each.extent >= each.stride for each in axes), "runtimes disagree on its padding")
        ends = [_halves(each.extent - each.stride, auto_pad) for each in axes]
    elif auto_pad != "VALID":
        op.require(all(map(_skips_nothing, axes)), "runtimes disagree on a negative padding")
    before, after = zip(*ends, strict=True)
    if all(isinstance(pad, int) for pad in before + after):
        return op.same(auto_pad=None, pads=[*before, *after])
    op.require(operator == "Conv", "its padding follows a dynamic size")
    return op.same(op.Pad(x, pads=[0, 0, *before, 0, 0, *after]), *inputs[1:], auto_pad=None, pads=None)
