"""Matrix products and reductions."""

from __future__ import annotations

import functools

import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import Fact, Unknown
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
        if symbolic.is_size_arithmetic(total) if isinstance(total, Sym) else abs(total) < 2**53:
            return Fact.of_elements(x.dtype, [total] if keep else total)
    return Fact(x.dtype, dims)
