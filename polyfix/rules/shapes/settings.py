"""Operators on shapes, with their axes and sizes spelled out."""

from __future__ import annotations

import itertools

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.facts.operators.layout import unit_axes
from polyfix.facts.symbolic import INT64_MAX
from polyfix.forms.form import ANY
from polyfix.forms.shapes import (
    empty_tensor,
    shape_range,
    slice_without_axes,
    split_num_outputs,
    squeeze_without_axes,
    wildcard_beside_zero,
)
from polyfix.forms.types import INT32_MAX, INT32_MIN, int64_constant, overflowing_inputs
from polyfix.ir import graphs
from polyfix.ir.traits import RESHAPING
from polyfix.rules.support.blocks import INT64, cut


@rule("Squeeze", cures=squeeze_without_axes)
def name_squeeze_axes(op: Site, x: Tensor) -> Tensor:
    """Gives Squeeze its axes, where each dimension is provably 1 or provably not."""
    axes = unit_axes(x.fact)
    return op.Squeeze(x, axes=axes) if axes else x


@rule("Shape", cures=shape_range)
def slice_shape(op: Site, x: Tensor, *, start: int, end: int = INT64_MAX) -> Tensor:
    """Shape(x, start, end) = Shape(x)[start:end]."""
    if x.fact.shape is not None:
        start, end, _ = slice(start, end).indices(x.rank)
    return op.Slice(op.Shape(x), starts=[start], ends=[end])


@rule("Split", cures=split_num_outputs)
def name_split_sizes(op: Site, x: Tensor, *, axis: int, num_outputs: int) -> list[Tensor]:
    """Gives Split its sizes: ceil(length / n) for each part, and what is left for the last."""
    length = x.shape[axis]
    part = symbolic.divide(length + num_outputs - 1, num_outputs)
    return op.same(split=[*[part] * (num_outputs - 1), length - part * (num_outputs - 1)], num_outputs=None)


@rule("Slice", cures=slice_without_axes)
def name_slice_axes(op: Site, x: Tensor, starts: Tensor) -> list[Tensor]:
    """Gives Slice its default axes: the first ones."""
    return op.same(axes=list(range(starts.static(0))))


@rule("Reshape", cures=wildcard_beside_zero)
def name_wildcard_size(op: Site, x: Tensor, shape: Tensor) -> list[Tensor]:
    """Writes out the size that the -1 stands for, since it does not follow from an empty tensor."""
    at = shape.fact.items().index(-1)
    return op.same(x, shape + [(op.outputs[0].static(at) + 1) * (axis == at) for axis in range(shape.static(0))])


@rule("Concat", cures=empty_tensor)
def drop_empty_parts(op: Site, *parts: Tensor) -> Tensor | list[Tensor]:
    """Leaves the empty inputs out of a Concat, such as a cache of length 0."""
    filled = [part for part in parts if part.fact.size != 0]
    op.require(filled, "all of its inputs are empty")
    return filled[0] if len(filled) == 1 else op.same(*filled)


@rule("Split", cures=empty_tensor)
def split_by_slices(op: Site, x: Tensor, *, axis: int) -> list[Tensor]:
    """Writes a Split as one Slice for each part, so that an empty part which nothing reads is gone."""
    op.require(x.fact.size != 0, "its input is empty")
    ends = [0, *itertools.accumulate(part.static(axis) for part in op.outputs)]
    return [cut(op, x, start, stop, axis) for start, stop in itertools.pairwise(ends)]


@rule(ANY, cures=int64_constant)
def clamp_open_bounds(op: Site, *inputs: Tensor) -> list[Tensor] | None:
    """Writes "no bound" as the end of INT32's range in place of INT64's.

    That is exact for Slice and for the number of boxes of NonMaxSuppression, since no size lies beyond.
    For the idle side of Clip, Min and Max it assumes that the data fits in INT32, as the engine does.
    Any other such constant is a blocker.
    """
    if not (indices := overflowing_inputs(op.view)):
        return None
    given = list(inputs)
    for index in indices:
        array = inputs[index].constant
        match op.view.operator, index:
            case ("Slice", 1 | 2 | 4) | ("NonMaxSuppression", 2):
                is_idle = True
            case ("Min", _) | ("Clip", 2):
                is_idle, op.grade = array.min() >= INT32_MIN, Grade.ASSUMPTION
            case ("Max", _) | ("Clip", 1):
                is_idle, op.grade = array.max() <= INT32_MAX, Grade.ASSUMPTION
            case _:
                is_idle = _only_bounds_slices(op.node)
        op.require(is_idle, "the constant is a value, and clamping would change it")
        given[index] = op.const(np.clip(array, INT32_MIN, INT32_MAX))
    op.detail = "assumes that the data fits in INT32" if op.grade else ""
    return op.same(*given)


def _only_bounds_slices(node: ir.Node) -> bool:
    """Whether the node's INT64 inputs end up nowhere but in the starts, ends and steps of Slice nodes."""
    is_idle_cast = graphs.operator(node) == "Cast" and node.attributes.get_int("to") == INT64
    if (
        not (graphs.operator(node) in {*RESHAPING, "Concat", "Where"} or is_idle_cast)
        or node.outputs[0].is_graph_output()
    ):
        return False
    uses = node.outputs[0].uses()
    return all((graphs.operator(user) == "Slice" and index > 0) or _only_bounds_slices(user) for user, index in uses)
