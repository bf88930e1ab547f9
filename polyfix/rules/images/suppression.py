"""NonMaxSuppression as a loop."""

from __future__ import annotations

import math

import ml_dtypes
import onnx_ir as ir

from polyfix.authoring import Builder, Site, Tensor, rule
from polyfix.facts import Dim, Fact, NodeView, symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import (
    INT32,
    INT64,
    count_kept,
    cut,
    full,
    kept_first,
    move_axis,
    positions,
    reshape,
    transpose,
    unsqueeze,
    within_budget,
)

MAX_CANDIDATES = 2**23
MAX_ROUNDS = 2**15
MAX_COPIED_ROUNDS = 300
# With more rounds than this, and at most so many pairs of boxes, all pairs are compared at once.
_FEW_ROUNDS, _MAX_PAIRS = 128, 2**25
_TRIP, _GOING = Fact(INT64, ()), Fact(ir.DataType.BOOL, ())


@rule("NonMaxSuppression", cures=missing_operator, finite_only=True, cost="It runs as a loop.")
def nms_by_loop(op: Site, boxes: Tensor, scores: Tensor) -> Tensor:
    """A Loop that selects the best open box of every class at once and drops those that overlap it.

    A round is a few passes over the scores, and the loop ends when no box is open. Where a class may get over 128
    boxes and there are at most 33,554,432 pairs of boxes, all pairs are compared once. A round then decides all boxes
    whose betters are decided, so there are as many rounds as the longest chain of overlapping boxes has links.

    The memory is about 8 bytes for each score, or 5 for each pair. The output keeps its order and its length, which
    depends on the data. The budget is 8,388,608 scores (boxes times classes) for each image, and 32,768 selections for
    each class.
    """
    rows, count, _ = padded_selection(op, op.view, boxes, scores)
    return cut(op, rows, 0, count)


def padded_selection(
    op: Builder, node: NodeView, boxes: Tensor, scores: Tensor, is_real: Tensor | None = None
) -> tuple[Tensor, Tensor, Dim]:
    """The node's result on these tensors with all the rows that it can have, the number of real ones, and of all."""
    batch, classes, count = scores.shape
    within_budget(op, classes * count, MAX_CANDIDATES, "scores for each image")
    boxes = reshape(op, boxes, [batch, count, 4])
    wanted, overlap, least = (_scalar(op, node.input_value(at)) for at in (2, 3, 4))
    wanted = op.const(0) if wanted is None else wanted
    room = symbolic.minimum(count, max(symbolic.bounds(wanted.fact.items()[0])[1], 0))
    rounds = within_budget(
        op, room, MAX_ROUNDS if op.work.target.has_loops else MAX_COPIED_ROUNDS, "selections for each class"
    )
    is_open = ~op.IsNaN(scores) if least is None else scores > least
    is_open = is_open if is_real is None else is_open & is_real
    is_crowded = rounds > _FEW_ROUNDS and scores.fact.largest_size * symbolic.bounds(count)[1] <= _MAX_PAIRS
    picks = (_by_pairs if is_crowded and op.work.target.has_loops else _by_rounds)(
        op,
        _edges(op, boxes, node.attr("center_point_box")),
        scores,
        is_open,
        op.const(0, boxes.dtype) if overlap is None else overlap,
        op.Max(op.Where(wanted < room, wanted, room), 0),
        room,
    )
    picks = op.Reshape(picks, [-1])
    is_picked = picks > -1
    if batch == classes == 1:
        index = unsqueeze(op, op.Max(picks, 0), after=1)
        return op.Concat(index * 0, index * 0, index, axis=1).cast(INT64), count_kept(op, is_picked), room
    slot = unsqueeze(op, kept_first(op, is_picked), after=1)
    # With no boxes or no classes there is nothing to divide, yet a runtime refuses a divisor of 0.
    line, height = slot / symbolic.maximum(room, 1), symbolic.maximum(classes, 1)
    image = line / height
    rows = op.Concat(image, line - image * height, op.Max(op.Gather(picks, slot), 0), axis=1)
    return rows.cast(INT64), count_kept(op, is_picked), batch * classes * room


def _scalar(op: Builder, value: ir.Value | None) -> Tensor | None:
    if value is None or (x := op.tensor(value)).fact.size == 0:
        return None
    return op.Squeeze(x, axes=list(range(x.rank))) if x.rank else x


def _edges(op: Builder, boxes: Tensor, centered: int) -> list[Tensor]:
    """Each box's top, bottom, left and right edges and its area, as [image, 1, box]."""
    a, b = cut(op, boxes, 0, 2, 2), cut(op, boxes, 2, 4, 2)
    ends = (a - b / 2, a + b / 2) if centered else (op.Min(a, b), op.Max(a, b))
    if op.work.target.computes_in_fp16:  # areas in pixels would overflow, and a power of two changes no ratio
        scale = op.Where(op.ReduceMax(ends[1] - ends[0]) > 128, op.const(2.0**-6, boxes.dtype), 1)
        ends = ends[0] * scale, ends[1] * scale
    top, bottom, left, right = (move_axis(op, cut(op, end, at, at + 1, 2), 2, 1) for at in (0, 1) for end in ends)
    return [top, bottom, left, right, (bottom - top) * (right - left)]


def _overlap(op: Builder, a: list[Tensor], b: list[Tensor], threshold: Tensor) -> Tensor:
    down, across = (op.Relu(op.Min(a[at + 1], b[at + 1]) - op.Max(a[at], b[at])) for at in (0, 2))
    shared = down * across
    return (shared > 0) & (shared / (a[4] + b[4] - shared) > threshold)


def _by_rounds(
    op: Builder, edges: list[Tensor], scores: Tensor, is_open: Tensor, threshold: Tensor, wanted: Tensor, room: Dim
) -> Tensor:
    """[image, class, room]: the selected boxes from the best down, then -1. A closed box scores below all others."""
    (batch, classes, count), lowest = scores.shape, float(ml_dtypes.finfo(scores.dtype.numpy()).min)
    closed, lowest = (-6e4, -5e4) if op.work.target.computes_in_fp16 else (-math.inf, lowest)
    place, slot, last = positions(op, count).cast(INT32), positions(op, room), op.dims(count).cast(INT32) - 1

    def one_round(trip: Tensor, _: Tensor, live: Tensor, picks: Tensor) -> list[Tensor]:
        best = op.ReduceMax(live, axes=[2])
        pick = op.ReduceMin(op.Where(live < best, last, place), axes=[2])
        row = transpose(op, pick, [0, 2, 1])
        picked = [transpose(op, op.GatherElements(each, row, axis=2), [0, 2, 1]) for each in edges]
        live = op.Where(op.Equal(place, pick) | _overlap(op, edges, picked, threshold), closed, live)
        picks = op.Where(op.Equal(slot, trip) & (best > closed), pick, picks)
        return [op.ReduceMax(live, keepdims=0) > closed, live, picks]

    dims = [batch, classes, room]
    blank = op.Expand(op.const(-1, INT32), op.Concat(cut(op, op.Shape(scores), 0, 2), [room], axis=0))
    state = [op.Where(is_open, op.Max(scores, lowest), closed), blank]
    if not op.work.target.has_loops:
        for trip in range(symbolic.bounds(room)[1]):
            _, *state = one_round(op.const(trip), wanted, *state)
        return op.Where(slot < wanted, state[1], -1)
    body = op.graph(one_round, _TRIP, _GOING, Fact(scores.dtype, scores.shape), Fact(INT32, dims))
    return reshape(op, op.Loop(wanted, op.const(True), *state, body=body, outputs=2)[1], dims)


def _by_pairs(
    op: Builder, edges: list[Tensor], scores: Tensor, is_open: Tensor, threshold: Tensor, wanted: Tensor, room: Dim
) -> Tensor:
    """As `_by_rounds`. A box is kept if no kept box that is better overlaps it, and only one choice satisfies that."""
    batch, classes, count = scores.shape

    def as_rows(x: Tensor) -> Tensor:
        return op.Unsqueeze(x, axes=[3])

    def as_columns(x: Tensor) -> Tensor:
        return op.Unsqueeze(x, axes=[2])

    place = positions(op, count).cast(INT32)
    is_first = op.Equal(as_rows(scores), as_columns(scores)) & (unsqueeze(op, place, after=1) < place)
    is_better = (as_rows(scores) > as_columns(scores)) | is_first
    overlaps = _overlap(op, list(map(as_rows, edges)), list(map(as_columns, edges)), threshold)
    drops, start = (is_better & overlaps).cast(scores.dtype), as_columns(is_open).cast(scores.dtype)

    def one_round(_trip: Tensor, _going: Tensor, kept: Tensor) -> list[Tensor]:
        now = op.Where(kept @ drops > 0.5, 0, start)
        return [op.ReduceMax(op.Abs(now - kept), keepdims=0) > 0.5, now]

    body = op.graph(one_round, _TRIP, _GOING, Fact(scores.dtype, start.shape))
    is_kept = op.Squeeze(op.Loop(op.dims(count), op.const(True), start, body=body), axes=[2]) > 0.5
    rank = op.ReduceSum((is_better & as_rows(is_kept)).cast(INT32), axes=[2], keepdims=0)
    slots = op.Where(is_kept & (rank < wanted.cast(INT32)), rank + 1, 0)
    blank, places = full(op, [batch, classes, count + 1], -1, INT32), op.Expand(place, list(scores.shape))
    return cut(op, op.ScatterElements(blank, slots, places, axis=2), 1, room + 1, 2)
