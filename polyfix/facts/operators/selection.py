"""Operators that select elements. How many they select may depend on the data, and is at most how many there are."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import Fact
from polyfix.facts.operators.layout import as_dims
from polyfix.facts.symbolic import Dim, bounds, product, unknown_dim
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView, normal_axis

INT64 = ir.DataType.INT64


def _up_to(most: Dim) -> Dim:
    return unknown_dim(0, bounds(most)[1])


def _with_axis(x: Fact, axis: int, dim: Dim) -> list[Dim]:
    axis = normal_axis(axis, x.rank)
    return [*x.dims[:axis], dim, *x.dims[axis + 1 :]]


@infers("NonZero")
def non_zero(view: NodeView) -> Fact:
    x = view[0]
    if x.shape is None:
        return Fact(INT64, [unknown_dim(), unknown_dim()])
    return Fact(INT64, [x.rank or unknown_dim(0, 1), _up_to(product(x.shape))])


@infers("Compress")
def compress(view: NodeView) -> Fact:
    x, axis = view[0], view.attr("axis")
    if axis is None:
        return Fact(x.dtype, [unknown_dim() if x.shape is None else _up_to(product(x.shape))])
    return Fact(x.dtype, _with_axis(x, axis, _up_to(x.dims[axis])))


@infers("Unique")
def unique(view: NodeView) -> list[Fact]:
    x, axis = view[0], view.attr("axis")
    given = unknown_dim() if x.shape is None else product(x.shape) if axis is None else x.shape[axis]
    count = _up_to(given)
    values = Fact(x.dtype, [count] if axis is None else _with_axis(x, axis, count))
    return [values, Fact(INT64, [count]), Fact(INT64, [given]), Fact(INT64, [count])]


@infers("NonMaxSuppression")
def non_max_suppression(view: NodeView) -> Fact:
    scores, most = view[1], view.input(2)
    if scores.shape is None:
        return Fact(INT64, [unknown_dim(), 3])
    batch, classes, count = scores.shape
    if most is not None and most.size == 1 and most.is_informative:
        count = min(bounds(count)[1], max(bounds(most.items()[0])[1], 0))
    return Fact(INT64, [_up_to(batch * classes * count), 3])


@infers("TopK")
def top_k(view: NodeView) -> list[Fact]:
    x, axis, given = view[0], view.attr("axis"), view.input("K")
    if given is not None and not given.is_followed:
        k = _up_to(x.dims[axis])
    else:
        (k,) = as_dims(view.formulas("K") or [view.attr("k")])
        if k != x.dims[axis] and not symbolic.is_formula(k):  # so that it has the bounds of the axis too
            k = symbolic.minimum(symbolic.maximum(k, 0), bounds(x.dims[axis])[1])
    dims = _with_axis(x, axis, k)
    return [Fact(x.dtype, dims), Fact(INT64, dims)]
