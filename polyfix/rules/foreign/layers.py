"""Small operators that mmdeploy and TensorRT have as plugins."""

from __future__ import annotations

import math

import numpy as np

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib.activations import expand_bias_gelu
from polyfix.rules.contrib.operands import plus
from polyfix.rules.support.blocks import FLOAT, move_axis, positions, reshape, unsqueeze

_CUBIC_OPSET = 13


@rule("*::GatherTopk", cures=missing_operator)
def adopt_gather_top_k(op: Site, x: Tensor, indices: Tensor) -> Tensor:
    """x[image, indices[image, i], ...] is a GatherElements, with the indices repeated along the other axes."""
    behind = x.shape[indices.rank :]
    index = op.Expand(unsqueeze(op, indices, after=len(behind)), [*indices.shape, *behind])
    return op.GatherElements(x, index, axis=indices.rank - 1)


@rule("*::GridPriorsTRT", cures=missing_operator)
def expand_grid_priors(
    op: Site, anchors: Tensor, rows: Tensor, columns: Tensor, *, stride_h: int = 1, stride_w: int = 1
) -> Tensor:
    """Adds the place of each cell of the feature map to the base anchors. Of two inputs, only the length counts."""
    height, width = rows.shape[0], columns.shape[0]
    down = positions(op, height, after=3) * [0, stride_h, 0, stride_h]
    across = positions(op, width, after=2) * [stride_w, 0, stride_w, 0]
    return reshape(op, (down + across).cast(anchors.dtype) + anchors, [height * width * anchors.shape[0], 4])


@rule("*::TRTInstanceNormalization", "*::InstanceNormalization_TRT", cures=missing_operator)
def adopt_instance_norm(
    op: Site, x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float = 1e-5, relu: int = 0
) -> Tensor:
    """These are InstanceNormalization. TensorRT's plugin has its weights as attributes, and may add a LeakyRelu."""
    if scale is None:
        stored = [op.view.attr(name) for name in ("scales", "bias")]
        op.require(all(each is not None for each in stored), "it lacks `scales` or `bias`")
        scale, bias = (op.const(np.ravel(each), x.dtype) for each in stored)
    y = op.InstanceNormalization(x, scale, bias, epsilon=epsilon)
    return op.LeakyRelu(y, alpha=op.view.attr("alpha", 0.0)) if relu > 0 else y


@rule("*::TRTBicubicInterpolate", cures=missing_operator)
def adopt_bicubic_resize(op: Site, x: Tensor, *, scale_factor: list[float], align_corners: int = 0) -> Tensor:
    """It is Resize in the mode `cubic`."""
    op.require(all(each == int(each) for each in scale_factor), "the plugin and PyTorch differ on a fractional scale")
    op.require_opset(_CUBIC_OPSET, "Resize without `roi`")
    coordinates = "align_corners" if align_corners else "half_pixel"
    return op.Resize(x, scales=[1.0, 1.0, *scale_factor], mode="cubic", coordinate_transformation_mode=coordinates)


def attention_weights(op: Site, q: Tensor, k: Tensor, mask: Tensor | None, scale: float | None = None) -> Tensor:
    """softmax(q k' * scale + mask). The usual scale is one over the root of the depth."""
    scores = q * (1 / math.sqrt(q.static(-1)) if scale is None else scale) @ move_axis(op, k, -1, -2)
    return op.Softmax(plus(scores, mask), axis=scores.rank - 1)


@rule("*::ScaledDotProductAttentionTRT", cures=missing_operator)
def expand_dot_product_attention(op: Site, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> list[Tensor]:
    """softmax(q k' / sqrt(depth) + mask) v. The second output is the softmax."""
    weights = attention_weights(op, q, k, mask)
    return [weights @ v, weights]


@rule("mmdeploy::Gelu", cures=missing_operator)
def adopt_gelu(op: Site, x: Tensor) -> Tensor:
    """mmdeploy's Gelu is the standard one."""
    return expand_bias_gelu(op, x, None)


@rule("mmdeploy::AdaptiveAvgPool2d", cures=missing_operator, finite_only=True)
def adaptive_pool_by_matmul(op: Site, x: Tensor, sizes: Tensor) -> Tensor:
    """An AveragePool where the windows are all alike, and else a product with the windows' weights along each axis."""
    counts = sizes.fact.items()
    lengths = x.shape[x.rank - len(counts) :]
    pairs = list(zip(lengths, counts, strict=True))
    if x.rank == len(pairs) + 2 and all(isinstance(a, int) and isinstance(b, int) and a % b == 0 for a, b in pairs):
        kernel = [length // count for length, count in pairs]
        return op.AveragePool(x, kernel_shape=kernel, strides=kernel)
    for axis, (length, count) in enumerate(pairs, x.rank - len(pairs)):
        x = move_axis(op, move_axis(op, x, axis, -1) @ _window_weights(op, length, count).cast(x.dtype), -1, axis)
    return x


def _window_weights(op: Site, length: Dim, count: Dim) -> Tensor:
    """[element, window]. Window i reaches from floor(i * length / count) to ceil((i + 1) * length / count)."""
    window, element, divisor = positions(op, count), positions(op, length, after=1), symbolic.maximum(count, 1)
    start, stop = window * length / divisor, ((window + 1) * length + (divisor - 1)) / divisor
    return ((element >= start) & (element < stop)).cast(FLOAT) / (stop - start).cast(FLOAT)
