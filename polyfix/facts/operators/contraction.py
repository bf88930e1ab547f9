"""Matrix products and reductions."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import INTEGER_RANGES, Fact, Unknown
from polyfix.facts.operators.elementwise import broadcast_shapes
from polyfix.facts.symbolic import Dim, Sym
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView, normal_axis
from polyfix.ir.traits import REDUCTIONS

_COMBINE = {
    "ReduceMax": symbolic.maximum,
    "ReduceMin": symbolic.minimum,
    "ReduceProd": lambda a, b: a * b,
    "ReduceSum": lambda a, b: a + b,
}


@infers("MatMul")
def matmul(view: NodeView) -> Fact:
    a, b = view[0].dims, view[1].dims
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return Fact(view[0].dtype, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ()))


@infers(*REDUCTIONS)
def reduce(view: NodeView) -> Fact:
    x, keep = view[0], view.attr("keepdims")
    try:
        axes = view.ints("axes")
    except Unknown:
        if not keep:
            raise
        return Fact(x.dtype, [symbolic.either(dim, 1) for dim in x.dims])
    if not axes and view.attr("noop_with_empty_axes"):
        return Fact(x.dtype, x.shape)
    if not axes and not keep and x.shape is None:
        return Fact(x.dtype, ())
    reduced = {normal_axis(axis, x.rank) for axis in axes or range(x.rank)}
    dims = [1 if axis in reduced else dim for axis, dim in enumerate(x.dims) if keep or axis not in reduced]
    if view.operator in _COMBINE and x.dtype == ir.DataType.INT64 and x.is_informative and x.rank == 1 and x.size:
        total: Dim = functools.reduce(_COMBINE[view.operator], x.items())
        is_exact = all(max(map(abs, symbolic.bounds(each))) < 2**53 for each in (total, *x.items()))
        if is_exact or (symbolic.is_size_arithmetic(total) if isinstance(total, Sym) else abs(total) < 2**53):
            return Fact.of_elements(x.dtype, [total] if keep else total)
    result = Fact(x.dtype, dims)
    if view.operator == "ReduceSum" and result.size == 1 and _counts_within_type(view):
        return Fact.of_elements(x.dtype, np.full([1] * len(dims), symbolic.unknown_dim(0, int(x.largest_size)), object))
    return result


def _counts_within_type(view: NodeView) -> bool:
    """Whether it adds up a mask, of which its type can count all elements."""
    x, cast = view[0], view.producer(0, "Cast")
    is_mask = cast is not None and cast[0].dtype == ir.DataType.BOOL
    return is_mask and x.dtype in INTEGER_RANGES and x.largest_size <= INTEGER_RANGES[x.dtype][1]
