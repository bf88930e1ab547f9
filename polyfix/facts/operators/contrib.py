"""The fused operators of ONNX Runtime, for which ONNX has no inference."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import Fact
from polyfix.facts.operators.contraction import matmul
from polyfix.facts.operators.quantized import with_operands
from polyfix.facts.operators.spatial import conv
from polyfix.facts.symbolic import Dim, unknown_dim
from polyfix.facts.transfer import infers
from polyfix.facts.view import NodeView


def _contrib(*names: str) -> list[str]:
    return [f"com.microsoft::{name}" for name in names]


@infers(
    *_contrib(
        "BiasGelu",
        "FastGelu",
        "Gelu",
        "QuickGelu",
        "RotaryEmbedding",
        "QLinearLeakyRelu",
        "QLinearSigmoid",
        "QLinearSoftmax",
    )
)
def like_input(view: NodeView) -> Fact:
    return Fact(view[0].dtype, view[0].shape)


@infers("SimplifiedLayerNormalization")
def simplified_norm(view: NodeView) -> Fact:
    return Fact(view[1].dtype, view[0].shape)


@infers(*_contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"))
def skip_norm(view: NodeView) -> list[Fact]:
    return [like_input(view), Fact(), Fact(), like_input(view)]


@infers(*_contrib("EmbedLayerNormalization", "QEmbedLayerNormalization"))
def embed_norm(view: NodeView) -> list[Fact]:
    dtype = view[8 if view.node.op_type.startswith("Q") else 2].dtype
    dims = [*view[0].dims, view[2].dims[1]]
    return [Fact(dtype, dims), Fact(ir.DataType.INT32, dims[:1]), Fact(dtype, dims)]


def fused_order(view: NodeView, index: int) -> list[int]:
    """The order in which FusedMatMul reads the axes of an operand."""
    axes, side = list(range(view[index].rank)), "AB"[index]
    if view.attr(f"transBatch{side}"):
        axes[:-1] = [*axes[1:-1], *axes[:-1][:1]]
    if view.attr(f"trans{side}"):
        axes[-2:] = reversed(axes[-2:])
    return axes


@infers(*_contrib("FusedGemm", "FusedMatMul", "TransposeMatMul"))
def fused_matmul(view: NodeView) -> Fact:
    operands = (Fact(view[i].dtype, [view[i].dims[axis] for axis in fused_order(view, i)]) for i in (0, 1))
    return matmul(with_operands(view, *operands))


@infers(*_contrib("FusedConv"))
def fused_conv(view: NodeView) -> Fact:
    return conv(with_operands(view, view[0], view[1]))


def _cache(view: NodeView, dtype: ir.DataType | None, heads: Dim, length: Dim, size: Dim) -> Fact:
    return Fact(dtype, [view[0].dims[0], heads, length, size])


@infers(*_contrib("Attention", "QAttention"))
def attention(view: NodeView) -> list[Fact]:
    is_quantized = view.node.op_type == "QAttention"
    dtype, past = view[2 if is_quantized else 0].dtype, view.input(8 if is_quantized else 4)
    (batch, count, _), heads = view[0].dims, view.attr("num_heads")
    hidden = (view.attr("qkv_hidden_sizes") or [symbolic.divide(view[1].dims[1], 3)])[-1]
    length = unknown_dim() if view.attr("past_present_share_buffer") else count + (past.dims[3] if past else 0)
    return [Fact(dtype, [batch, count, hidden]), Fact(dtype, [2, batch, heads, length, symbolic.divide(hidden, heads)])]


@infers(*_contrib("MultiHeadAttention"))
def multi_head_attention(view: NodeView) -> list[Fact]:
    q, heads, past = view[0], view.attr("num_heads"), view.input(6)
    k = view.input(1) or q
    v = view.input(2) or k
    sizes = [symbolic.divide(x.dims[2], heads) if x.rank == 3 else x.dims[-1] for x in (k, v)]
    length = unknown_dim() if view.input(8) else k.dims[2 if k.rank == 4 else 1] + (past.dims[2] if past else 0)
    hidden = v.dims[2] if v.rank == 3 else heads * sizes[1]
    is_known = view.input(1) is not None or q.rank == 5
    y = Fact(q.dtype, [*q.dims[:2], hidden if is_known else unknown_dim()])
    return [y, *(_cache(view, q.dtype, heads, length, size) for size in sizes if is_known)]


@infers(*_contrib("GroupQueryAttention"))
def group_query_attention(view: NodeView) -> list[Fact]:
    q, heads, shared = view[0], view.attr("num_heads"), view.attr("kv_num_heads")
    size = symbolic.divide(q.dims[2], heads if view.input(1) else heads + 2 * shared)
    past = view.input(3)
    cache = _cache(view, (past or q).dtype, shared, unknown_dim(), past.dims[3] if past else size)
    return [Fact(q.dtype, [*q.dims[:2], heads * size]), cache, Fact(cache.dtype, cache.shape)]
