"""GroupQueryAttention, whose cache holds another number of positions in each row of the batch."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib import heads
from polyfix.rules.contrib.operands import padded, require_known
from polyfix.rules.contrib.rotary import rotate
from polyfix.rules.support.blocks import INT64, positions, scalar

_SETTINGS = """
    do_rotary kv_num_heads local_window_size num_heads qk_norm_epsilon rotary_interleaved scale smooth_softmax softcap
"""
_USUAL = {"causal": 1, "k_quant_type": "NONE", "v_quant_type": "NONE"}
_OFF = dict.fromkeys(("kv_cache_bit_width", "qk_output", "sliding_window_cache"), 0)


def _heads(op: Site, q: Tensor, k: Tensor | None, v: Tensor | None, counts: list[int]) -> list[Tensor]:
    if k is None or v is None:
        return op.Split(heads.split(op, q, sum(counts)), axis=1, split=counts, outputs=3)
    return [heads.split(op, x, count) for x, count in zip((q, k, v), counts, strict=True)]


def _appended(op: Site, past: Tensor | None, new: Tensor, keys: Tensor, cached: Tensor) -> Tensor:
    """In each row: the first `cached` positions of the past, the new ones, then zeros."""
    pool = new if past is None else op.Concat(past, new, axis=2)
    pool = op.Pad(pool, pads=[0, 0, 0, 0, 0, 0, 1, 0])
    keys = op.Unsqueeze(keys, axes=[1])
    source = op.Where(keys < cached, keys, keys - cached + op.dims(0 if past is None else past.shape[2]))
    source = op.Min(source, op.dims(pool.shape[2] - 1))
    return op.GatherElements(pool, op.Expand(source, [1, new.shape[1], 1, new.shape[3]]), axis=2)


def _softmax(op: Site, scores: Tensor, sink: Tensor | None) -> Tensor:
    """A sink is one more score, whose share of the attention goes nowhere."""
    if sink is None:
        return op.Softmax(scores, axis=3)
    column = op.Expand(op.Reshape(sink, [-1, 1, 1]), op.Shape(op.Slice(scores, starts=[0], ends=[1], axes=[3])))
    return op.Slice(op.Softmax(op.Concat(scores, column, axis=3), axis=3), starts=[0], ends=[-1], axes=[3])


def _shares(op: Site, scores: Tensor, keys: Tensor, at: Tensor, last: Tensor, sink: Tensor | None) -> Tensor:
    """The query at `at` sees the keys up to itself and `last`, within the window.

    For a query in the padding, ONNX Runtime's plain FLOAT kernel moves the window on, and its others do not.
    """
    end, window, lowest = op.Min(at, last), op.view.attr("local_window_size", -1), heads.lowest(scores.dtype)
    if window < 0:
        return _softmax(op, op.Where(keys > end, lowest, scores), sink)
    is_plain = scores.dtype == ir.DataType.FLOAT and sink is None and not op.view.attr("softcap")
    visible = ~(keys > end) & (keys > (at if is_plain else end) - window)
    return _softmax(op, op.Where(visible, scores, lowest), sink) * visible.cast(scores.dtype)


@rule("com.microsoft::GroupQueryAttention", cures=missing_operator, finite_only=True)
def expand_group_query_attention(op: Site, *inputs: Tensor, num_heads: int, kv_num_heads: int) -> list[Tensor]:
    """Appends the keys and values to each row's cache, and gives causal attention over it.

    It takes packed inputs, rotary embeddings, a window, a soft cap, a bias and sinks. The cache is
    copied in each step, and has zeros after each row's end. A quantized or sliding cache, fused
    normalization and `query_seqlens` are declined. The head size must be static.
    """
    require_known(op, 12, _SETTINGS, **_USUAL, **_OFF)
    q, k, v, past_k, past_v, last, total, cos, sin, given_positions, bias, sink = padded(inputs, 12)
    q, k, v = _heads(op, q, k, v, [num_heads, kv_num_heads, kv_num_heads])
    count, total = op.dims(q.shape[2]), scalar(op, total).cast(INT64)
    last = op.Reshape(last.cast(ir.DataType.INT64), [-1, 1, 1, 1])
    is_first_prompt = op.Equal(count, total)
    cached = op.Where(is_first_prompt, op.const(0), last + 1 - count)  # only a first prompt can be padded
    at = cached + op.Unsqueeze(positions(op, count), axes=[1])
    if op.view.attr("do_rotary"):
        turns = op.Squeeze(at, axes=[1, 3])
        if given_positions is not None:
            start = op.Slice(given_positions, starts=[0, 0], ends=[1, 1])
            turns = op.Where(is_first_prompt, turns + start, given_positions)
        q, k = (rotate(op, x, turns, cos, sin, cos.static(1), op.view.attr("rotary_interleaved")) for x in (q, k))
    keys = positions(op, total if past_k is None else op.Max(total, op.dims(past_k.shape[2])))
    present = [_appended(op, past, new, keys, cached) for past, new in ((past_k, k), (past_v, v))]
    groups = np.arange(num_heads) // (num_heads // kv_num_heads)
    k, v = present if num_heads == kv_num_heads else (op.Gather(x, groups, axis=1) for x in present)
    scores = heads.scores(op, q, k)
    if cap := op.view.attr("softcap"):
        scores = op.Tanh(scores / cap) * cap
    if bias is not None:
        scores = scores + op.Gather(bias, op.Min(keys, total - 1), axis=3)
    if sink is None and op.view.attr("smooth_softmax") == 1:
        sink = op.const([0], scores.dtype)
    return [heads.merge(op, _shares(op, scores, keys, at, last, sink) @ v), *present]
