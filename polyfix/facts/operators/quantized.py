"""Quantized operators, which have the shapes of their float twins."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts.fact import Fact
from polyfix.facts.operators.contraction import matmul
from polyfix.facts.operators.elementwise import broadcast_shapes
from polyfix.facts.operators.spatial import conv, pool
from polyfix.facts.symbolic import Dim
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView, normal_axis

_T = ir.DataType


def with_operands(view: NodeView, *operands: Fact) -> NodeView:
    return NodeView(view.node, view.facts, operands)


@infers("ConvInteger")
def conv_integer(view: NodeView) -> Fact:
    return Fact(_T.INT32, conv(view).shape)


@infers("QLinearConv")
def qlinear_conv(view: NodeView) -> Fact:
    return Fact(view[7].dtype, conv(with_operands(view, view[0], view[3])).shape)


@infers("com.microsoft::QuantizeLinear")
def quantize(view: NodeView) -> Fact:
    return Fact((view.input(2) or Fact(_T.UINT8)).dtype, view[0].shape)


@infers("com.microsoft::DequantizeLinear")
def dequantize(view: NodeView) -> Fact:
    return Fact(view[1].dtype, view[0].shape)


@infers("com.microsoft::DynamicQuantizeMatMul", "com.microsoft::MatMulIntegerToFloat")
def matmul_to_float(view: NodeView) -> Fact:
    return Fact(view[2].dtype, matmul(view).shape)


@infers("com.microsoft::QGemm")
def qgemm(view: NodeView) -> Fact:
    dims = view[0].dims[view.attr("transA", 0)], view[3].dims[1 - view.attr("transB", 0)]
    return Fact((view.input(8) or Fact(_T.FLOAT)).dtype, dims)


@infers("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul")
def qlinear_arithmetic(view: NodeView) -> Fact:
    return Fact(view[0].dtype, broadcast_shapes([view[0].shape, view[3].shape]))


@infers("com.microsoft::QLinearGlobalAveragePool")
def qlinear_global_pool(view: NodeView) -> Fact:
    kept = (0, view[0].rank - 1 if view.attr("channels_last") else 1)
    return Fact(view[0].dtype, [dim if axis in kept else 1 for axis, dim in enumerate(view[0].dims)])


@infers("com.microsoft::QLinearConcat")
def qlinear_concat(view: NodeView) -> Fact:
    dims: list[Dim] = list(view[2].dims)
    axis = normal_axis(view.attr("axis", 0), len(dims))
    dims[axis] = sum(view[index].dims[axis] for index in range(2, len(view.inputs), 3))
    return Fact(view[2].dtype, dims)


@infers("com.microsoft::QLinearAveragePool")
def qlinear_pool(view: NodeView) -> Fact:
    if not view.attr("channels_last"):
        return pool(view)[0]
    batch, *sizes, channels = view[0].dims
    pooled = pool(with_operands(view, Fact(view[0].dtype, [batch, channels, *sizes])))[0]
    return Fact(pooled.dtype, [batch, *pooled.dims[2:], channels])


@infers("com.microsoft::QLinearWhere")
def qlinear_where(view: NodeView) -> Fact:
    return Fact(view[1].dtype, broadcast_shapes([view[index].shape for index in (0, 1, 4)]))


@infers("com.microsoft::MatMulNBits")
def matmul_nbits(view: NodeView) -> Fact:
    return Fact(view[0].dtype, [*view[0].dims[:-1], view.attr("N")])


@infers("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(view: NodeView) -> Fact:
    dims = list(view[0].dims)
    if view[0].dtype == _T.UINT8:
        dims[-1] *= 8 // view.attr("bits", 4)
    axis = normal_axis(view.attr("gather_axis", 0), len(dims))
    return Fact(view[2].dtype, [*dims[:axis], *view[1].dims, *dims[axis + 1 :]])
