"""The geometry of sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polyfix.authoring import Site, Tensor
from polyfix.facts import Dim, symbolic


def kernel_of(weights: Tensor) -> list[int]:
    return [weights.static(axis) for axis in range(2, weights.rank)]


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
            ends = halves(symbolic.maximum(same_padding(Window(*shape)), 0), auto_pad)
        found.append(Window(*shape, *ends, bool(attr("ceil_mode"))))
    return found


def same_padding(window: Window) -> Dim:
    return (symbolic.ceil_divide(window.size, window.stride) - 1) * window.stride + window.extent - window.size


def halves(total: Dim, auto_pad: str) -> tuple[Dim, Dim]:
    """The padding before and after."""
    less = symbolic.floor_divide(total, 2)
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)
