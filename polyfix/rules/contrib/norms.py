"""Layer normalizations with a residual sum or an embedding fused in."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts.view import normal_axis
from polyfix.forms.norms import simplified_norm_form
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib.operands import padded, plus

_RMS_NORM_OPSET = 23
_T = ir.DataType


@rule("com.microsoft::SkipLayerNormalization", cures=missing_operator)
def expand_skip_layer_norm(op: Site, *inputs: Tensor, epsilon: float = 1e-12) -> list[Tensor | None]:
    """LayerNormalization of x + bias + skip. The mean and deviation, which only training uses, are not given."""
    x, skip, scale, shift, bias = padded(inputs, 5)
    total = plus(x, bias) + skip
    return [op.LayerNormalization(total, scale, shift, axis=-1, epsilon=epsilon), None, None, total]


def _rms_norm(op: Site, x: Tensor, scale: Tensor, axis: int, epsilon: float) -> Tensor:
    # In FP16 the squares overflow, unless the target gets the operator.
    if x.dtype == scale.dtype and (op.work.opset >= _RMS_NORM_OPSET or op.target.computes_in_fp16):
        return op.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)
    wide = x if x.dtype == _T.DOUBLE else x.cast(_T.FLOAT)
    axes = [-1] if axis == -1 else list(range(normal_axis(axis, x.rank), x.rank))
    mean_square = op.ReduceMean(op.Pow(wide, op.const(2, wide.dtype)), axes=axes)
    return (wide / op.Sqrt(mean_square + epsilon)).cast(scale.dtype) * scale


@rule("SimplifiedLayerNormalization", cures=[missing_operator, simplified_norm_form])
def expand_simplified_layer_norm(
    op: Site, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """x / sqrt(mean(x^2) + epsilon) * scale, with the mean in FLOAT at least; from opset 23, RMSNormalization."""
    return _rms_norm(op, x, scale, axis, epsilon)


@rule("com.microsoft::SkipSimplifiedLayerNormalization", cures=[missing_operator, simplified_norm_form])
def expand_skip_simplified_layer_norm(
    op: Site, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    """RMS normalization of x + bias + skip. The deviation, which only training uses, is not given."""
    total = plus(x, bias) + skip
    return [_rms_norm(op, total, scale, -1, epsilon), None, None, total]


def mask_lengths(op: Site, mask: Tensor | None, embedded: Tensor) -> Tensor:
    """The number of ones in each row. Its size is provably the batch's, which spares Attention a test at run time."""
    if mask is None:
        return op.Expand(op.const(0, _T.INT32), [embedded.shape[0]])
    lengths = op.ReduceSum(op.Equal(mask, 1).cast(_T.INT32), axes=[1], keepdims=0)
    if lengths.shape[0] == embedded.shape[0]:
        return lengths
    return op.Gather(lengths, op.Range(0, op.dims(embedded.shape[0]), 1))


@rule("com.microsoft::EmbedLayerNormalization", cures=missing_operator)
def expand_embed_layer_norm(op: Site, *inputs: Tensor, epsilon: float = 1e-12) -> list[Tensor | None]:
    """LayerNormalization of the sum of word, position and segment embeddings, and the length of each mask."""
    ids, segment_ids, words, positions, segments, scale, shift, mask, position_ids = padded(inputs, 9)
    if position_ids is None:
        position_ids = op.Range(0, op.dims(ids.shape[1]), 1)
    total = op.Gather(words, ids) + op.Gather(positions, position_ids)
    if segment_ids is not None:
        total = total + op.Gather(segments, segment_ids)
    lengths = mask_lengths(op, mask, total) if op.view.uses_output(1) else None
    return [op.LayerNormalization(total, scale, shift, axis=-1, epsilon=epsilon), lengths, total]
