"""Each operator that makes a tensor or moves its elements, on padded tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence

from polyfix.authoring import Tensor
from polyfix.facts import Dim, symbolic
from polyfix.facts.view import normal_axis
from polyfix.passes.varying_sizes.extents import MAX_CAPACITY, Padder, pads
from polyfix.rules.support.blocks import (
    INT64,
    cut,
    full,
    gather_windows,
    positions,
    reshape,
    scalar,
    unsqueeze,
    within_budget,
    zero_padded,
)


@pads("Shape")
def _shape(op: Padder, x: Tensor) -> Tensor:
    return op.dims([op.length(dim) for dim in op.result.fact.items()])


@pads("Size")
def _size(op: Padder, x: Tensor) -> Tensor:
    return op.Squeeze(functools.reduce(operator.mul, map(op.length, x.shape)), axes=[0])


@pads("ConstantOfShape")
def _constant_of_shape(op: Padder, shape: Tensor) -> list[Tensor]:
    op.note_sizes(shape)
    return op.same(op.dims(list(map(op.capacity, op.result.shape))))


@pads("Range")
def _range(op: Padder, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    (dim,) = op.result.shape
    if op.is_new(dim):
        op.require(start.dtype.is_integer() and step.constant == 1, "its length is not a plain difference")
        length = op.Reshape(op.Max(limit - start, 0).cast(INT64), [1])
        op.note(dim, length, within_budget(op, dim, MAX_CAPACITY, "rows"))
    return start + positions(op, op.capacity(dim)).cast(start.dtype) * step


@pads("Expand")
def _expand(op: Padder, x: Tensor, shape: Tensor) -> Tensor:
    op.note_sizes(shape)
    op.join_shapes(x.shape, shape.fact.items())
    return op.Expand(op.aligned(x, op.result.shape), list(map(op.capacity, op.result.shape)))


@pads("Tile")
def _tile(op: Padder, x: Tensor, repeats: Tensor) -> list[Tensor]:
    op.require(all(repeats.constant[axis] == 1 for axis in op.varying_axes(x)), "it repeats the padding")
    return op.same(x, repeats)


@pads("Pad")
def _pad(op: Padder, x: Tensor, *rest: Tensor | None) -> Tensor:
    amounts, result = op.view.formulas("pads") or [], op[x]
    axes = [normal_axis(axis, x.rank) for axis in op.view.ints("axes") or range(x.rank)]
    changed = [x.shape[axis] for at, axis in enumerate(axes) if amounts[at :: len(axes)] != [0, 0]]
    if all(map(symbolic.is_formula, amounts)) and not op.extents.keys() & changed:
        return op.same(x, *rest)[0]
    op.require(op.view.attr("mode") == "constant", "it repeats elements of a varying axis")
    pads, value = op.tensor(op.view.input_value("pads")), op.view.input_value("constant_value")
    for at, axis in enumerate(axes):
        if amounts[at :: len(axes)] == [0, 0]:
            continue
        own, dim, before = x.shape[axis], op.result.shape[axis], op.Gather(pads, [at])
        if op.is_new(dim):
            length = op.length(own) + before + op.Gather(pads, [at + len(axes)])
            op.note(dim, length, within_budget(op, dim, MAX_CAPACITY, "rows"))
        index = positions(op, op.capacity(dim)) - before
        is_inside = unsqueeze(op, (index > -1) & (index < op.length(own)), after=x.rank - 1 - axis)
        result = op.masked(
            _rows(op, result, index, axis), is_inside, 0 if value is None else scalar(op, op.tensor(value))
        )
    return result


def _rows(op: Padder, padded: Tensor, index: Tensor, axis: int) -> Tensor:
    """Any index will do, even if there is no row at all."""
    if not symbolic.less(0, padded.shape[axis]):
        padded = zero_padded(op, padded, axis, positions(op, op.Gather(op.Shape(padded), op.const(axis)) + 1))
    return gather_windows(op, padded, axis, index)


@pads("Flatten", "Reshape")
def _reshape(op: Padder, x: Tensor, *_: Tensor) -> Tensor:
    """The real elements stay in front if the axes before the varying one hold as many as they did."""
    dims = op.result.shape
    own, new = op.varying_axes(x), [axis for axis, dim in enumerate(dims) if dim in op.extents or op.is_new(dim)]
    are_kept = [x.shape[axis] for axis in own] == [dims[axis] for axis in new]
    if are_kept and _between(x.shape, own) == _between(dims, new):
        return reshape(op, op[x], list(map(op.capacity, dims)))
    op.require(own and len(new) == 1, "the varying axis cannot be told in the result")
    lead = symbolic.product(dims[: new[0]])
    if len(own) > 1 or symbolic.product(x.shape[: own[0]]) != lead:
        return _merge_axes(op, x, new[0])
    before, after = (symbolic.product(shape[axis + 1 :]) for shape, axis in ((x.shape, own[0]), (dims, new[0])))
    old, dim = x.shape[own[0]], dims[new[0]]
    if dim not in op.extents and (factor := symbolic.exact_quotient(before, after)) is not None:
        op.note(dim, op.length(old) * factor, op.capacity(old) * factor)
    op.require(op.capacity(dim) * after == op.capacity(old) * before, "the result is padded differently")
    return reshape(op, op[x], list(map(op.capacity, dims)))


def _between(shape: Sequence[Dim], axes: Sequence[int]) -> list[Dim]:
    """The number of elements in each run of axes that these divide the shape into."""
    return [symbolic.product(shape[a + 1 : b]) for a, b in zip([-1, *axes], [*axes, len(shape)], strict=True)]


def _merge_axes(op: Padder, x: Tensor, axis: int) -> Tensor:
    """Where the result's axis is several of the input's, the padding between their rows is left out."""
    dims = op.result.shape
    parts = x.shape[axis : x.rank - (len(dims) - 1 - axis)]
    op.require((*dims[:axis], *parts, *dims[axis + 1 :]) == x.shape and parts, "it mixes padding in")
    room = symbolic.product(map(op.capacity, parts))
    if dims[axis] not in op.extents:
        op.note(dims[axis], functools.reduce(operator.mul, map(op.length, parts)), room)
    rest, places = positions(op, op.capacity(dims[axis])), []
    for at in range(len(parts) - 1, 0, -1):
        length = op.Max(op.length(parts[at]), 1)
        quotient = rest / length
        places.append((rest - quotient * length) * symbolic.product(map(op.capacity, parts[at + 1 :])))
        rest = quotient
    index = sum(places, rest * symbolic.product(map(op.capacity, parts[1:])))
    merged = reshape(op, op[x], [room if at == axis else op.capacity(dim) for at, dim in enumerate(dims)])
    return gather_windows(op, merged, axis, index)


@pads("Concat")
def _concat(op: Padder, *xs: Tensor) -> Tensor:
    dims, axis = op.result.shape, normal_axis(op.view.attr("axis"), op.result.rank)
    joined = op.Concat(*(op.aligned(x, (*dims[:axis], x.shape[axis], *dims[axis + 1 :])) for x in xs), axis=axis)
    parts = [x.shape[axis] for x in xs]
    if not op.extents.keys() & parts:
        return joined
    room = sum(map(op.capacity, parts))
    if op.is_new(dims[axis]):
        op.note(dims[axis], functools.reduce(operator.add, map(op.length, parts)), room)
    index = positions(op, op.capacity(dims[axis]))
    passed: Dim = 0
    for part in parts[:-1]:  # an index past a part's real elements skips its padding
        if part in op.extents:
            index = op.Where(index < op.length(part) + passed, index, index - op.length(part) + op.capacity(part))
        passed += op.capacity(part)
    return op.Gather(joined, op.Min(index, room - 1), axis=axis)


def _indices(op: Padder, indices: Tensor, dims: Iterable[Dim]) -> Tensor:
    """Those in the padding are 0, and a negative one counts from the real end."""
    result, dims = op.filled(indices, 0), list(dims)
    if not op.extents.keys() & dims:
        return result
    lengths = op.dims(list(map(op.length, dims))) if len(dims) > 1 else op.Squeeze(op.length(dims[0]), axes=[0])
    return op.Where(result < 0, result + lengths.cast(indices.dtype), result)


@pads("Gather")
def _gather(op: Padder, x: Tensor, indices: Tensor) -> list[Tensor]:
    return op.same(x, _indices(op, indices, [x.shape[op.view.attr("axis")]]))


@pads("GatherElements")
def _gather_elements(op: Padder, x: Tensor, indices: Tensor) -> list[Tensor]:
    axis = normal_axis(op.view.attr("axis"), x.rank)
    for at, pair in enumerate(zip(x.shape, indices.shape, strict=True)):
        op.require(at == axis or pair[0] == pair[1] or not op.extents.keys() & pair, "the shapes differ")
    return op.same(x, _indices(op, indices, [x.shape[axis]]))


@pads("GatherND")
def _gather_nd(op: Padder, x: Tensor, indices: Tensor) -> list[Tensor]:
    op.require(not op.view.attr("batch_dims"), "it has batch axes")
    return op.same(x, _indices(op, indices, x.shape[: indices.static(-1)]))


@pads("ScatterND")
def _scatter_nd(op: Padder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """The padding's updates go to a spare row."""
    depth, rows = indices.static(-1), op.capacity(x.shape[0])
    values = op.aligned(updates, (*indices.shape[:-1], *x.shape[depth:]))
    where = _indices(op, indices, x.shape[:depth])
    if (mask := op.is_real(indices.shape)) is None:
        return op.same(x, where, values)[0]
    if x.shape[0] not in op.extents:
        where = op.Where(where < 0, where + op.dims(x.shape[:depth]), where)
    spare = full(op, [1, *map(op.capacity, x.shape[1:])], 0, x.dtype)
    where = op.Where(mask, where, op.dims([rows, *[0] * (depth - 1)]))
    return cut(op, op.same(op.Concat(op[x], spare, axis=0), where, values)[0], 0, -1)


@pads("ScatterElements")
def _scatter_elements(op: Padder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """The padding's updates go to a spare row."""
    axis = normal_axis(op.view.attr("axis"), x.rank)
    for at, pair in enumerate(zip(x.shape, indices.shape, strict=True)):
        op.require(at == axis or pair[0] == pair[1] or not op.extents.keys() & pair, "the shapes differ")
    where, values = _indices(op, indices, [x.shape[axis]]), op.aligned(updates, indices.shape)
    if (mask := op.is_real(indices.shape)) is None:
        return op.same(x, where, values)[0]
    rows = op.capacity(x.shape[axis])
    if x.shape[axis] not in op.extents:
        where = op.Where(where < 0, where + rows, where)
    spare = full(op, [1 if at == axis else op.capacity(dim) for at, dim in enumerate(x.shape)], 0, x.dtype)
    return cut(op, op.same(op.Concat(op[x], spare, axis=axis), op.Where(mask, where, rows), values)[0], 0, -1, axis)
