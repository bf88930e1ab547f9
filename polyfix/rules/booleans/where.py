"""Where without a boolean, and the NaN guards that exporters put behind Softmax."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Grade, Site, Tensor, rule
from polyfix.facts import ranges
from polyfix.facts.ranges import Range
from polyfix.facts.view import normal_axis
from polyfix.forms.elementwise import nan_guard
from polyfix.forms.types import boolean_tensor
from polyfix.ir import graphs
from polyfix.ir.traits import REORDERING
from polyfix.rules.booleans.masks import BOOL, HALF_MAX, INT32, as_bool, assume, bounds, known, mask, masks, widen


def _blend(chosen: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A branch that is the scalar 0 needs no term."""
    is_zero = [x.fact.is_constant and x.shape == () and x.constant == 0 for x in (a, b)]
    if is_zero[1]:
        return chosen * a
    return (1 - chosen) * b if is_zero[0] else chosen * a + (1 - chosen) * b


def _gate(op: Builder, chosen: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The gate is infinite, of the sign that says which branch. Nothing is multiplied by it."""
    other = 1 - chosen
    gate = chosen / other - other / chosen
    return op.Max(op.Min(a, gate), op.Min(b, -gate))


@rule("Where", cures=boolean_tensor)
def where_to_arithmetic(op: Site, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """where(m, a, b) = m * a + (1 - m) * b, or max(min(a, g), min(b, -g)) with g = m / (1 - m) - (1 - m) / m.

    The first form is for integers, and for floats that provably fit FP16. The second also holds for a branch that is
    infinite, or becomes so in FP16 as -3.4e38 does. Both assume that the branch not taken is not NaN, unless that is
    proven. Where the graph itself can make a NaN there, the rule declines.
    """
    if a.dtype == BOOL:
        return as_bool(op, _blend(*masks(op, condition, a, b)))
    dtype, either = a.dtype, ranges.union([bounds(a), bounds(b)])
    op.require(not either.nan, "a branch can be NaN")
    if dtype.is_floating_point() and not either.proven:
        assume(op, "that the branch not taken is not NaN")
    a, b = widen(op, a), widen(op, b)
    chosen, is_tame = mask(op, condition, a.dtype), dtype.is_integer() or either.size <= HALF_MAX
    return known(_blend(chosen, a, b) if is_tame else _gate(op, chosen, a, b), either).cast(dtype)


@rule("Where", cures=boolean_tensor)
def where_by_gather(op: Site, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Stacks the two branches and picks by the mask, which is right for NaN too. It holds both branches in full."""
    either, index = ranges.union([bounds(a), bounds(b)]), mask(op, condition, INT32)
    if (size := op.outputs[0].fact.size) is not None:
        shape = op.dims(op.outputs[0].shape)
    else:
        shape = op.Shape(op.Expand(op.Expand(index, op.Shape(a)), op.Shape(b)))
    parts = [op.Expand(x, shape) for x in (index, b, a)]
    index, *branches = (op.Reshape(x, [1, size]) if size else op.Unsqueeze(x, axes=[0]) for x in parts)
    picked = op.GatherElements(op.Concat(*branches, axis=0), index, axis=0)
    return known(op.Reshape(picked, shape) if size else op.Squeeze(picked, axes=[0]), either)


@rule("Where", cures=boolean_tensor, grade=Grade.ASSUMPTION, opt_in=True)
def blend_finite_where(op: Site, condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """where(m, a, b) = m * a + (1 - m) * b for all floats, with constants cut to FP16's range.

    It is for chips that cannot divide by zero, and for quantizers. It assumes that computed branches are finite, and
    that a constant past 65,504 masks a Softmax in which no row is masked in full.
    """
    if not a.dtype.is_floating_point():
        return None
    op.require(not bounds(a).nan and not bounds(b).nan, "a branch can be NaN")
    a, b = (op.const(np.clip(x.constant, -HALF_MAX, HALF_MAX), x.dtype) if x.fact.is_constant else x for x in (a, b))
    either = ranges.union([bounds(a), bounds(b)])
    op.require(either.size < math.inf, "a computed branch can be infinite")
    op.detail = "Assumes finite branches, and no row that is masked in full."
    return known(_blend(mask(op, condition, a.dtype), a, b), either)


def _guards(op: Site, x: Tensor) -> dict[ir.Value, Tensor] | None:
    """If all that uses this IsNaN is `where(isnan(x), k, x)`: the result of each, with its scalar constant k."""
    (flags,), found = op.node.outputs, {}
    for node in flags.consumers():
        if graphs.operator(node) != "Where" or node.inputs[2] is not x.value or node.graph is not op.node.graph:
            return None
        filler = op.tensor(node.inputs[1])
        if not filler.fact.is_constant or filler.fact.size != 1 or filler.rank > x.rank:
            return None
        found[node.outputs[0]] = op.const(filler.constant.reshape(()))
    return None if flags.is_graph_output() else found


def _is_softmax(x: Tensor) -> bool:
    """In whatever layout: other rules reshape around a Softmax."""
    while moved := x.made_by(*REORDERING):
        x = x.builder.tensor(moved.input_value(0))
    return x.made_by("Softmax") is not None


@rule("IsNaN", cures=boolean_tensor)
def remove_nan_guard(op: Site, x: Tensor) -> Tensor | dict[ir.Value, Tensor]:
    """Drops an IsNaN that is never true, and the Where that it guards.

    That is proven by bounds on all values before it. Behind a Softmax whose scores nothing bounds, it is enough
    that the graph brings in no infinity: the scores are then assumed to be finite.
    """
    found = bounds(x)
    op.require(not found.nan and (found.proven or _is_softmax(x)), f"'{x.value.name}' can be NaN")
    if not found.proven:
        assume(op, "finite scores")
    if guards := _guards(op, x):
        return dict.fromkeys(guards, x)
    return as_bool(op, op.Expand(op.const(0.0), op.Shape(x)))


@rule("IsNaN", cures=[boolean_tensor, nan_guard])
def guard_masked_rows(op: Site, x: Tensor) -> dict[ir.Value, Tensor] | None:
    """where(isnan(softmax(z)), k, softmax(z)) gives k in the rows where z is all minus infinity, found by ReduceMax.

    Those rows are set to 0 before the Softmax, so no NaN arises. Scores that are not masked are assumed to be finite,
    unless that is proven.
    """
    if (softmax := x.made_by("Softmax")) is None or not (guards := _guards(op, x)):
        return None
    scores = op.tensor(softmax.input_value(0))
    found, axis = bounds(scores), normal_axis(softmax.attr("axis"), x.rank)
    op.require(not found.nan and found.hi < math.inf, "the scores can be NaN or plus infinity")
    if not found.proven:
        assume(op, "finite scores")
    axes = [axis] if softmax.since >= 13 else list(range(axis, x.rank))
    is_masked = op.Equal(known(op.ReduceMax(scores, axes=axes), found), -math.inf)
    (weights,) = op.redo(softmax, op.Where(is_masked, 0, scores))
    usual = replace(Range(0, 1), proven=found.proven)
    known(weights, usual)
    return {old: known(op.Where(is_masked, k, weights), ranges.union([usual, bounds(k)])) for old, k in guards.items()}
