"""The same node, written the usual way."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms import spelling
from polyfix.rules.support.windows import kernel_of


@rule("Constant", cures=spelling.listed_integers)
def constant_as_tensor(op: Site) -> Tensor:
    """Stores a Constant's integers as a tensor."""
    return op.const(op.outputs[0].constant)


@rule(*spelling.unnamed_input.operators, cures=spelling.unnamed_input)
def drop_unnamed_inputs(op: Site) -> list[Tensor]:
    """Leaves out the empty names at the end of a node's inputs."""
    return op.same()


@rule("DeformConv", "Slice", cures=spelling.skipped_input)
def state_skipped_input(op: Site, x: Tensor, second: Tensor) -> list[Tensor]:
    """Writes out a default that stands before another input: the first axes for Slice, a bias of 0 for DeformConv."""
    count = second.static(0)
    return op.same(axes=list(range(count))) if op.view.operator == "Slice" else op.same(B=np.zeros(count))


@rule("Resize", cures=spelling.resize_empty_sizes)
def drop_empty_sizes(op: Site) -> list[Tensor]:
    """Leaves out the empty `sizes` of a Resize that has `scales`."""
    return op.same(sizes=None)


@rule(*spelling.empty_axes.operators, cures=spelling.empty_axes)
def drop_empty_axes(op: Site, x: Tensor) -> Tensor | list[Tensor]:
    """A reduction with an empty list of axes is one with no list. Such an Unsqueeze does nothing."""
    return x if op.view.operator == "Unsqueeze" else op.same(axes=None)


@rule("Conv", cures=spelling.implied_kernel_shape)
def state_kernel_shape(op: Site, x: Tensor, w: Tensor) -> list[Tensor]:
    """Writes out `kernel_shape`, from the shape of the weights."""
    return op.same(kernel_shape=kernel_of(w))


@rule(*spelling.pads_beside_auto_pad.operators, cures=spelling.pads_beside_auto_pad)
def drop_idle_pads(op: Site) -> list[Tensor]:
    """Leaves out `pads` where `auto_pad` sets the padding."""
    return op.same(pads=None)


@rule("DequantizeLinear", cures=spelling.implied_zero_point)
def state_zero_point(op: Site, x: Tensor, scale: Tensor) -> list[Tensor]:
    """Writes out the default zero point, 0."""
    return op.same(x, scale, op.const(np.zeros([scale.static(axis) for axis in range(scale.rank)]), x.dtype))


@rule(*spelling.implied_quantization_axis.operators, cures=spelling.implied_quantization_axis)
def state_quantization_axis(op: Site) -> list[Tensor]:
    """Writes out the default axis of the scales, 1."""
    return op.same(axis=1)


@rule(*spelling.axis_from_end.operators, cures=spelling.axis_from_end)
def count_axis_from_start(op: Site, x: Tensor, *, axis: int) -> list[Tensor]:
    """Writes a negative `axis` as the same axis counted from the start."""
    return op.same(axis=axis + x.rank)
