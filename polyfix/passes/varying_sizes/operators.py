"""Each operator that computes, on padded tensors, such that no padding reaches a real element."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Tensor
from polyfix.facts import symbolic
from polyfix.facts.fact import INTEGER_RANGES
from polyfix.facts.view import normal_axis
from polyfix.ir.traits import ELEMENTWISE, QUANTIZING_OPERATORS, REDUCTIONS
from polyfix.passes.varying_sizes.extents import Padder, pads
from polyfix.rules.support.blocks import widened

_PER_SAMPLE = (
    *("AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool"),
    *("InstanceNormalization", "MaxPool"),
)


def _keeps_clear(op: Padder, x: Tensor, axes: Iterable[int]) -> None:
    op.require(not {normal_axis(axis, x.rank) for axis in axes} & set(op.varying_axes(x)), "it mixes padding in")


def _extreme(op: Padder, dtype: ir.DataType, *, lowest: bool) -> float:
    if dtype in op.work.target.short_integers:
        dtype = ir.DataType.INT32
    return INTEGER_RANGES[dtype][not lowest] if dtype in INTEGER_RANGES else -np.inf if lowest else np.inf


@pads(*ELEMENTWISE, "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def _elementwise(op: Padder, *xs: Tensor | None) -> list[Tensor]:
    op.join_shapes(*(x.shape for x in xs if x is not None))
    inputs = [None if x is None else op.aligned(x, op.result.shape) for x in xs]
    if op.view.operator in ("Div", "Mod") and op.result.dtype.is_integer():
        mask = op.is_real(op.result.shape)
        inputs[1] = inputs[1] if mask is None else op.Where(mask, inputs[1], 1)
    return op.same(*inputs)


@pads("Squeeze", "Transpose", "Unsqueeze")
def _move_axes(op: Padder, x: Tensor, *rest: Tensor) -> list[Tensor]:
    op.require(op.varying_axes(x) and len(op.varying_axes(op.result)) == len(op.varying_axes(x)), "it drops the axis")
    return op.same(x, *rest)


@pads("LpNormalization", "Split")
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


@pads(*QUANTIZING_OPERATORS)
def _quantization(op: Padder, x: Tensor, *rest: Tensor | None) -> list[Tensor]:
    op.require(not any(each is not None and op.varying_axes(each) for each in rest), "its scales vary in size")
    return op.same(x, *rest)


@pads("TopK")
def _top_k(op: Padder, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    """Of equal elements the earlier ones are taken, so the padding comes last."""
    axis = normal_axis(op.view.attr("axis"), x.rank)
    own, dim = x.shape[axis], op.result.shape[axis]
    if k is not None and op.is_new(dim):
        op.sized.append(op[x].value)
        op.note(dim, k, symbolic.minimum(op.capacity(own), symbolic.bounds(dim)[1]))
    if not {own, dim} & op.extents.keys():
        return op.same(x, k)
    worst = _extreme(op, x.dtype, lowest=bool(op.view.attr("largest", 1)))
    ranked, room = op.filled(x, worst, [axis]), op.capacity(dim)
    fits = room == symbolic.minimum(op.capacity(own), symbolic.bounds(dim)[1]) or dim not in op.extents or dim == own
    op.require(fits or symbolic.less(op.capacity(own), room) is False, "the result is padded further than the input")
    return op.same(ranked, [room], sorted=None)


@pads("RoiAlign")
def _roi_align(op: Padder, x: Tensor, regions: Tensor, images: Tensor) -> list[Tensor]:
    op.require(not op.varying_axes(x) and regions.shape[0] == images.shape[0], "more than the regions vary")
    return op.same(x, op.filled(regions, 0), op.filled(images, 0))


@pads("GridSample")
def _grid_sample(op: Padder, x: Tensor, grid: Tensor) -> list[Tensor]:
    op.require(op.varying_axes(x) == [0] * (x.shape[0] == grid.shape[0] in op.extents), "the image varies in size")
    return op.same(x, op.filled(grid, 0))


@pads("CumSum")
def _cum_sum(op: Padder, x: Tensor, axis: Tensor) -> list[Tensor]:
    return op.same(op.filled(x, 0, [normal_axis(axis.constant.item(), x.rank)]), axis)


@pads("ArgMax", "ArgMin", "LogSoftmax", "Softmax")
def _favor_largest(op: Padder, x: Tensor) -> list[Tensor]:
    axis = normal_axis(op.view.attr("axis"), x.rank)
    op.require(op.view.since >= 13 or axis == x.rank - 1 or "Arg" in op.view.operator, "it flattens its input")
    op.require(not op.view.attr("select_last_index"), "the padding could be the last extreme")
    return op.same(op.filled(x, _extreme(op, x.dtype, lowest=op.view.operator != "ArgMin"), [axis]))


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
    return op.same(
        op.filled(x, _extreme(op, x.dtype, lowest=kind != "Min") if is_extreme else kind == "Prod", axes), *rest
    )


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
