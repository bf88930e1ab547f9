"""Attention and MultiHeadAttention as MatMul, Softmax and MatMul, the pattern that compilers fuse again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.forms.attention import multi_head_attention_form
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib import heads
from polyfix.rules.contrib.operands import padded, plus, require_known
from polyfix.rules.support.blocks import positions

SETTINGS = "mask_filter_value num_heads scale unidirectional"
_INT32 = ir.DataType.INT32


def _between(op: Site, bounds: Tensor, batch: Dim, length: Dim) -> Tensor:
    """From each row's end and, if there are twice as many numbers as rows, its start."""
    keys = positions(op, length).cast(_INT32)
    if symbolic.equal(bounds.shape[0], batch):
        return keys < op.Reshape(bounds, [-1, 1, 1, 1])
    rows = op.Reshape(positions(op, batch), [-1, 1, 1, 1])
    has_starts = op.Equal(op.dims(bounds.shape[0]), op.dims(2 * batch)).cast(ir.DataType.INT64)
    starts = op.Gather(bounds, rows + has_starts * op.dims(batch)) * has_starts.cast(_INT32)
    return (keys < op.Gather(bounds, rows)) & ~(keys < starts)


def _padding(op: Site, mask: Tensor, scores: Tensor) -> Tensor:
    """What the mask adds to the scores."""
    op.require(mask.rank < 4, "a mask of rank 4 is not supported")
    if mask.rank == 1:
        visible = _between(op, mask, scores.shape[0], scores.shape[3])
    else:
        visible = op.Unsqueeze(mask, axes=[1, 2] if mask.rank == 2 else [1]) > 0
    fill = max(op.view.attr("mask_filter_value", -10000.0), heads.lowest(scores.dtype))
    return op.Where(visible, op.const(0, scores.dtype), fill)


def _causal(op: Site, scores: Tensor, past: Dim) -> Tensor:
    """Query i sees the keys up to past + i, and the last query sees all."""
    queries, keys = scores.shape[2:]
    last = positions(op, queries) + op.dims(past)
    if not symbolic.equal(past + queries, keys):
        last = op.Where(last < op.dims(past + queries - 1), last, op.dims(keys))
    return op.Where(positions(op, keys) > op.Unsqueeze(last, axes=[1]), heads.lowest(scores.dtype), scores)


def _attend(
    op: Site, qkv: Sequence[Tensor], past: Sequence[Tensor], mask: Tensor | None, bias: Tensor | None
) -> list[Tensor]:
    """The result, and all keys and values."""
    q, k, v = qkv
    if past:
        k, v = op.Concat(past[0], k, axis=2), op.Concat(past[1], v, axis=2)
    scores = plus(heads.scores(op, q, k), bias)
    if mask is not None:
        scores = scores + _padding(op, mask, scores)
    if op.view.attr("unidirectional"):
        scores = _causal(op, scores, past[0].shape[2] if past else 0)
    return [heads.merge(op, op.Softmax(scores, axis=3) @ v), k, v]


def self_attention(
    op: Site, projected: Tensor, mask: Tensor | None, past: Tensor | None, bias: Tensor | None
) -> list[Tensor | None]:
    """Attention's two outputs, from the queries, keys and values side by side."""
    sizes = op.view.attr("qkv_hidden_sizes") or [projected.static(2) // 3] * 3
    parts = op.Split(projected, axis=2, split=list(sizes), outputs=3)
    cached = [] if past is None else [op.Gather(past, index) for index in (0, 1)]
    y, k, v = _attend(op, [heads.split(op, part, op.view.attr("num_heads")) for part in parts], cached, mask, bias)
    if not op.view.uses_output(1):
        return [y]
    return [y, op.Concat(op.Unsqueeze(k, axes=[0]), op.Unsqueeze(v, axes=[0]), axis=0)]


@rule("com.microsoft::Attention", cures=missing_operator)
def expand_contrib_attention(op: Site, *inputs: Tensor) -> list[Tensor | None]:
    """Projects x to queries, keys and values, and gives softmax(q @ k * scale + bias + mask) @ v.

    It takes masks of lengths and of rank 2 and 3, causal attention and a growing cache. A shared
    cache buffer, a mask of rank 4 and `do_rotary`, which only the CUDA kernel has, are declined.
    """
    require_known(op, 6, f"{SETTINGS} qkv_hidden_sizes rotary_embedding_dim", do_rotary=0, past_present_share_buffer=0)
    x, weights, shift, mask, past, bias = padded(inputs, 6)
    return self_attention(op, plus(x @ weights, shift), mask, past, bias)


def _unpacked(op: Site, x: Tensor, count: int) -> list[Tensor]:
    """From [batch, position, head, count, channel]."""
    return [op.Transpose(op.Gather(x, index, axis=3), perm=[0, 2, 1, 3]) for index in range(count)]


@rule("com.microsoft::MultiHeadAttention", cures=[missing_operator, multi_head_attention_form])
def expand_multi_head_attention(op: Site, *inputs: Tensor, num_heads: int) -> list[Tensor]:
    """softmax(q @ k * scale + bias + mask) @ v for each head.

    It takes separate or packed inputs, every mask, causal attention and a growing cache. A shared
    cache buffer, beam indirection and the output `qk` are declined.
    """
    require_known(op, 8, SETTINGS)
    q, k, v, shift, mask, bias, *past = padded(inputs, 8)
    op.require(q.rank == 5 or k is not None, "its packed input is not of rank 5")
    is_cached = k is not None and k.rank == 4  # such keys and values have their bias already
    qkv = _unpacked(op, q, 3) if q.rank == 5 else [heads.split(op, q, num_heads)]
    if k is not None and q.rank != 5:
        qkv += (
            _unpacked(op, k, 2) if k.rank == 5 else [x if is_cached else heads.split(op, x, num_heads) for x in (k, v)]
        )
    if shift is not None:
        ends = np.cumsum([0, *(num_heads * x.static(3) for x in qkv)]).tolist()
        for index in range(1 if is_cached else 3):
            part = op.Slice(shift, starts=[ends[index]], ends=[ends[index + 1]])
            qkv[index] = qkv[index] + op.Reshape(part, [num_heads, 1, -1])
    return _attend(op, qkv, [] if past[0] is None else past, mask, bias)
