"""The normalizing operators, and the statistics that they can also give."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts.symbolic import product
from polyfix.facts.view import normal_axis
from polyfix.forms.norms import (
    batch_norm_training,
    computed_statistics,
    group_norm_per_channel,
    group_norm_rank,
    instance_norm_form,
    layer_norm_outputs,
    norm_of_volume,
    norm_order,
    norm_order_or_l1,
)
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import norm, reshape, unsqueeze, widened


def _moments(op: Site, x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """The variance is taken from the deviations, since E[x^2] - E[x]^2 cancels where the mean is large."""
    mean = op.ReduceMean(x, axes=axes)
    deviation = x - mean
    return mean, op.ReduceMean(deviation * deviation, axes=axes)


@rule("LayerNormalization", cures=layer_norm_outputs)
def split_layer_norm_statistics(
    op: Site, x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float, stash_type: int
) -> list[Tensor]:
    """Computes the mean and 1 / sqrt(variance + epsilon) beside a LayerNormalization of one output."""
    y = op.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if not op.view.uses_output(1) and not op.view.uses_output(2):
        return [y]
    axes = list(range(normal_axis(axis, x.rank), x.rank))
    mean, variance = _moments(op, x.cast(ir.DataType(stash_type)), axes)
    return [y, mean, op.Reciprocal(op.Sqrt(variance + epsilon))]


def _standardized(op: Site, x: Tensor, axes: list[int], epsilon: float) -> Tensor:
    """In the shape that TensorRT knows as a normalization, and computes in one kernel."""
    deviation = x - op.ReduceMean(x, axes=axes)
    return deviation / op.Sqrt(op.ReduceMean(op.Pow(deviation, op.const(2, x.dtype)), axes=axes) + epsilon)


@rule("LayerNormalization", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5)
def decompose_layer_norm(
    op: Site, x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float
) -> Tensor | None:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with the statistics in at least FP32."""
    if len(op.outputs) > 1 or op.view.signature is None:  # ONNX Runtime's own becomes the standard one first
        return None
    y = _standardized(op, widened(x), list(range(axis, 0 if axis < 0 else x.rank)), epsilon).cast(x.dtype) * scale
    return y if bias is None else y + bias


@rule("InstanceNormalization", cures=instance_norm_form, grade=Grade.ROUNDING, tolerance=1e-5)
def decompose_instance_norm(op: Site, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias over the spatial axes, in at least FP32."""
    gain, shift = (op.Reshape(widened(each), [-1, *[1] * (x.rank - 2)]) for each in (scale, bias))
    return (_standardized(op, widened(x), list(range(2, x.rank)), epsilon) * gain + shift).cast(x.dtype)


@rule("BatchNormalization", cures=batch_norm_training)
def decompose_training_batch_norm(
    op: Site, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float, momentum: float
) -> list[Tensor]:
    """y = (x - m) / sqrt(v + epsilon) * scale + bias, with the mean m and variance v of this batch.

    The running statistics are old * momentum + new * (1 - momentum). The sums are taken in FLOAT at
    least. The saved statistics of opsets before 14 are not specified, and are not given.
    """
    op.require(op.view.attr("spatial", 1), "its statistics are not per channel")
    wide = x.dtype if x.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    data, per_channel = x.cast(wide), [-1, *[1] * (x.rank - 2)]
    m, v = _moments(op, data, [0, *range(2, x.rank)])
    gain, shift = (op.Reshape(each.cast(wide), per_channel) for each in (scale, bias))
    running = [
        (old.cast(wide) * momentum + op.Reshape(new, [-1]) * (1 - momentum)).cast(old.dtype)
        for old, new in ((mean, m), (variance, v))
    ]
    return [((data - m) / op.Sqrt(v + epsilon) * gain + shift).cast(x.dtype), *running]


@rule("GroupNormalization", cures=[group_norm_per_channel, group_norm_rank, missing_operator])
def group_norm_as_instance_norm(
    op: Site, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float
) -> Tensor:
    """Normalizes each group as one channel of InstanceNormalization, then applies the scale and the bias."""
    grouped = op.Reshape(x, [0, num_groups, -1])
    if op.view.since < 21:  # they are per group
        return op.Reshape(op.InstanceNormalization(grouped, scale, bias, epsilon=epsilon), op.Shape(x))
    normal = op.InstanceNormalization(grouped, np.ones(num_groups), np.zeros(num_groups), epsilon=epsilon)
    gain, shift = (op.Reshape(each, [-1, *[1] * (x.rank - 2)]) for each in (scale, bias))
    return op.Reshape(normal, op.Shape(x)) * gain + shift


@rule("LpNormalization", cures=[norm_order, norm_order_or_l1], grade=Grade.ROUNDING, tolerance=1e-5)
def decompose_lp_normalization(op: Site, x: Tensor, *, axis: int, p: int) -> Tensor:
    """x / sum(|x| ** p) ** (1 / p), and 0 where the norm is."""
    length = norm(op, x, p, lambda y: op.ReduceSum(y, axes=[axis]))
    return op.Where(op.Equal(length, 0), 0, widened(x) / length).cast(x.dtype)


@rule("BatchNormalization", "InstanceNormalization", cures=norm_of_volume)
def merge_spatial_axes(op: Site, x: Tensor, *weights: Tensor) -> Tensor:
    """Normalizes a volume as an image, with all spatial axes but the last merged into one."""
    op.require(not op.view.attr("training_mode") and len(op.outputs) == 1, "it is in training mode")
    image = reshape(op, x, [*x.shape[:2], product(x.shape[2:-1]), x.shape[-1]])
    return reshape(op, op.same(image, *weights)[0], x.shape)


@rule("BatchNormalization", cures=computed_statistics, grade=Grade.ROUNDING, tolerance=1e-5)
def decompose_batch_norm(op: Site, x: Tensor, *weights: Tensor, epsilon: float) -> Tensor:
    """(x - mean) * (scale / sqrt(variance + epsilon)) + bias, for each channel."""
    op.require(not op.view.attr("training_mode") and len(op.outputs) == 1, "it is in training mode")
    scale, bias, mean, variance = (unsqueeze(op, each.cast(x.dtype), after=x.rank - 2) for each in weights)
    return (x - mean) * (scale / op.Sqrt(variance + epsilon)) + bias
