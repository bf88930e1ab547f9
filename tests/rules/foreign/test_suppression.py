import numpy as np
import pytest
from dice import Dice, Static, declined, drawn, one_node
from harness import rewrite
from models.foreign import lowers

ROWS = 12


def overlap(a, b, extra=0):
    """Of two boxes given by their corners. With `extra`, as Caffe computes it."""
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = extra if (sides < 0).any() else np.prod(sides + extra)
    return shared and shared / (np.prod(a[2:] - a[:2] + extra) + np.prod(b[2:] - b[:2] + extra) - shared)


def ordered(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def detect(corners, scores, takes_part, clash, by_class=True):
    """For each image, ROWS pairs of a box and a class, with -1 in the empty ones."""
    found = np.full([len(scores), ROWS, 2], -1)
    for image, own in enumerate(np.broadcast_to(corners, [*scores.shape, 4])):
        kept = []
        for pair in sorted(map(tuple, np.argwhere(takes_part[image])), key=lambda pair: -scores[image][pair]):
            rivals = [other for other in kept if other[1] == pair[1] or not by_class]
            if len(kept) < ROWS and not any(clash(own[pair], own[other]) for other in rivals):
                kept.append(pair)
        found[image, : len(kept)] = np.reshape(kept, [-1, 2])
    box, kind = found[..., 0], found[..., 1]
    at, is_real = (np.arange(len(scores))[:, None], box, kind), box >= 0
    boxes = np.broadcast_to(corners, [*scores.shape, 4])[at] * is_real[..., None]
    return is_real.sum(1, dtype="int32"), boxes, scores[at] * is_real, kind.astype("int32"), box.astype("int32")


def draw(dice, count=20):
    """Three images: a crowded one, one with few detections, and one with none."""
    low = dice.floats([3, count, dice.pick(1, 3), 2], -0.1, 0.6)
    boxes = np.concatenate([low, low + dice.floats(low.shape, 0.2, 0.6)], axis=3)
    return boxes, dice.floats([3, count, 3], 0, 1) * np.float32([1, 0.33, 0.1])[:, None, None]


@drawn(8)
def test_efficient_nms(dice):
    (boxes, scores), anchors = draw(dice), dice.floats([dice.pick(1, 3), 20, 4], 0.2, 0.4)
    is_centered, has_anchors, is_agnostic, is_logit = dice.seed % 2, dice.seed % 4 > 1, dice.flip(), dice.flip()
    background, unit = dice.pick(-1, 1), anchors[:, :, None]
    if is_centered:
        middle, size = boxes[..., :2], boxes[..., 2:]
        if has_anchors:
            middle, size = middle * unit[..., 2:] + unit[..., :2], np.exp(size) * unit[..., 2:]
        corners = np.concatenate([middle - size / 2, middle + size / 2], axis=3)
    else:
        boxes[:, ::3] = boxes[:, ::3][..., [2, 1, 0, 3]]
        corners = (
            np.apply_along_axis(ordered, 3, boxes) + np.apply_along_axis(ordered, 3, unit) if has_anchors else boxes
        )
    takes_part = (scores >= 0.3) & (np.arange(3) != background)
    count, *found, kinds, _ = detect(
        corners, scores, takes_part, lambda a, b: overlap(ordered(a), ordered(b)) >= 0.4, not is_agnostic
    )
    inputs = [boxes[:, :, 0] if boxes.shape[2] == 1 else boxes, np.log(scores / (1 - scores)) if is_logit else scores]
    inputs = [Static(x, 2) for x in inputs] + [Static(anchors, [1])] * has_anchors
    settings = {"score_threshold": 0.3, "iou_threshold": 0.4, "max_output_boxes": ROWS, "background_class": background}
    settings |= {"box_coding": is_centered, "class_agnostic": int(is_agnostic), "score_activation": int(is_logit)}
    expected = [count[:, None], *found, kinds.clip(0)]
    lowers("efficient-nms-by-loop", "TRT::EfficientNMS_TRT", inputs, expected, builds=dice.seed == 3, **settings)


def test_efficient_nms_looks_at_5000_scores():
    boxes, scores = np.tile(np.float32([0, 0, 1, 1]), [1, 5001, 1]), np.linspace(1, 0.6, 5001, dtype="float32")
    boxes[0, -2:] += np.float32([[2], [4]])
    expected = [np.int32([[2]]), boxes[:, [0, 4999, 0]] * np.float32([[1], [1], [0]])]
    expected += [np.float32([[1, scores[4999], 0]]), np.int32([[0, 0, 0]])]
    inputs = [Static(boxes), Static(scores.reshape(1, -1, 1))]
    lowers("efficient-nms-by-loop", "EfficientNMS_TRT", inputs, expected, max_output_boxes=3)


def best_of_each_class(scores, most):
    return (scores > 0.3) & (np.argsort(np.argsort(-scores, axis=1), axis=1) < most) & (np.arange(3) != 0)


@drawn(4)
def test_batched_nms(dice):
    (boxes, scores), extra, is_dynamic = draw(dice), dice.seed % 2, dice.seed % 4 > 1
    boxes = boxes * 9 if extra else boxes
    found = detect(boxes, scores, best_of_each_class(scores, 14), lambda a, b: overlap(a, b, extra) > 0.4)
    count, corners, final, kinds, _ = found
    expected = [count[:, None] if is_dynamic else count, corners if extra else corners.clip(0, 1), final]
    settings = {"scoreThreshold": 0.3, "iouThreshold": 0.4, "topK": 14, "keepTopK": ROWS, "backgroundLabelId": 0}
    settings |= {"isNormalized": 0, "clipBoxes": 0} if extra else {}
    operator, inputs = f"BatchedNMS{'Dynamic' * is_dynamic}_TRT", [Static(boxes, 1), Static(scores, 1)]
    lowers("batched-nms-by-loop", operator, inputs, [*expected, kinds.astype("float32")], target="trt11.0", **settings)


def test_batched_nms_without_its_settings_is_left():
    assert "needs all of" in declined(one_node("BatchedNMS_TRT", draw(Dice(0)), keepTopK=3)[0])


@drawn(4)
def test_the_nms_of_mmdeploy(dice):
    (boxes, scores), most = draw(dice), (5, -1, 30, 14)[dice.seed % 4]
    found = detect(boxes, scores, best_of_each_class(scores, most % 99), lambda a, b: overlap(a, b) > 0.4)
    _, corners, final, kinds, index = found
    index = index if boxes.shape[2] == 1 else np.where(index < 0, -1, kinds * 20 + index)
    expected = [np.concatenate([corners, final[..., None]], axis=2), kinds, index][: dice.pick(2, 3)]
    settings = {"score_threshold": 0.3, "iou_threshold": 0.4, "topk": most, "keep_topk": ROWS, "clip_boxes": 0}
    settings |= {"background_label_id": 0, "target": dice.pick("trt8.6", "trt-rtx"), "builds": dice.seed == 0}
    lowers(
        "mmdeploy-nms-by-loop", "mmdeploy::TRTBatchedNMS", [Static(boxes, 2), Static(scores, 2)], expected, **settings
    )


@pytest.mark.parametrize("offset", [0, 1])
def test_the_nms_of_mmcv(offset):
    boxes, scores = draw(Dice(offset), ROWS)
    boxes, scores = boxes[:1, :, :1] * 9, scores[:1, :, :1] - 0.5
    count, *_, index = detect(
        boxes + np.float32([0, 0, offset, offset]), scores, scores > -1, lambda a, b: overlap(a, b) > 0.3
    )
    inputs, expected = [Static(boxes[0, :, 0], 1), Static(scores.ravel(), 1)], [index[0, : count[0]].astype("int64")]
    lowers("adopt-nms", "mmcv::NonMaxSuppression", inputs, expected, target="trt10.3", iou_threshold=0.3, offset=offset)


@pytest.mark.parametrize(
    ("shapes", "settings", "reason"),
    [(([1, 5, 4], [1, 1, 5]), {"iou_threshold": 0.5}, "are not [N, 4]"), (([5, 4], [5]), {}, "lacks `iou_threshold`")],
)
def test_another_form_of_the_nms_of_mmcv_is_left(shapes, settings, reason):
    inputs = [Static(np.ones(shape, "float32")) for shape in shapes]
    assert reason in declined(one_node("mmcv::NonMaxSuppression", inputs, **settings)[0])


@pytest.mark.parametrize(
    ("target", "settings", "stays"),
    [
        ("trt10.3", {}, True),
        ("trt8.5", {"class_agnostic": 0}, True),
        ("trt8.5", {"class_agnostic": 1}, False),
        ("trt10.3", {"plugin_version": "2"}, False),
        ("trt10.3", {"box_coding": None}, False),
        ("trt-rtx", {}, False),
    ],
)
def test_the_plugin_stays_where_tensorrt_ships_it(target, settings, stays):
    usual = {"background_class": -1, "box_coding": 0, "max_output_boxes": 5, "score_activation": 0}
    settings = usual | {"iou_threshold": 0.5, "score_threshold": 0.5} | settings
    model, _ = one_node("TRT::EfficientNMS_TRT", [*map(Static, draw(Dice(0)))], opset=13, outputs=4, **settings)
    result = rewrite(model, target)
    assert not result.blockers
    assert ("EfficientNMS_TRT" in result.operators) == stays
