"""Makes the masks of attention shallow enough to be quantized."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Change, Grade, Need, Workspace, model_pass
from polyfix.forms.score_masks import HUGE, Mask, masks
from polyfix.ir import graphs
from polyfix.ir.provenance import origin

LEAST_DEPTH = 100
_HEADROOM, _VANISHING = 1.5, 20  # exp(-20) is lost beside 1 in FLOAT


@model_pass(needs=Need(lambda target: target.needs_whole_units), grade=Grade.ASSUMPTION)
def soften_masks(work: Workspace, *, score_spreads: Mapping[str, float]) -> Iterator[Change]:
    """Masks the scores of a Softmax with -100 in place of -3.4e38 or minus infinity, so that they can be quantized.

    A quantizer fits its steps to a tensor's range, which such a constant leaves with no step between the real scores.
    The scores are measured first, on token ids or on given values. If those of one row lie over 53 apart, the constant
    is 1.5 times that distance and 20 more. It stays as it is if a row was masked in full.
    """
    for mask in masks(work.facts) if score_spreads else ():
        spread = max(score_spreads.get(node.outputs[0].name or "", math.inf) for node in mask.softmaxes)
        if (needed := _HEADROOM * spread + _VANISHING) > HUGE / 4:
            continue
        depth, source = (
            max(LEAST_DEPTH, math.ceil(needed / LEAST_DEPTH * 2) * LEAST_DEPTH // 2),
            mask.node.inputs[mask.at],
        )
        constant = Builder(work).tensor(source).constant
        guards = _guards(mask) if np.isinf(constant).any() else {}
        if None in guards.values():
            continue
        for guard, added in guards.items():
            _guard_by_mask(work, guard, added, depth)
        softened = np.where(constant <= -HUGE, -depth, constant).astype(constant.dtype)
        mask.node.replace_input_with(mask.at, work.adopt(work.constant(softened)))
        detail = f"Assumes that no row of scores is masked in full, or spans over {depth - _VANISHING}."
        detail += f" The mask is now -{depth}, and the widest row that was measured spans {spread:.0f}."
        yield Change(origin(mask.node), detail, graphs.operator(mask.node))


def _guards(mask: Mask) -> dict[ir.Node, ir.Value | None]:
    """Each IsNaN that looks for the rows that are masked in full, with the mask that is added to their scores."""
    found: dict[ir.Node, ir.Value | None] = {}
    for softmax in mask.softmaxes:
        total = softmax.inputs[0] and softmax.inputs[0].producer()
        added = [each for each in total.inputs if each in mask.carriers] if total and total.op_type == "Add" else []
        is_plain = len(added) == 1 and mask.node.op_type == "Where" and added[0] is mask.node.outputs[0]
        found.update(
            {user: added[0] if is_plain else None for user in softmax.outputs[0].consumers() if user.op_type == "IsNaN"}
        )
    return found


def _guard_by_mask(work: Workspace, guard: ir.Node, added: ir.Value | None, depth: int) -> None:
    """No NaN arises any more, so the mask itself has to tell."""
    op = Builder(work)
    weights, mask = op.tensor(guard.inputs[0]), op.tensor(added)
    softmax = weights.made_by("Softmax")
    assert softmax is not None
    axis = softmax.attr("axis") % weights.rank - weights.rank
    is_masked = op.ReduceMax(mask, axes=[axis]) < -depth / 2
    op.replace(guard, [op.Expand(is_masked, op.Shape(weights))])
