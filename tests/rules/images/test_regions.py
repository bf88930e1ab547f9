import numpy as np
from dice import TARGETS, Static, check, declined, drawn, one_node
from harness import Case, parse, rule_tests

ROI = "(float[1,2,6,6] x) => (float[1,2,2,2] y) <float[1,4] r={0,0,5,5}, int64[1] b={0}> { y = RoiAlign<%s>(x, r, b) }"
SIZE = "output_height=2, output_width=2"
TOP = {"scopes": ["top"]}
ALIGN = """(float[2,2,8,8] x, float[R,4] rois, int64[R] images) => (float[R,2,2,3] y) {
    y = RoiAlign<output_height=2, output_width=3, sampling_ratio=%d,
        coordinate_transformation_mode="output_half_pixel">(x, rois, images)
}"""
POOL = "(float[1,2,8,%s] x, float[R,5] rois) => (float[R,2,2,3] y) { y = MaxRoiPool<pooled_shape=[2,3]>(x, rois) }"
OPTIONS = {
    "profile": {"rois": [[1, 4], [3, 4], [6, 4]], "images": [[1], [3], [6]]},
    "value_ranges": {"rois": (0, 8), "images": (0, 1)},
}

CASES = [
    Case("state-sampling-ratio", ROI % SIZE, ROI % f"{SIZE}, sampling_ratio=2", target="trt10.3", builds=(), **TOP),
    Case("decompose-roi-align", ALIGN % 2, {"target": "trt10.3"}, id="fixed", options=OPTIONS, builds=["top"]),
    Case(
        "decompose-roi-align",
        ALIGN % 0,
        {"options": {"value_ranges": OPTIONS["value_ranges"]}},
        id="adaptive",
        options=OPTIONS,
        builds=["top"],
    ),
    Case("max-roi-pool-by-table", POOL % 8, POOL % "W", options={"value_ranges": {"rois": (0, 0.9)}}, builds=["top"]),
]
test_rule = rule_tests(CASES)


def corners(dice):
    """Some reach outside an image of up to 12 by 12."""
    start = dice.floats([dice.number(1, 5), 2], -3, 10)
    return np.hstack([start, start + dice.floats(start.shape, 0, 12)])


@drawn(15)
def test_roi_align(dice):
    x, rois, ratio = dice.floats([2, 2, *dice.numbers(1, 12, 2)]), corners(dice), dice.number(0, 2)
    attributes = {
        "mode": dice.pick("avg", "max") if ratio else "avg",
        "output_height": dice.number(1, 3),
        "output_width": dice.number(1, 3),
        "spatial_scale": dice.pick(1.0, 0.25),
    }
    attributes |= dice.pick({"opset": 16}, {"opset": 10}, {"coordinate_transformation_mode": "output_half_pixel"})
    inputs = [x, Static(rois, 1), dice.integers(len(rois), 0, 1)]
    check("decompose-roi-align", *one_node("RoiAlign", inputs, sampling_ratio=ratio, **attributes))


@drawn(8)
def test_max_roi_pool(dice):
    x, rois = dice.floats([2, 2, *dice.numbers(1, 12, 2)]), corners(dice)
    rois = np.hstack([dice.integers([len(rois), 1], 0, 1).astype(np.float32), rois])
    attributes = {"pooled_shape": dice.numbers(1, 3, 2), "spatial_scale": dice.pick(1.0, 0.5)}
    model, feed = one_node("MaxRoiPool", [x, Static(rois, 1)], opset=17, **attributes)
    check("max-roi-pool-by-table", model, feed, target=dice.pick(*TARGETS), exact=True)


def test_adaptive_sampling_of_a_large_map_is_past_the_budget():
    text = (ALIGN % 0).replace("2,2,8,8", "1,256,200,272").replace("[R", "[2000")
    assert "past its budget of 268,435,456" in declined(parse(text))
