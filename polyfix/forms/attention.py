"""Forms of attention and of rotary embeddings."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView, symbolic
from polyfix.facts.control_flow import behind_identities
from polyfix.forms.form import form

_HEAD_SIZES = range(16, 257)


def _head_size(node: NodeView, index: int) -> symbolic.Dim:
    heads = 1 if node[index].rank == 4 else node.attr("kv_num_heads" if index else "q_num_heads", 1)
    return symbolic.divide(node[index].dims[-1], heads)


@form("Attention")
def attention_form(node: NodeView) -> str | None:
    """Attention with a cache, a soft cap, a window, further outputs, or a mask that is short or beside `is_causal`."""
    if len(node.node.outputs) > 1:
        return "It has several outputs."
    for name in ("past_key", "past_value", "nonpad_kv_seqlen"):
        if node.input(name) is not None:
            return f"It has the input `{name}`."
    for name, usual in (
        ("softcap", 0),
        ("softmax_precision", None),
        ("left_window_size", -1),
        ("right_window_size", -1),
    ):
        if node.attr(name, usual) != usual:
            return f"It has `{name}`."
    if (mask := node.input("attn_mask")) is not None:
        if node.attr("is_causal"):
            return "It has a mask and is causal."
        if mask.dtype not in (ir.DataType.BOOL, node[0].dtype):
            return "Its mask is neither BOOL nor of the query's type."
        if symbolic.equal(mask.dims[-1], node[1].dims[-2]) is False:
            return "Its mask is shorter than the keys."
    return None if symbolic.equal(_head_size(node, 1), _head_size(node, 2)) else "Keys and values may differ in size."


@form("Attention")
def attention_rank(node: NodeView) -> bool:
    """Attention on inputs of rank 3."""
    return node[0].rank != 4


@form("Attention")
def attention_kernel(node: NodeView) -> bool:
    """Attention on other than 16-bit floats with a static head size of 16 to 256."""
    size = _head_size(node, 0)
    is_half = node[0].dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return not (is_half and isinstance(size, int) and size in _HEAD_SIZES)


@form("Attention")
def attention_shared_input(node: NodeView) -> bool:
    """Attention in which one tensor is both the query and the key or value."""
    query, *others = (value and behind_identities(value) for value in node.node.inputs[:3])
    return query in others


@form("Attention")
def attention_mask_form(node: NodeView) -> bool:
    """Attention with a boolean mask, `nonpad_kv_seqlen` or `softmax_precision`."""
    mask = node.input("attn_mask")
    if mask is not None and mask.dtype == ir.DataType.BOOL:
        return True
    return node.input("nonpad_kv_seqlen") is not None or node.attr("softmax_precision") is not None


@form("com.microsoft::MultiHeadAttention")
def multi_head_attention_form(node: NodeView) -> bool:
    """MultiHeadAttention with more than three distinct inputs of rank 3 and of one size, and one output."""
    inputs = node.node.inputs
    if len(node.node.outputs) > 1 or node.has_inputs_after(3) or len({*inputs[:3]} - {None}) < 3:
        return True
    if node.node.attributes.keys() != {"num_heads"} or any(len(node[i].shape or ()) != 3 for i in range(3)):
        return True
    return not symbolic.equal(node[0].dims[2], node[2].dims[2])


@form("RotaryEmbedding")
def rotary_form(node: NodeView) -> str | None:
    """RotaryEmbedding with a dynamic head size, or with one table for the whole batch."""
    x, cos, positions = node[0], node[1], node.input("position_ids")
    if not isinstance(x.dims[-1], int):
        return "Its head size is dynamic."
    return "One table serves the whole batch." if (positions or cos).dims[0] == 1 and x.dims[0] != 1 else None
