"""Operators that create tensors or move their elements, and that shape arithmetic is written in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import INTEGER_RANGES, Fact, Unknown
from polyfix.facts.operators.elementwise import broadcast_shapes
from polyfix.facts.symbolic import Dim, Sym, bounds, equal, maximum, minimum, product, unknown_dim
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView, normal_axis

INT64 = ir.DataType.INT64


def _reshaped(x: Fact, shape: Sequence[Any]) -> Fact:
    result = Fact(x.dtype, shape)
    if x.is_informative and result.size == x.size:
        return Fact.of_elements(x.dtype, x.elements.reshape(shape))
    return result


def as_dims(items: Sequence[Dim]) -> list[Dim]:
    """Numbers that an operator takes as sizes, and so cannot be negative when it succeeds."""
    if any(bounds(item)[1] < 0 for item in items):
        raise Unknown("a size is negative")
    return list(items)


@infers("Constant")
def constant(view: NodeView) -> Fact:
    (name,) = view.node.attributes
    value = view.attr(name)
    if name == "value":
        return Fact.of_tensor(value)
    if name in ("value_int", "value_ints", "value_float", "value_floats"):
        return Fact.of_tensor(ir.Tensor(np.array(value, np.int64 if "int" in name else np.float32)))
    raise Unknown("the constant is no numeric tensor")


@infers("Shape")
def shape(view: NodeView) -> Fact:
    if view[0].shape is None:
        return Fact(INT64, [unknown_dim()])
    return Fact.of_elements(INT64, view[0].dims[view.attr("start", 0) : view.attr("end")])


@infers("Size")
def size(view: NodeView) -> Fact:
    return Fact.of_elements(INT64, unknown_dim() if view[0].shape is None else product(view[0].dims))


@infers("Reshape")
def reshape(view: NodeView) -> Fact:
    x, wanted = view[0], view.formulas("shape") or []
    dims: list[Dim] = []
    for axis, item in enumerate(wanted):
        copied = x.shape[axis] if x.shape is not None and axis < len(x.shape) else None
        if item == -1 or item == copied or bounds(item)[0] > 0:
            dims.append(item)
        elif bounds(item)[0] < 0:
            dims.append(unknown_dim())
        elif view.attr("allowzero") or (x.shape is not None and copied is None):
            dims.append(item)
        else:  # a 0 copies the input's dimension, even a 0 that is computed
            is_zero = symbolic.indicator("equal", item, 0)
            dims.append(symbolic.select(is_zero, unknown_dim() if copied is None else copied, item))
    if -1 in dims:
        axis = dims.index(-1)
        dims[axis] = unknown_dim() if x.shape is None else _rest(x.shape, dims[:axis] + dims[axis + 1 :])
    return _reshaped(x, as_dims(dims))


def _rest(whole: Sequence[Dim], taken: Sequence[Dim]) -> Dim:
    """What -1 stands for. Equal dimensions cancel first, since a product of sums does not factor again."""
    left, divisors = list(whole), []
    for dim in taken:
        if dim in left and dim != 0:
            left.remove(dim)
        else:
            divisors.append(dim)
    return symbolic.divide(product(left), product(divisors))


@infers("Flatten")
def flatten(view: NodeView) -> Fact:
    x, axis = view[0], view.attr("axis")
    if x.shape is None:
        return Fact(x.dtype, [unknown_dim(), unknown_dim()])
    return _reshaped(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@infers("Squeeze")
def squeeze(view: NodeView) -> Fact:
    x, axes = view[0], view.ints("axes")
    if axes == []:
        raise Unknown("runtimes disagree on an empty list of axes")
    axes = unit_axes(x) if axes is None else [normal_axis(axis, x.rank) for axis in axes]
    return _reshaped(x, [dim for axis, dim in enumerate(x.dims) if axis not in axes])


def unit_axes(x: Fact) -> list[int]:
    """The axes of size 1, where every other axis is provably of another size."""
    for axis, dim in enumerate(x.dims):
        if equal(dim, 1) is None:
            raise Unknown(f"axis {axis} of {x} may or may not be 1")
    return [axis for axis, dim in enumerate(x.dims) if dim == 1]


@infers("Unsqueeze")
def unsqueeze(view: NodeView) -> Fact:
    dims, axes = list(view[0].dims), view.ints("axes") or []
    for axis in sorted(normal_axis(axis, len(dims) + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return _reshaped(view[0], dims)


@infers("Transpose")
def transpose(view: NodeView) -> Fact:
    x = view[0]
    perm = view.attr("perm") or range(x.rank)[::-1]
    if x.shape is None:
        return Fact(x.dtype, [unknown_dim() for _ in perm])
    if x.is_informative:
        return Fact.of_elements(x.dtype, x.elements.transpose(perm))
    return Fact(x.dtype, [x.shape[axis] for axis in perm])


@infers("Concat")
def concat(view: NodeView) -> Fact:
    parts = [view[index] for index in range(len(view.inputs))]
    dtype = next((part.dtype for part in parts if part.dtype), None)
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        return Fact(dtype)
    axis = normal_axis(view.attr("axis", 1), len(shapes[0]))
    filled = [dims for dims in shapes if 0 not in dims]  # ONNX Runtime lets an empty input have any other sizes
    dims = [min(column, key=lambda dim: isinstance(dim, Sym)) for column in zip(*(filled or shapes), strict=True)]
    dims[axis] = sum(unknown_dim() if part.shape is None else part.shape[axis] for part in parts)
    result = Fact(dtype, dims)
    if result.is_followed and all(part.is_followed for part in parts):
        return Fact.of_elements(dtype, np.concatenate([part.elements for part in parts], axis))
    return result


@infers("Gather")
def gather(view: NodeView) -> Fact:
    x, indices = view[0], view[1]
    axis = normal_axis(view.attr("axis"), x.rank)
    result = Fact(x.dtype, x.dims[:axis] + indices.dims + x.dims[axis + 1 :])
    if x.is_informative and result.is_followed and indices.value is not None:
        return Fact.of_elements(x.dtype, np.take(x.elements, indices.value, axis))
    return result


@infers("ScatterND", "ScatterElements")
def scatter(view: NodeView) -> Fact:
    """`shape[2] = size` is exported so."""
    x, indices, updates = view[0], view[1], view[2]
    is_vector = x.is_informative and x.rank == 1 and view.attr("reduction", "none") == "none"
    if is_vector and updates.is_followed and indices.size == updates.size and indices.value is not None:
        places = np.arange(len(x.elements))[indices.value.ravel()]
        if len(set(places)) == len(places):
            elements = x.elements.copy()
            elements[places] = updates.elements.ravel()
            return Fact.of_elements(x.dtype, elements)
    return Fact(x.dtype, x.shape)


@infers("Slice")
def slice_(view: NodeView) -> Fact:
    x = view[0]
    try:
        starts, ends = view.formulas("starts") or [], view.formulas("ends") or []
        axes = [normal_axis(axis, x.rank) for axis in view.ints("axes") or range(len(starts))]
        steps = view.formulas("steps") or [1] * len(starts)
    except Unknown:
        return Fact(x.dtype, [unknown_dim(0, bounds(dim)[1]) for dim in x.dims])
    dims, elements = list(x.dims), x.elements if x.is_informative else None
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        first, dims[axis] = _slice_axis(dims[axis], start, end, step)
        if elements is not None and isinstance(first, int) and isinstance(count := dims[axis], int):
            elements = np.take(elements, first + step * np.arange(count), axis)
        else:
            elements = None
    return Fact(x.dtype, dims) if elements is None else Fact.of_elements(x.dtype, elements)


def _slice_axis(dim: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim | None, Dim]:
    """The first index and the count, by the specification's clamping."""
    open_sign = symbolic.less(start, 0) is None or symbolic.less(end, 0) is None
    # Going backward, ONNX Runtime reads the largest INT32 or INT64 as "through the first element".
    if isinstance(step, Sym) or open_sign or (step < 0 and bounds(end)[1] >= 2**31 - 1):
        return None, unknown_dim(0, bounds(dim)[1])

    def position(index: Dim, lo: int, hi: Dim) -> Dim:
        if isinstance(index, int) and abs(index) >= 2**62:
            return hi if index > 0 else minimum(lo, hi)
        return minimum(maximum(index + dim if symbolic.less(index, 0) else index, lo), hi)

    if step > 0:
        first = position(start, 0, dim)
        if isinstance(start, int) and -(2**62) < start < 0 and position(end, 0, dim) == dim:  # x[-n:]
            return first, symbolic.ceil_divide(minimum(dim, -start), step)
        return first, symbolic.ceil_divide(maximum(position(end, 0, dim) - first, 0), step)
    first = position(start, 0, dim - 1)
    if start == -1 and isinstance(end, int) and end <= -(2**62):  # x[::-1]
        return first, symbolic.ceil_divide(dim, -step)
    return first, symbolic.ceil_divide(maximum(first - position(end, -1, dim - 1), 0), -step)


@infers("Split")
def split(view: NodeView) -> list[Fact]:
    x, count = view[0], len(view.node.outputs)
    axis = normal_axis(view.attr("axis"), x.rank)
    sizes = view.formulas("split")
    if not sizes:
        each = symbolic.ceil_divide(x.dims[axis], count)
        last = symbolic.floor_divide(x.dims[axis], 2) if count == 2 else x.dims[axis] - each * (count - 1)
        sizes = [each] * (count - 1) + [
            each if view.since < 18 else last if isinstance(last, int) else maximum(last, 0)
        ]
    parts = [Fact(x.dtype, (*x.dims[:axis], size, *x.dims[axis + 1 :])) for size in as_dims(sizes)]
    if x.is_informative and all(part.is_followed for part in parts):
        return [Fact.of_elements(x.dtype, part) for part in np.split(x.elements, np.cumsum(np.array(sizes))[:-1], axis)]
    return parts


@infers("Expand")
def expand(view: NodeView) -> Fact:
    x = view[0]
    result = Fact(x.dtype, broadcast_shapes([x.shape, tuple(as_dims(view[1].items()))]))
    if x.is_informative and result.is_followed:
        return Fact.of_elements(x.dtype, np.broadcast_to(x.elements, result.dims))  # type: ignore[arg-type]
    return result


@infers("Tile")
def tile(view: NodeView) -> Fact:
    x = view[0]
    if view.since < 6 or not view[1].is_followed:
        return Fact(x.dtype, [unknown_dim() for _ in x.dims])
    return Fact(x.dtype, [dim * times for dim, times in zip(x.dims, as_dims(view[1].items()), strict=True)])


@infers("ConstantOfShape")
def constant_of_shape(view: NodeView) -> Fact:
    fill = view.attr("value")
    result = Fact(ir.DataType.FLOAT if fill is None else fill.dtype, as_dims(view[0].items()))
    if result.is_followed:
        item = 0.0 if fill is None else Fact.of_tensor(fill).items()[0]
        return Fact.of_elements(result.dtype, np.full(result.dims, item, dtype=object))
    return result


@infers("Range")
def range_(view: NodeView) -> Fact:
    dtype = view[0].dtype
    if dtype not in INTEGER_RANGES:
        return Fact(dtype, [_float_range_length(view)])
    (start,), (limit,), (step,) = (view[index].items() for index in range(3))
    if isinstance(step, Sym):
        return Fact(dtype, [unknown_dim()])
    count = symbolic.ceil_divide(maximum(limit - start if step > 0 else start - limit, 0), abs(step))
    result = Fact(dtype, [count])
    if isinstance(count, int) and result.is_followed:
        return Fact.of_elements(dtype, [start + step * index for index in range(count)])
    return result


def _float_range_length(view: NodeView) -> Dim:
    values = [view[index].value for index in range(3)]
    start, limit, step = (np.nan if value is None else float(value.item()) for value in values)
    count = (limit - start) / step
    if not np.isfinite(count):
        return unknown_dim()
    # Runtimes divide in different precisions, which shows where the quotient is nearly whole.
    is_exact = all(number.is_integer() and abs(number) < 2**23 for number in (start, limit, step))
    slack = 0 if is_exact else 1e-6 * (abs(limit) + abs(start)) / abs(step)
    return unknown_dim(int(np.ceil(count - slack)), int(np.ceil(count + slack)))


@infers("Pad")
def pad(view: NodeView) -> Fact:
    x = view[0]
    try:
        pads = view.formulas("pads") or view.formulas("paddings") or []
        axes = [normal_axis(axis, x.rank) for axis in view.ints("axes") or range(x.rank)]
    except Unknown:
        return Fact(x.dtype, [unknown_dim() for _ in x.dims])
    dims = list(x.dims)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        dims[axis] = dims[axis] + before + after
    return Fact(x.dtype, as_dims(dims))
