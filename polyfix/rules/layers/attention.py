"""The usual forms of the standard Attention operator. ONNX's function body serves the others."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.forms.attention import (
    attention_form,
    attention_kernel,
    attention_mask_form,
    attention_rank,
    attention_shared_input,
)
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib import heads
from polyfix.rules.support.blocks import positions

ATTENTION_FORMS = (attention_form, attention_mask_form, attention_kernel, attention_rank, attention_shared_input)


@rule("Attention", cures=[missing_operator, *ATTENTION_FORMS], finite_only=True)
def decompose_attention(
    op: Site, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, past_k: Tensor | None, past_v: Tensor | None
) -> list[Tensor] | None:
    """attention(q, k, v) = softmax(q * scale @ k^T + bias) @ v, the pattern that TensorRT fuses.

    It takes a mask, `is_causal`, a soft cap, a cache and grouped heads. A query that sees no key gives
    zeros. Windows, `nonpad_kv_seqlen`, `softmax_precision` and the output of scores go to expand-function.
    """
    if not _is_usual(op) or q.dtype != v.dtype:
        return None
    is_packed = q.rank == 3
    if is_packed:
        q = heads.split(op, q, op.view.attr("q_num_heads"))
        k, v = (heads.split(op, x, op.view.attr("kv_num_heads")) for x in (k, v))
    present = [x if past is None else op.Concat(past, x, axis=2) for past, x in ((past_k, k), (past_v, v))]
    k, v = (_for_each_head(op, x, q.shape[1]) for x in present)
    scores = heads.scores(op, q, k)
    if cap := op.view.attr("softcap"):
        scores = op.Tanh(scores / cap) * cap
    bias = None if mask is None else _bias(op, mask, k.shape[2], q.dtype)
    if op.view.attr("is_causal"):
        at = op.Unsqueeze(positions(op, q.shape[2]), axes=[1])
        is_seen = positions(op, k.shape[2]) <= (at if past_k is None else at + op.dims(past_k.shape[2]))
        causal = _bias(op, is_seen, None, q.dtype)
        bias = causal if bias is None else bias + causal
    if mask is None:
        y = op.Softmax(scores if bias is None else scores + bias, axis=3) @ v
    else:
        is_blind = op.Equal(op.ReduceMax(bias, axes=[-1]), -np.inf)
        y = op.Where(is_blind, 0, op.Softmax(scores + op.Where(is_blind, 0, bias), axis=3) @ v)
    return [heads.merge(op, y) if is_packed else y, *present]


def _is_usual(op: Site) -> bool:
    view = op.view
    if view.uses_output(3) or view.input("nonpad_kv_seqlen") is not None or view.attr("scale") == 0:
        return False
    windows = (view.attr(name, -1) for name in ("left_window_size", "right_window_size"))
    return view.attr("softmax_precision") is None and max(windows) < 0


def _for_each_head(op: Site, x: Tensor, count: Dim) -> Tensor:
    own = x.shape[1]
    return x if own in (1, count) else op.Gather(x, positions(op, count) / (op.dims(count) / op.dims(own)), axis=1)


def _bias(op: Site, mask: Tensor, keys: Dim | None, dtype: ir.DataType) -> Tensor:
    """Since opset 24, a mask that is shorter than the keys hides the rest."""
    bias = op.Where(mask, op.const(0, dtype), -np.inf) if mask.dtype == ir.DataType.BOOL else mask.cast(dtype)
    if keys is None or op.view.since < 24 or symbolic.equal(mask.shape[-1], keys):
        return bias
    return op.Pad(bias, [*[0] * (2 * mask.rank - 1), keys - mask.shape[-1]], -np.inf)
