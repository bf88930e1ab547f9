"""Each operator on padded tensors, such that no padding reaches a real element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Tensor
from polyfix.facts import Dim, symbolic
from polyfix.facts.fact import INTEGER_RANGES
from polyfix.facts.view import normal_axis
from polyfix.ir.traits import ELEMENTWISE, REDUCTIONS
from polyfix.passes.varying_sizes.extents import Padder, pads
from polyfix.rules.support.blocks import cut, full, positions, reshape, widened

_PER_SAMPLE = (
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool"),
    *("InstanceNormalization", "MaxPool"),
)


def _broadcast(op: Padder, *shapes: Iterable[Dim]) -> None:
    for back, dim in enumerate(reversed(op.result.shape), 1):
        op.join(dim, [dims[-back] for dims in map(tuple, shapes) if len(dims) >= back])


def _keeps_clear(op: Padder, x: Tensor, axes: Iterable[int]) -> None:
    op.require(not {normal_axis(axis, x.rank) for axis in axes} & set(op.varying_axes(x)), "it mixes padding in")


def _extreme(dtype: ir.DataType, *, lowest: bool) -> float:
    return INTEGER_RANGES[dtype][not lowest] if dtype in INTEGER_RANGES else -np.inf if lowest else np.inf


@pads(*ELEMENTWISE)
def _elementwise(op: Padder, *xs: Tensor | None) -> list[Tensor]:
    _broadcast(op, *(x.shape for x in xs if x is not None))
    inputs = [None if x is None else op.aligned(x, op.result.shape) for x in xs]
    if op.view.operator in ("Div", "Mod") and op.result.dtype.is_integer():
        mask = op.is_real(op.result.shape)
        inputs[1] = inputs[1] if mask is None else op.Where(mask, inputs[1], 1)
    return op.same(*inputs)


@pads("Squeeze", "Transpose", "Unsqueeze")
def _move_axes(op: Padder, x: Tensor, *rest: Tensor) -> list[Tensor]:
    op.require(op.varying_axes(x) and len(op.varying_axes(op.result)) == len(op.varying_axes(x)), "it drops the axis")
    return op.same(x, *rest)


@pads("LpNormalization", "Split", "TopK")
def _along_axis(op: Padder, x: Tensor, *rest: Tensor) -> list[Tensor]:
    for each in (x, *map(op.tensor, op.view.node.outputs)):
        _keeps_clear(op, each, [op.view.attr("axis")])
    return op.same(x, *rest)


@pads("LayerNormalization", "RMSNormalization")
def _normalization(op: Padder, x: Tensor, *rest: Tensor) -> list[Tensor]:
    _keeps_clear(op, x, range(normal_axis(op.view.attr("axis"), x.rank), x.rank))
    op.require(not any(each is not None and op.varying_axes(each) for each in rest), "its weights vary in size")
    return op.same(x, *rest)


@pads(*_PER_SAMPLE)
def _per_sample(op: Padder, x: Tensor, *rest: Tensor) -> list[Tensor]:
    op.require(op.varying_axes(x) == [0] and len(op.view.node.outputs) == 1, "more than the batch varies")
    op.require(not any(each is not None and op.varying_axes(each) for each in rest), "its weights vary in size")
    return op.same(x, *rest)


@pads("Pad")
def _pad(op: Padder, x: Tensor, *rest: Tensor) -> list[Tensor]:
    axes, amounts = op.view.ints("axes") or range(x.rank), op.view.ints("pads") or ()
    _keeps_clear(op, x, [axes[at % len(axes)] for at, amount in enumerate(amounts) if amount])
    return op.same(x, *rest)


@pads("CumSum")
def _cum_sum(op: Padder, x: Tensor, axis: Tensor) -> list[Tensor]:
    return op.same(op.filled(x, 0, [normal_axis(axis.constant.item(), x.rank)]), axis)


@pads("ArgMax", "ArgMin", "LogSoftmax", "Softmax")
def _favor_largest(op: Padder, x: Tensor) -> list[Tensor]:
    axis = normal_axis(op.view.attr("axis"), x.rank)
    op.require(op.view.since >= 13 or axis == x.rank - 1 or "Arg" in op.view.operator, "it flattens its input")
    op.require(not op.view.attr("select_last_index"), "the padding could be the last extreme")
    return op.same(op.filled(x, _extreme(x.dtype, lowest=op.view.operator != "ArgMin"), [axis]))


@pads(*REDUCTIONS)
def _reduce(op: Padder, x: Tensor, *rest: Tensor) -> Tensor | list[Tensor]:
    kind, given = op.view.operator.removeprefix("Reduce"), op.view.ints("axes")
    op.require(given or not op.view.attr("noop_with_empty_axes"), "it reduces nothing")
    axes = [normal_axis(axis, x.rank) for axis in given or range(x.rank)]
    if kind == "Mean" and set(axes) & set(op.varying_axes(x)):
        total = op.ReduceSum(widened(op.filled(x, 0, axes)), axes=axes, keepdims=op.view.attr("keepdims"))
        count = functools.reduce(operator.mul, (op.length(x.shape[axis]) for axis in axes))
        return (total / op.Squeeze(op.Max(count, 1), axes=[0]).cast(total.dtype)).cast(x.dtype)
    is_extreme = kind in ("LogSumExp", "Max", "Min")
    return op.same(op.filled(x, _extreme(x.dtype, lowest=kind != "Min") if is_extreme else kind == "Prod", axes), *rest)


@pads("MatMul")
def _mat_mul(op: Padder, a: Tensor, b: Tensor) -> list[Tensor]:
    for left, right in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False):
        op.require(left == right or 1 in (left, right) or not {left, right} & op.extents.keys(), "the batches differ")
    return op.same(*_contracted(op, a, a.rank - 1, b, max(b.rank - 2, 0)))


@pads("Gemm")
def _gemm(op: Padder, a: Tensor, b: Tensor, c: Tensor | None = None) -> list[Tensor]:
    pair = _contracted(op, a, 1 - op.view.attr("transA"), b, op.view.attr("transB"))
    return op.same(*pair, None if c is None else op.aligned(c, op.result.shape))


def _contracted(op: Padder, a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> tuple[Tensor, Tensor]:
    op.require(
        op.capacity(a.shape[a_axis]) == op.capacity(b.shape[b_axis])
        or not {a.shape[a_axis], b.shape[b_axis]} & op.extents.keys(),
        "the factors are padded differently",
    )
    return op.filled(a, 0, [a_axis]), op.filled(b, 0, [b_axis])


@pads("Shape")
def _shape(op: Padder, x: Tensor) -> Tensor:
    return op.dims([op.length(dim) for dim in op.result.fact.items()])


@pads("Size")
def _size(op: Padder, x: Tensor) -> Tensor:
    return op.Squeeze(functools.reduce(operator.mul, map(op.length, x.shape)), axes=[0])


@pads("ConstantOfShape")
def _constant_of_shape(op: Padder, shape: Tensor) -> list[Tensor]:
    return op.same(op.dims(list(map(op.capacity, op.result.shape))))


@pads("Range")
def _range(op: Padder, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    return start + positions(op, op.capacity(op.result.shape[0])).cast(start.dtype) * step


@pads("Expand")
def _expand(op: Padder, x: Tensor, shape: Tensor) -> Tensor:
    _broadcast(op, x.shape, shape.fact.items())
    return op.Expand(op.aligned(x, op.result.shape), list(map(op.capacity, op.result.shape)))


@pads("Flatten", "Reshape")
def _reshape(op: Padder, x: Tensor, *_: Tensor) -> Tensor:
    """The real elements stay in front if the axes before the varying one hold as many as they did."""
    dims = op.result.shape
    own, new = op.varying_axes(x), [axis for axis, dim in enumerate(dims) if dim in op.extents or op.is_new(dim)]
    op.require(len(own) == len(new) == 1, "the varying axis cannot be told in the result")
    before, after = (symbolic.product(shape[axis + 1 :]) for shape, axis in ((x.shape, own[0]), (dims, new[0])))
    op.require(symbolic.product(x.shape[: own[0]]) == symbolic.product(dims[: new[0]]), "it mixes padding in")
    old, dim = x.shape[own[0]], dims[new[0]]
    if dim not in op.extents and (factor := symbolic.exact_quotient(before, after)) is not None:
        op.note(dim, op.length(old) * factor, op.capacity(old) * factor)
    op.require(op.capacity(dim) * after == op.capacity(old) * before, "the result is padded differently")
    return reshape(op, op[x], list(map(op.capacity, dims)))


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
