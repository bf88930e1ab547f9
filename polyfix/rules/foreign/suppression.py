"""Other libraries' non-maximum suppression. The plugins give a fixed number of rows, and so do their rewrites."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact, symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import (
    INT64,
    clamp,
    cut,
    full,
    move_axis,
    positions,
    reshape,
    unsqueeze,
    widened,
)

_EFFICIENT_CANDIDATES = 5000  # EfficientNMS_TRT looks no further down the sorted scores
_OPSET = 16  # before it, ONNX infers no shape for GreaterOrEqual, and the HTP needs every shape
_COST = "A loop picks one box at a time."
INT32 = ir.DataType.INT32

Edges = list[Tensor]  # the low ends of the two axes, then the high ends


class _Detections(NamedTuple):
    """Each is [image, row], and `corners` has a last axis of 4. An empty row has a score of minus infinity."""

    scores: Tensor
    boxes: Tensor  # the index of the box
    classes: Tensor
    corners: Tensor

    @property
    def is_real(self) -> Tensor:
        return self.scores > -math.inf

    def total(self, op: Site, keepdims: int) -> Tensor:
        return op.ReduceSum(self.is_real.cast(INT32), axes=[1], keepdims=keepdims)

    def padded_corners(self, op: Site, clip: int = 0) -> Tensor:
        corners = clamp(op, self.corners, 0, 1) if clip else self.corners
        return op.Where(unsqueeze(op, self.is_real, after=1), corners, 0)


def _eligible(op: Site, scores: Tensor, passes: Tensor, background: int) -> Tensor:
    """[image, box, class], with minus infinity for each score that takes no part."""
    op.require_opset(_OPSET, "its loop")
    if background >= 0:
        passes &= ~op.Equal(positions(op, scores.shape[2]), background)
    return op.Where(passes, scores, -math.inf)


def _best(op: Site, scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The best along the last axis, and their places. A dynamic axis is padded, so that their number is static."""
    *lead, length = scores.shape
    least, greatest = symbolic.bounds(length)
    if most <= 0 or greatest <= most:
        return scores, op.Expand(positions(op, length), list(scores.shape))
    if least < most:
        scores = op.Concat(scores, full(op, [*lead, most - least], -math.inf, scores.dtype), axis=len(lead))
    values, places = op.TopK(scores, [most], axis=len(lead), outputs=2)
    return values, op.Min(places, length - 1) if least < most else places


def _rows(op: Site, table: Tensor, rows: Tensor) -> Tensor:
    """table[image, rows[image, i], :]."""
    return op.GatherElements(table, op.Expand(unsqueeze(op, rows, after=1), [1, 1, 4]), axis=1)


def _candidates(op: Site, corners: Tensor, scores: Tensor, boxes: Tensor, classes: Tensor) -> _Detections:
    """`corners` are [image, box, 4], or [image, box, class, 4] with one class or all."""
    rows = boxes
    if corners.rank == 4:
        (batch, count, _, _), kinds = corners.shape, corners.static(2)
        corners = reshape(op, corners, [batch, count * kinds, 4])
        rows = boxes if kinds == 1 else boxes * kinds + classes
    return _Detections(scores, boxes, classes, _rows(op, corners, rows))


def _ordered(op: Site, corners: Tensor) -> Tensor:
    a, b = cut(op, corners, 0, 2, corners.rank - 1), cut(op, corners, 2, 4, corners.rank - 1)
    return op.Concat(op.Min(a, b), op.Max(a, b), axis=corners.rank - 1)


def _area(op: Site, edges: Edges, extra: int = 0) -> Tensor:
    sides = [edges[axis + 2] - edges[axis] for axis in (0, 1)]
    return op.Mul(*(op.Relu(side + extra if extra else side) for side in sides))


def _overlap(op: Site, a: Edges, b: Edges, extra: int = 0, extra_shared: int = 0) -> Tensor:
    """The intersection over the union. Caffe adds 1 to each side, and then counts 1 for boxes that are apart."""
    inner = [op.emit("Max" if at < 2 else "Min", *pair) for at, pair in enumerate(zip(a, b, strict=True))]
    shared = _area(op, inner, extra_shared)
    if extra_shared:
        shared = op.Where((inner[2] < inner[0]) | (inner[3] < inner[1]), 1, shared)
    return op.Where(shared > 0, shared / (_area(op, a, extra) + _area(op, b, extra) - shared), 0)


def _suppress(
    op: Site, found: _Detections, corners: Tensor, most: int, clash: Callable[[Edges, Edges], Tensor], by_class: bool
) -> _Detections:
    """So many times, takes the best candidate of each image, and drops those whose `corners` clash with its own."""
    op.require(most > 0, "its number of rows is not positive")
    edges = [op.Gather(widened(corners), op.const(at), axis=2) for at in range(4)]
    place, classes = positions(op, found.scores.shape[1]).cast(INT32), found.classes.cast(INT32)

    def one_round(_: Tensor, going: Tensor, left: Tensor) -> list[Tensor]:
        pick = op.ArgMax(left, axis=1).cast(INT32)
        drops = clash(edges, [op.GatherElements(edge, pick, axis=1) for edge in edges])
        if by_class:
            drops &= op.Equal(classes, op.GatherElements(classes, pick, axis=1))
        rest = op.Where(drops | op.Equal(place, pick), -math.inf, left)
        return [going, rest, op.GatherElements(left, pick, axis=1), pick]

    state = Fact(found.scores.dtype, found.scores.shape)
    body = op.graph(one_round, Fact(INT64, ()), Fact(ir.DataType.BOOL, ()), state)
    _, *columns = op.Loop(op.const(most), op.const(True), found.scores, body=body, outputs=3)
    scores, picks = (move_axis(op, op.Squeeze(column, axes=[2]), 0, 1) for column in columns)
    boxes, kinds = (op.GatherElements(each, picks, axis=1) for each in (found.boxes, found.classes))
    return _Detections(scores, boxes, kinds, _rows(op, found.corners, picks))


def _decoded(op: Site, boxes: Tensor, anchors: Tensor | None, is_centered: int) -> Tensor:
    """As corners. With `anchors`, the boxes are corrections to those."""
    if not is_centered:
        return boxes if anchors is None else _ordered(op, boxes) + _ordered(op, anchors)
    middle, size = cut(op, boxes, 0, 2, 2), cut(op, boxes, 2, 4, 2)
    if anchors is not None:
        unit = cut(op, anchors, 2, 4, 2)
        middle, size = middle * unit + cut(op, anchors, 0, 2, 2), unit * op.Exp(size)
    return op.Concat(middle - size * 0.5, middle + size * 0.5, axis=2)


@rule("*::EfficientNMS_TRT", cures=missing_operator, finite_only=True, cost=_COST)
def efficient_nms_by_loop(
    op: Site,
    boxes: Tensor,
    scores: Tensor,
    anchors: Tensor | None,
    *,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    max_output_boxes: int = 100,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
) -> list[Tensor]:
    """Takes the best 5,000 scores of each image, as the plugin does, and a Loop picks one detection a round.

    The outputs keep their static size, with zeros in the empty rows. A score under the threshold is never given,
    although the plugin fills empty rows with such if the threshold is under 0.007.
    """
    batch, count, kinds = scores.shape[:3]
    scores = reshape(op, scores, [batch, count, kinds])
    if score_activation:
        odds = score_threshold / (1 - score_threshold) if score_threshold < 1 else math.inf
        score_threshold = math.log(odds) if odds > 0 else -(2.0**15)
    eligible = _eligible(op, scores, scores >= score_threshold, background_class)
    best, places = _best(op, reshape(op, eligible, [batch, count * kinds]), _EFFICIENT_CANDIDATES)
    found = _candidates(op, boxes, best, places / kinds, op.Mod(places, kinds))
    if anchors is not None:
        anchors = _rows(op, op.Expand(anchors, [batch, 1, 1]), found.boxes)
    found = found._replace(corners=_decoded(op, found.corners, anchors, box_coding))

    def clash(a: Edges, b: Edges) -> Tensor:
        return _overlap(op, a, b) >= iou_threshold

    kept = _suppress(op, found, _ordered(op, found.corners), max_output_boxes, clash, not class_agnostic)
    final = op.Where(kept.is_real, op.Sigmoid(kept.scores) if score_activation else kept.scores, 0)
    return [kept.total(op, 1), kept.padded_corners(op), final, op.Where(kept.is_real, kept.classes.cast(INT32), 0)]


def _best_of_each_class(
    op: Site, boxes: Tensor, scores: Tensor, threshold: float, background: int, most: int
) -> _Detections:
    batch, count, kinds = scores.shape[:3]
    scores = reshape(op, scores, [batch, count, kinds])
    best, places = _best(op, move_axis(op, _eligible(op, scores, scores > threshold, background), 2, 1), most)
    classes = op.Expand(positions(op, kinds, after=1), [batch, kinds, best.shape[2]])
    return _candidates(op, boxes, *(reshape(op, x, [batch, kinds * best.shape[2]]) for x in (best, places, classes)))


@rule("*::BatchedNMS_TRT", "*::BatchedNMSDynamic_TRT", cures=missing_operator, finite_only=True, cost=_COST)
def batched_nms_by_loop(op: Site, boxes: Tensor, scores: Tensor) -> list[Tensor]:
    """Takes the best `topK` boxes of each class, and a Loop picks one of the `keepTopK` detections a round."""
    attr, required = op.view.attr, {"scoreThreshold", "iouThreshold", "topK", "keepTopK", "backgroundLabelId"}
    op.require(required <= op.node.attributes.keys(), f"it needs all of {', '.join(sorted(required))}")
    found = _best_of_each_class(op, boxes, scores, attr("scoreThreshold"), attr("backgroundLabelId"), attr("topK"))
    extra = int(not attr("isNormalized", 1))

    def clash(a: Edges, b: Edges) -> Tensor:
        return _overlap(op, a, b, extra, extra if attr("caffeSemantics", 1) else 0) > attr("iouThreshold")

    kept = _suppress(op, found, _ordered(op, found.corners), attr("keepTopK"), clash, by_class=True)
    return [
        kept.total(op, keepdims=int("Dynamic" in op.node.op_type)),
        kept.padded_corners(op, attr("clipBoxes", 1)),
        op.Where(kept.is_real, kept.scores, 0),
        op.Where(kept.is_real, kept.classes.cast(boxes.dtype), -1),
    ]


@rule("*::TRTBatchedNMS", cures=missing_operator, finite_only=True, cost=_COST)
def mmdeploy_nms_by_loop(
    op: Site,
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float = 0,
    iou_threshold: float = 0,
    topk: int = -1,
    keep_topk: int = 0,
    background_label_id: int = -1,
    clip_boxes: int = 1,
) -> list[Tensor]:
    """Takes the best `topk` boxes of each class, and a Loop picks one of the `keep_topk` detections a round."""
    found = _best_of_each_class(op, boxes, scores, score_threshold, background_label_id, topk)
    kept = _suppress(op, found, found.corners, keep_topk, lambda a, b: _overlap(op, a, b) > iou_threshold, True)
    final = unsqueeze(op, op.Where(kept.is_real, kept.scores, 0), after=1)
    index = kept.boxes if boxes.static(2) == 1 else kept.classes * boxes.shape[1] + kept.boxes
    numbers = (op.Where(kept.is_real, each.cast(INT32), -1) for each in (kept.classes, index))
    return [op.Concat(kept.padded_corners(op, clip_boxes), final, axis=2), *numbers][: len(op.node.outputs)]


@rule("mmcv::NonMaxSuppression", cures=missing_operator)
def adopt_nms(op: Site, boxes: Tensor, scores: Tensor, *, iou_threshold: float | None, offset: int = 0) -> Tensor:
    """mmcv's NonMaxSuppression is the standard one for one image and one class. `offset` lengthens each side."""
    op.require((boxes.rank, scores.rank) == (2, 1), "its boxes are not [N, 4], or its scores not [N]")
    op.require(iou_threshold is not None, "it lacks `iou_threshold`")
    low = cut(op, boxes, 0, 2, 1)
    corners = op.Concat(low, op.Max(cut(op, boxes, 2, 4, 1) + offset, low), axis=1)
    inputs = unsqueeze(op, corners, before=1), unsqueeze(op, scores, before=2), [boxes.shape[0]], [iou_threshold]
    return op.Gather(op.NonMaxSuppression(*inputs), op.const(2), axis=1)
