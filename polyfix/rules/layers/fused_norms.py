"""Norms in the forms that the HTP computes without overflow."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Grade, Site, Tensor, rule
from polyfix.facts import NodeView
from polyfix.facts.symbolic import product
from polyfix.facts.view import normal_axis
from polyfix.forms.norms import norm_over_inner_axes
from polyfix.forms.shapes import MAX_RANK, rank_above_five
from polyfix.forms.spelled_out import (
    length_overflows,
    sole_user,
    spelled_length,
    spelled_norm,
    spelled_out_length,
    spelled_out_norm,
)
from polyfix.rules.support.axes import as_lines, sizes
from polyfix.rules.support.blocks import reshape, transpose


def _weights_behind(op: Builder, view: NodeView, operator: str, x: Tensor) -> tuple[NodeView, Tensor] | None:
    """The node that scales or shifts this one's result by a constant vector along the last axis, and that vector."""
    if not (found := sole_user(view, operator)):
        return None
    user, index = found
    weights = op.tensor(user.input_value(index))
    is_vector = weights.value.is_initializer() and weights.fact.is_constant and weights.shape == x.shape[-1:]
    return (user, weights) if is_vector else None


@rule("Div", "Mul", cures=spelled_out_norm, grade=Grade.ROUNDING, tolerance=1e-4)
def fuse_norm(op: Site) -> Tensor | dict[ir.Value, Tensor] | None:
    """Turns x / sqrt(mean(x * x) + epsilon) into RMSNormalization, or into LayerNormalization if x is centred.

    The HTP computes those without overflow. Other axes than the last are moved there and back. A constant scale
    and bias behind it become the operator's own.
    """
    if (norm := spelled_norm(op.view)) is None:
        return None
    x, operator = op.tensor(norm.x), "LayerNormalization" if norm.centred else "RMSNormalization"
    ones = op.const(np.ones(math.prod(map(x.static, norm.axes))), x.dtype)
    if norm.axes != [x.rank - 1] or x.rank >= MAX_RANK:
        lines, order = as_lines(op, x, norm.axes)
        moved = reshape(op, op.emit(operator, lines, ones, epsilon=norm.epsilon), [x.shape[axis] for axis in order])
        return transpose(op, moved, np.argsort(order).tolist())
    scale = _weights_behind(op, op.view, "Mul", x)
    bias = _weights_behind(op, scale[0], "Add", x) if scale and norm.centred else None
    weights = [found[1] for found in (scale, bias) if found] or [ones]
    last = (bias or scale or (op.view,))[0]
    return {last.node.outputs[0]: op.emit(operator, x, *weights, epsilon=norm.epsilon)}


@rule("LayerNormalization", "RMSNormalization", cures=[norm_over_inner_axes, rank_above_five])
def merge_norm_axes(op: Site, x: Tensor, *weights: Tensor | None, axis: int) -> Tensor:
    """Normalizes the rows of a matrix, into which the axes from `axis` on are merged."""
    op.require(len(op.outputs) == 1, "it also gives its statistics")
    axes = range(normal_axis(axis, x.rank), x.rank)
    row = sizes(x)[axes[0] :]
    given = [each for each in weights if each is not None]
    op.require(all(each.rank <= len(row) for each in given), "its scale or bias differs from row to row")
    vectors = [reshape(op, each if sizes(each) == row else op.Expand(each, row), [product(row)]) for each in given]
    return reshape(op, op.same(as_lines(op, x, axes)[0], *vectors, axis=-1)[0], x.shape)


@rule("Sqrt", cures=spelled_out_length, grade=Grade.ROUNDING, tolerance=1e-5, finite_only=True)
def root_as_length(op: Site) -> Tensor | None:
    """sqrt(mean(x * x) + epsilon) is the length of x / sqrt(n) with sqrt(epsilon) as one more element.

    It covers sums too, and the norms that `fuse-norm` does not know, such as TensorFlow's.
    """
    if (found := spelled_length(op.view)) is None:
        return None
    reduction, square, epsilon = found
    x = op.tensor(square.input_value(0))
    lines, _ = as_lines(op, x, sorted({normal_axis(axis, x.rank) for axis in reduction.ints("axes") or ()}))
    if reduction.operator == "ReduceMean":
        lines *= lines.static(1) ** -0.5
    if epsilon:
        lines = op.Concat(lines, op.const(np.full([lines.static(0), 1], epsilon**0.5), x.dtype), axis=1)
    return reshape(op, op.ReduceL2(lines, axes=[1]), op.outputs[0].shape)


@rule("ReduceL2", cures=length_overflows, grade=Grade.ROUNDING, tolerance=1e-5, finite_only=True)
def length_by_projection(op: Site, x: Tensor, *, axes: list[int] | None, noop_with_empty_axes: int) -> Tensor:
    """|x| = sum(x * (x / |x|)), where LpNormalization gives the direction without overflow."""
    if not axes and noop_with_empty_axes:
        return op.Abs(x)
    lines, _ = as_lines(op, x, sorted({normal_axis(axis, x.rank) for axis in axes or range(x.rank)}))
    return reshape(op, op.ReduceSum(lines * op.LpNormalization(lines), axes=[1]), op.outputs[0].shape)
