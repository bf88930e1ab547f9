"""The forms of Attention and RotaryEmbedding that TensorRT runs in its own kernels."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView, symbolic
from polyfix.facts.control_flow import behind_identities
from polyfix.targets.limits import limit

_NATIVE = "trt>=10.14 rtx"
_HEAD_SIZES = range(16, 257)
_ADVICE = "Export attention as MatMul, Softmax and MatMul."


def _head_size(node: NodeView, index: int) -> symbolic.Dim:
    heads = 1 if node[index].rank == 4 else node.attr("kv_num_heads" if index else "q_num_heads", 1)
    return symbolic.divide(node[index].dims[-1], heads)


@limit(
    "Attention",
    on=_NATIVE,
    error="TensorRT only supports Attention nodes with one output / Setting softcap is not supported in TensorRT",
    advice=_ADVICE,
)
def attention_form(node: NodeView) -> str | None:
    """Attention takes no cache, soft cap, window or further output, and either a full mask or `is_causal`."""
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


@limit("Attention", on="trt>=10.14", advice=_ADVICE)
def attention_rank(node: NodeView) -> bool:
    """Attention needs inputs of rank 4."""
    return node[0].rank != 4


@limit("Attention", on=_NATIVE, error="Attention operation was not supported by a dedicated kernel", advice=_ADVICE)
def attention_kernel(node: NodeView) -> bool:
    """Attention has kernels only for 16-bit floats, with a static head size of 16 to 256."""
    size = _head_size(node, 0)
    is_half = node[0].dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return not (is_half and isinstance(size, int) and size in _HEAD_SIZES)


@limit("Attention", on=_NATIVE, error="Segmentation fault", advice=_ADVICE)
def attention_shared_input(node: NodeView) -> bool:
    """The compiler crashes where one tensor is both the query and the key or value of Attention."""
    query, *others = (value and behind_identities(value) for value in node.node.inputs[:3])
    return query in others


@limit(
    "RotaryEmbedding",
    on="trt>=10.15 rtx",
    error="cosCache has batch size 1 but must have the same batch size as input / hiddenSize must be divisible",
)
def rotary_form(node: NodeView) -> str | None:
    """RotaryEmbedding needs a static head size, and a table or positions for each item of the batch."""
    x, cos, positions = node[0], node[1], node.input("position_ids")
    if not isinstance(x.dims[-1], int):
        return "Its head size is dynamic."
    return "One table serves the whole batch." if (positions or cos).dims[0] == 1 and x.dims[0] != 1 else None
