"""PyTorch's own operators, which its exporter leaves in a model where the opset has no equal.

Each function here takes the arguments of the operator's schema in PyTorch, all as tensors, and None for an absent one.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib.activations import expand_bias_gelu, expand_fast_gelu
from polyfix.rules.contrib.operands import plus
from polyfix.rules.foreign.layers import adaptive_pool_by_matmul, attention_weights
from polyfix.rules.foreign.sampling import deform_conv, grid_sample
from polyfix.rules.images.sampling import affine_grid_by_broadcast
from polyfix.rules.support.blocks import full, positions, reshape, unsqueeze

_DOMAINS = ("org.pytorch.aten", "aten")


def _setting(x: Tensor | None, default: Any = None) -> Any:
    return default if x is None else x.constant.item()


def _grid_sampler(op: Site, x: Tensor, grid: Tensor, mode: Tensor, padding: Tensor, align_corners: Tensor) -> Tensor:
    return grid_sample(op, x, grid, *map(_setting, (mode, padding, align_corners)))


def _affine_grid(op: Site, theta: Tensor, size: Tensor, align_corners: Tensor) -> Tensor:
    is_aligned = _setting(align_corners)
    is_wide = all(symbolic.bounds(count)[0] > 1 for count in size.fact.items()[2:])
    op.require(is_wide or not is_aligned, "PyTorch and ONNX differ on an axis of one element, which it may have")
    return affine_grid_by_broadcast(op, theta, size, align_corners=is_aligned)


def _triangle(upper: int, op: Site, x: Tensor, diagonal: Tensor | None = None) -> Tensor:
    return op.Trilu(x, diagonal, upper=upper)


def _layer_norm(
    op: Site, x: Tensor, shape: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: Tensor, _: Any = None
) -> Tensor:
    axis = x.rank - shape.static(0)
    scale = full(op, x.shape[axis:], 1, x.dtype) if scale is None else scale
    return op.LayerNormalization(x, scale, bias, axis=axis, epsilon=_setting(epsilon))


def _group_norm(
    op: Site, x: Tensor, groups: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: Tensor, _: Any = None
) -> Tensor:
    count = _setting(groups)
    rows = reshape(op, x, [x.shape[0], count, x.static(1) // count * symbolic.product(x.shape[2:])])
    y = reshape(op, op.InstanceNormalization(rows, [1] * count, [0] * count, epsilon=_setting(epsilon)), x.shape)
    y = y if scale is None else y * unsqueeze(op, scale, after=x.rank - 2)
    return y if bias is None else y + unsqueeze(op, bias, after=x.rank - 2)


def _gelu(op: Site, x: Tensor, approximate: Tensor | None = None) -> Tensor:
    is_tanh = _setting(approximate) in ("tanh", b"tanh")
    return (expand_fast_gelu if is_tanh else expand_bias_gelu)(op, x, None)


def _attention(
    op: Site,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: Tensor | None = None,
    is_causal: Tensor | None = None,
    scale: Tensor | None = None,
    is_grouped: Tensor | None = None,
) -> Tensor:
    op.require(not _setting(dropout) and not _setting(is_grouped), "it has dropout or grouped heads")
    if _setting(is_causal):
        mask = positions(op, k.shape[-2]) <= positions(op, q.shape[-2], after=1)
    if mask is not None and mask.dtype == ir.DataType.BOOL:
        mask = op.Where(mask, op.const(0, q.dtype), -math.inf)
    y = attention_weights(op, q, k, mask, _setting(scale)) @ v
    if mask is None or _setting(is_causal):
        return y
    return op.Where(op.ReduceMax(mask, axes=[mask.rank - 1]) > -math.inf, y, 0)  # as PyTorch, for a row with no key


def _fold(op: Site, x: Tensor, size: Tensor, kernel: Tensor, dilation: Tensor, padding: Tensor, stride: Tensor) -> Any:
    op.require(x.rank == 3, "it has no batch axis")
    pads, dilations, strides = (each.constant.tolist() for each in (padding, dilation, stride))
    return op.Col2Im(x, size, kernel, pads=pads * 2, dilations=dilations, strides=strides)


def _linear(op: Site, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return plus(x @ op.Transpose(weights), bias)


def _of_floats(name: str, op: Site, x: Tensor) -> Tensor:
    op.require(x.dtype.is_floating_point(), "PyTorch would turn its integers into floats")
    return op.emit(name, x)


_FORMS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("grid_sampler", "grid_sampler_2d", "grid_sampler_3d"), _grid_sampler),
    **dict.fromkeys((f"adaptive_avg_pool{rank}d" for rank in (1, 2, 3)), adaptive_pool_by_matmul),
    "_adaptive_avg_pool2d": adaptive_pool_by_matmul,
    "affine_grid_generator": _affine_grid,
    "col2im": _fold,
    "gelu": _gelu,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "mish": lambda op, x: x * op.Tanh(op.Softplus(x)),
    "scaled_dot_product_attention": _attention,
    "silu": lambda op, x: x * op.Sigmoid(x),
    "tril": functools.partial(_triangle, 0),
    "triu": functools.partial(_triangle, 1),
    "hardswish": functools.partial(_of_floats, "HardSwish"),
    "special_erf": functools.partial(_of_floats, "Erf"),
    **{name: functools.partial(_of_floats, name.title()) for name in ("acosh", "asinh", "atanh", "cosh", "sinh")},
}


@rule(
    "*::ATen",
    *(f"{domain}::{name}" for domain in _DOMAINS for name in _FORMS),
    cures=missing_operator,
    grade=Grade.ROUNDING,
    tolerance=1e-5,
)
def adopt_aten_operator(op: Site, *inputs: Tensor | None, operator: str | None) -> Tensor:
    """Replaces an operator of PyTorch by the standard ones that later exporters write for it.

    The node has the operator's name as its type, or is an `ATen` that has it in the attribute `operator`.
    """
    name = operator if op.node.op_type == "ATen" else op.node.op_type
    if name not in _FORMS:
        op.decline(f"it knows no standard form of PyTorch's `{name}`. A later opset or exporter may have one")
    op.require(op.node.attributes.keys() <= {"operator", "overload_name"}, "it has its arguments as attributes")
    try:
        inspect.signature(_FORMS[name]).bind(op, *inputs)
    except TypeError:
        op.decline(f"it knows no `{name}` with {len(inputs)} arguments")
    return _FORMS[name](op, *inputs)


@rule("torchvision::deform_conv2d", cures=missing_operator)
def adopt_torchvision_deform_conv(
    op: Site, x: Tensor, weights: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: Tensor
) -> Tensor:
    """torchvision's `deform_conv2d` is DeformConv, with its settings as inputs."""
    op.require(len(settings) == 9, "it has not the 14 arguments of torchvision's")
    *sizes, group, offset_group, has_mask = map(_setting, settings)
    window = {"strides": sizes[:2], "dilations": sizes[4:], "group": group, "offset_group": offset_group}
    return deform_conv(op, x, weights, offset, bias, mask if has_mask else None, pads=sizes[2:4], **window)
