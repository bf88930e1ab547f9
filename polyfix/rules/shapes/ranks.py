"""Operators on too many axes, done on fewer.

Each rule reshapes its inputs down and its result up again. The next node reads through that
Reshape, which is dead in the end.
"""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim
from polyfix.facts.symbolic import product
from polyfix.facts.view import normal_axis
from polyfix.forms.shapes import MAX_RANK, most_axes, rank_above_five, rank_too_high
from polyfix.forms.types import boolean_tensor
from polyfix.ir.traits import DEQUANTIZING, ELEMENTWISE, REDUCTIONS, RESHAPING
from polyfix.rules.support.axes import as_lines, merged_around, sizes
from polyfix.rules.support.blocks import reshape, transpose

_ALONG_AXIS = ("ArgMax", "ArgMin", "Concat", "CumSum", "Gather", "LogSoftmax", "LpNormalization", "Softmax", "Split")
_TOO_MANY = (rank_above_five, rank_too_high)


def _restored(op: Site, *results: Tensor) -> list[Tensor]:
    return [reshape(op, new, old.shape) for old, new in zip(op.outputs, results, strict=True)]


@rule(*RESHAPING, cures=_TOO_MANY)
def skip_high_rank_reshape(op: Site, x: Tensor) -> list[Tensor] | None:
    """Reshapes in one step, where the step between has too many axes."""
    source, most = x, MAX_RANK - (x.dtype == ir.DataType.INT64)
    while source.rank > most and (earlier := source.made_by(*RESHAPING)):
        source = op.tensor(earlier.input_value(0))
    return None if source is x else _restored(op, source)


@rule("Shape", cures=rank_too_high)
def shape_by_formula(op: Site, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """Computes the shape of a tensor of too many axes from the shapes of the model's inputs."""
    return op.dims(x.shape[start:end])


@rule("Transpose", cures=_TOO_MANY)
def transpose_fewer_axes(op: Site, x: Tensor, *, perm: list[int] | None) -> list[Tensor]:
    """Drops the axes of size 1 and merges those that stay adjacent. If too many are left, they move one at a time."""
    dims = x.shape
    kept = [axis for axis, dim in enumerate(dims) if dim != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in perm or reversed(range(x.rank)) if axis in kept):
        if runs and kept.index(runs[-1][-1]) + 1 == kept.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])

    def merged(*groups: Sequence[list[int]]) -> list[Dim]:
        return [product(dims[axis] for run in group for axis in run) for group in groups]

    now = sorted(runs)
    if len(runs) <= most_axes(op.view):
        return _restored(op, transpose(op, reshape(op, x, merged(*([run] for run in now))), list(map(now.index, runs))))
    for place, run in enumerate(runs):
        if (at := now.index(run)) != place:
            x = transpose(op, reshape(op, x, merged(now[:place], now[place:at], [run], now[at + 1 :])), [0, 2, 1, 3])
            now.insert(place, now.pop(at))
    return _restored(op, x)


def _merge_alike(shapes: Sequence[list[Dim]]) -> bool:
    """Merge axes in place until four are left. The first shape is the result's, to which the others broadcast."""
    axis = 0
    while len(shapes[0]) >= MAX_RANK and axis + 1 < len(shapes[0]):
        if all(shape[axis : axis + 2] in (shapes[0][axis : axis + 2], [1, 1]) for shape in shapes):
            for shape in shapes:
                shape[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        else:
            axis += 1
    return len(shapes[0]) < MAX_RANK


@rule(*ELEMENTWISE - RESHAPING, cures=_TOO_MANY)
def broadcast_fewer_axes(op: Site, *inputs: Tensor | None) -> list[Tensor] | None:
    """Merges neighbouring axes that all operands broadcast alike. If too many are left, the operands are expanded."""
    if op.outputs[0].dtype == ir.DataType.BOOL and op.target.has_limit(boolean_tensor):
        return None  # it is dead once its users read the mask
    full = list(op.outputs[0].shape)
    operands = {index: x for index, x in enumerate(inputs) if x is not None and x.rank}
    shapes = [[*[1] * (len(full) - x.rank), *x.shape] for x in operands.values()]
    if not _merge_alike([list(full), *shapes]):
        operands = {index: x if list(x.shape) == full else op.Expand(x, full) for index, x in operands.items()}
        _merge_alike(shapes := [list(full) for _ in operands])
    merged = {index: reshape(op, x, shape) for (index, x), shape in zip(operands.items(), shapes, strict=True)}
    return _restored(op, *op.same(*(merged.get(index, x) for index, x in enumerate(inputs))))


@rule(*DEQUANTIZING, "QuantizeLinear", "com.microsoft::QuantizeLinear", cures=_TOO_MANY)
def quantize_fewer_axes(op: Site, x: Tensor, scale: Tensor, zero: Tensor | None) -> list[Tensor]:
    """Merges the leading axes of a tensor that has one scale."""
    op.require(scale.fact.size == 1, "it has several scales")
    return _restored(op, *op.same(reshape(op, x, [product(x.shape[:-3]), *x.shape[-3:]]), scale, zero))


@rule("Expand", "Tile", cures=_TOO_MANY)
def repeat_axis_by_axis(op: Site, x: Tensor) -> list[Tensor]:
    """Repeats along one axis after the other, each time with an Expand of three axes."""
    full = sizes(op.outputs[0])
    dims = [1] * (len(full) - x.rank) + sizes(x)
    for axis, (old, new) in enumerate(zip(dims, full, strict=True)):
        if old != new:
            before, block = product(full[:axis]), product(dims[axis:])
            x = op.Expand(reshape(op, x, [before, 1, block]), [before, new // old, block])
    return _restored(op, x)


@rule(*_ALONG_AXIS, "TopK", cures=_TOO_MANY)
def merge_other_axes(op: Site, x: Tensor, *rest: Tensor | None) -> list[Tensor]:
    """For an operator that works along one axis: merges the axes before it, and those behind it."""
    operator, axis = op.view.operator, normal_axis((op.view.ints("axis") or [0])[0], x.rank)
    last = x.rank - 1 if operator.endswith("Softmax") and op.view.since < 13 else axis
    if operator == "Concat":
        rest = tuple(merged_around(op, each, axis) for each in rest if each is not None)
    elif operator == "Gather":
        rest = tuple(reshape(op, each, [product(each.shape)]) for each in rest if each is not None)
    return _restored(op, *op.same(merged_around(op, x, axis, last), *rest, axis=1))


@rule(*REDUCTIONS, cures=_TOO_MANY)
def reduce_fewer_axes(op: Site, x: Tensor, *, axes: list[int] | None, noop_with_empty_axes: int) -> list[Tensor]:
    """Merges the reduced axes into one, and the others into at most two."""
    op.require(axes or not noop_with_empty_axes, "it reduces no axis")
    axes = sorted({normal_axis(axis, x.rank) for axis in axes or range(x.rank)})
    lines = merged_around(op, x, axes[0], axes[-1]) if axes[-1] - axes[0] < len(axes) else as_lines(op, x, axes)[0]
    return _restored(op, *op.same(lines, axes=[1]))


@rule("Slice", cures=_TOO_MANY)
def slice_axis_by_axis(
    op: Site, x: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None, steps: list[int] | None
) -> Tensor:
    """Slices along one axis after the other, each time with the other axes merged."""
    for place, axis in enumerate(normal_axis(axis, x.rank) for axis in axes or range(len(starts))):
        dims = list(x.shape)
        dims[axis] = op.outputs[0].shape[axis]
        step = steps and [steps[place]]
        x = reshape(
            op,
            op.Slice(merged_around(op, x, axis), starts=[starts[place]], ends=[ends[place]], axes=[1], steps=step),
            dims,
        )
    return x


@rule("MatMul", cures=_TOO_MANY)
def merge_batch_axes(op: Site, a: Tensor, b: Tensor) -> list[Tensor]:
    """Gives MatMul one batch axis. An operand that broadcasts along a part of the batch is expanded."""
    op.require(min(a.rank, b.rank) > 1, "an operand is a vector")
    batch = op.outputs[0].shape[:-2]

    def stacked(x: Tensor) -> Tensor:
        matrix = x.shape[-2:]
        if product(x.shape[:-2]) not in (1, product(batch)):
            x = op.Expand(x, [*batch, *matrix])
        return reshape(op, x, matrix if product(x.shape[:-2]) == 1 else [product(batch), *matrix])

    return _restored(op, stacked(a) @ stacked(b))
