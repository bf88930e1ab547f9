import numpy as np
import pytest
from dice import Fixed, Static, check, declined, drawn, one_node
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests, runner

NMS = """(float[1,{0},4] boxes, float[1,{1},{0}] scores) => (int64[K,3] y)
    <int64[1] most = {{5}}, float[1] iou = {{0.3}}> {{ y = NonMaxSuppression(boxes, scores, most, iou) }}"""

CASES = [
    Case(
        "nms-by-loop",
        NMS.format(200, 2),
        {"target": "trt10.3"},
        scopes=["top", "if", "function"],
        builds=["top"],
    ),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(("boxes", "threshold", "flagged"), [(8400, 0, True), (8400, 0.25, False), (5000, 0, False)])
def test_nms_is_flagged_only_where_boxes_are_dropped(boxes, threshold, flagged):
    model = parse(
        f"(float[1,{boxes},4] b, float[1,1,{boxes}] s) => (int64[N,3] y) <int64[1] k={{9}}, float[1] iou={{0.5}},"
        f"float[1] least={{{threshold}}}> {{ y = NonMaxSuppression(b, s, k, iou, least) }}"
    )
    assert [blocker.misread for blocker in rewrite(model, "trt10.3").blockers] == [True] * flagged


@drawn(15)
def test_nms(dice):
    batch, classes, count, centered = dice.number(1, 2), dice.number(1, 3), dice.number(1, 30), dice.number(0, 1)
    boxes = dice.floats((batch, count, 4), 0, 1)
    scores = dice.integers((batch, classes, count), -2, 8).astype(np.float32) / 8
    kind = dice.pick(Fixed, Static)
    settings = [np.array([dice.pick(3, 0, 1, 2**63 - 1)]), *(dice.floats(1, 0, 1) for _ in range(dice.number(0, 2)))]
    inputs = [Static(boxes, 2), scores, *map(kind, settings)]
    check("nms-by-loop", *one_node("NonMaxSuppression", inputs, opset=dice.pick(11, 18), center_point_box=centered))


def test_too_many_scores_are_left_for_the_plugin():
    assert "10,080,000 scores for each image are past its budget" in declined(parse(NMS.format(8400, 1200)))


@pytest.mark.parametrize(("count", "classes"), [(0, 2), (5, 0)])
def test_no_boxes_or_no_classes(count, classes):
    model, sizes = parse(NMS.format("N", "C")), {"boxes": [[1, 0, 4]] * 2 + [[1, 9, 4]]}
    fixed = rewrite(model, profile=sizes | {"scores": [[1, 0, 0]] * 2 + [[1, 2, 9]]})
    feed = {"boxes": np.ones((1, count, 4), np.float32), "scores": np.ones((1, classes, count), np.float32)}
    assert "nms-by-loop" in fixed.rules
    assert runner(fixed.model)(feed)[0].shape == (0, 3)


@pytest.mark.parametrize("most", [150, 2**63 - 1])
def test_a_long_chain_of_overlaps_is_decided_from_all_pairs(most):
    """Each box overlaps only its neighbours, so its fate hangs on all the better ones."""
    fixed = rewrite(model := parse(NMS.format(400, 2).replace("{5}", f"{{{most}}}")))
    left = np.arange(400, dtype=np.float32)
    boxes = np.stack([left * 0, left, left * 0 + 1, left + 2], axis=1)[None]
    feeds = [{"boxes": boxes, "scores": np.stack([each, -each])[None]} for each in (left, left // 7, left * 0)]
    assert "MatMul" in fixed.operators
    assert_same_outputs(model, fixed.model, feeds)
