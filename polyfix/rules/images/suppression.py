"""NonMaxSuppression as a loop."""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact, symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.reductions.ranking import INT32, compact
from polyfix.rules.support.blocks import INT64, cut, move_axis, positions, reshape, within_budget

MAX_CANDIDATES = 2**17
MAX_ROUNDS = 8192

# A box's state: one of these, or the round in which it was selected.
_OPEN, _DROPPED = -1, -2


@rule("NonMaxSuppression", cures=missing_operator, finite_only=True, cost="A loop picks one box at a time.")
def nms_by_loop(
    op: Site,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    """A Loop that selects the best open box of every class at once and drops those that overlap it.

    The loop ends when no box is open. The output keeps its order and its length, which depends on the
    data. The budget is 131,072 scores (boxes times classes) for each image, and 8,192 selections for each class.
    """
    batch, classes, count = scores.shape
    within_budget(op, classes * count, MAX_CANDIDATES, "scores for each image")
    wanted = _scalar(op, most, 0, INT64)
    within_budget(op, symbolic.minimum(wanted.fact.items()[0], count), MAX_ROUNDS, "selections for each class")
    if score_threshold is None or score_threshold.fact.size == 0:
        is_open = ~op.IsNaN(scores)
    else:
        is_open = scores > _scalar(op, score_threshold, 0, scores.dtype)
    start = op.Where(is_open, op.const(_OPEN, INT32), _DROPPED)
    state = _select(op, start, boxes, scores, wanted, _scalar(op, iou_threshold, 0, boxes.dtype), center_point_box)
    is_selected, total = state > _OPEN, batch * classes * count
    counts = reshape(op, op.ReduceSum(is_selected.cast(INT32), axes=[2]), [batch * classes])
    slots = state + reshape(op, op.CumSum(counts, op.const(0)) - counts, [batch, classes, 1])
    flat = compact(op, reshape(op, slots, [total]).cast(INT64), reshape(op, is_selected, [total]), total)
    flat = op.Unsqueeze(flat, axes=[1])
    # With no boxes or no classes there is nothing to divide, yet a runtime refuses a divisor of 0.
    width, height = symbolic.maximum(count, 1), symbolic.maximum(classes, 1)
    line = flat / width
    return op.Concat(line / height, op.Mod(line, height), flat - line * width, axis=1)


def _scalar(op: Site, x: Tensor | None, default: int, dtype: ir.DataType) -> Tensor:
    if x is None or x.fact.size == 0:
        return op.const(default, dtype)
    return op.Squeeze(x, axes=list(range(x.rank))) if x.rank else x


def _select(
    op: Site, start: Tensor, boxes: Tensor, scores: Tensor, wanted: Tensor, threshold: Tensor, centered: int
) -> Tensor:
    """The state of each box after the last round."""
    count = scores.shape[2]
    a, b = cut(op, boxes, 0, 2, 2), cut(op, boxes, 2, 4, 2)
    low, high = (a - b / 2, a + b / 2) if centered else (op.Min(a, b), op.Max(a, b))
    edges = [move_axis(op, cut(op, end, axis, axis + 1, 2), 2, 1) for axis in (0, 1) for end in (low, high)]
    top, bottom, left, right = edges
    area, place, beyond = (bottom - top) * (right - left), positions(op, count).cast(INT32), op.dims(count).cast(INT32)
    tables = [op.Expand(each, list(scores.shape)) for each in (*edges, area)]

    def one_round(trip: Tensor, _: Tensor, state: Tensor) -> list[Tensor]:
        is_open = op.Equal(state, _OPEN)
        best = op.ReduceMax(op.Where(is_open, scores, -math.inf), axes=[2])
        pick = op.ReduceMin(op.Where(is_open & ~(scores < best), place, beyond), axes=[2])
        valid = op.Min(pick, beyond - 1)
        y0, y1, x0, x1, size = (op.GatherElements(each, valid, axis=2) for each in tables)
        shared = op.Relu(op.Min(bottom, y1) - op.Max(top, y0)) * op.Relu(op.Min(right, x1) - op.Max(left, x0))
        overlaps = (shared > 0) & (shared / (area + size - shared) > threshold)
        state = op.Where(op.Equal(place, pick), trip.cast(INT32), op.Where(is_open & overlaps, _DROPPED, state))
        return [op.ReduceMax(op.Equal(state, _OPEN).cast(INT32), keepdims=0) > 0, state]

    body = op.graph(one_round, Fact(INT64, ()), Fact(ir.DataType.BOOL, ()), Fact(INT32, scores.shape))
    return op.Loop(op.Max(op.Where(wanted < count, wanted, count), 0), op.const(True), start, body=body)
