import numpy as np
from dice import TARGETS, Fixed, Static, check, drawn, one_node
from harness import Case, rule_tests
from models.htp import htp
from models.integers import typed

WIDE = {"value_ranges": {"x": (-(2**31), 2**31 - 1)}}
TOP = {"scopes": ["top"]}
X = "(float[B,2,4,4] x) => (float[?,?,?,?] y)"
SHRINK = """(float[B,2,H,12] x) => (float[B,2,5,4] y) <int64[2] sizes = {5,4}> {
    y = Resize<mode="linear", antialias=%d, axes=[2,3]>(x, "", "", sizes)
}"""
RESIZE = """(float[1,1,4,4] x) => (float[1,1,?,?] y) <int64[4] s = {{1,1,{0},{0}}}>
    {{ y = Resize<mode="nearest">(x, , , s) }}"""

BY_AXES = "(float[B,1,2,2] x) => (float[B,1,4,4] y) <int64[2] s = {4,4}> { y = Resize<axes=[2,3]>(x, , , s) }"
SCALED = """(float[1,2,2,3,2] x) => (float[?,?,?,?,?] y) <float[5] s = {{{}}}>
    {{ y = Resize<mode="{}", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", s) }}"""

SPOKEN = """(float[T,1,2] x, float[1,8,2] w) => (float[1,2,?] y)
    <int64[1] one = {1}, float[3] by = {1, 1, 3}, int64[3] more = {1, 1, 2}> {
    h = LSTM<hidden_size=2>(x, w, w) s = Squeeze(h, one) t = Transpose<perm=[1,2,0]>(s) %s
}"""

CASES = [
    *(
        Case("resize-with-more-axes", SPOKEN % nodes, {"target": "trt10.3"}, id=name, **TOP)
        for name, nodes in {
            "scales": 'y = Resize<mode="linear">(t, , by)',
            "sizes": "d = Shape(t) n = Mul(d, more) y = Resize(t, , , n)",
        }.items()
    ),
    typed(
        "move-as-float",
        "int32",
        '(T[B,1,2,2] x) => (T[B,1,4,4] y) <float[4] s = {1, 1, 2, 2}> { y = Resize(x, "", s) }',
        options=WIDE,
        builds=["top"],
    ),
    typed(
        "move-as-float",
        "bool",
        "(T[B,4,2,2] x) => (T[B,1,4,4] y) { y = DepthToSpace<blocksize=2>(x) }",
        id="bool",
        **TOP,
    ),
    Case(
        "resize-all-axes",
        f'{X} <int64[2] s = {{3, 7}}> {{ y = Resize<axes=[3, 2], mode="linear">(x, "", "", s) }}'.replace("B,", "2,"),
        {"target": "trt10.0"},
        target="trt8.6",
        builds=["top"],
    ),
    Case("resize-by-gather", SHRINK % 1, SHRINK % 0, builds=["top"]),
    htp("resize-by-gather", RESIZE.format(3), near_miss=RESIZE.format(8)),
    Case("resize-all-axes", BY_AXES, BY_AXES.replace("B,", "2,"), id="dynamic", scopes=["top"]),
    htp(
        "resize-by-gather",
        SCALED.format("1,2,1,1,1", "nearest"),
        near_miss=SCALED.format("1,1,2,1,1", "nearest"),
        id="channels",
    ),
    htp(
        "resize-by-gather",
        SCALED.format("1,1,2,2,2", "linear"),
        near_miss=SCALED.format("1,1,2,2,2", "nearest"),
        id="volume",
    ),
]
test_rule = rule_tests(CASES)


@drawn(15)
def test_antialias(dice):
    x, kind = dice.floats([1, 2, *dice.numbers(4, 12, 2)]), dice.pick(Fixed, Static)
    by = dice.pick([None, kind(np.array(dice.numbers(2, 14, 2)))], [kind(np.float32([0.5, dice.pick(0.75, 2, 0.3)]))])
    attributes = {
        "mode": dice.pick("linear", "cubic"),
        "exclude_outside": dice.number(0, 1),
        "coordinate_transformation_mode": dice.pick("half_pixel", "asymmetric", "half_pixel_symmetric"),
    }
    model, feed = one_node("Resize", [x, None, *by], antialias=1, axes=[2, 3], **attributes)
    check("resize-by-gather", model, feed, target=dice.pick(*TARGETS))


@drawn(15)
def test_policies(dice):
    x, sizes = dice.floats([1, 2, *dice.numbers(4, 8, 2)]), Fixed(dice.numbers(3, 12, 2))
    attributes = {
        "mode": dice.pick("nearest", "linear", "cubic"),
        "keep_aspect_ratio_policy": dice.pick("not_larger", "not_smaller"),
        "nearest_mode": dice.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "coordinate_transformation_mode": dice.pick("half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"),
    }
    check("resize-by-gather", *one_node("Resize", [x, None, None, sizes], axes=[2, 3], **attributes))


@drawn(8)
def test_crop(dice):
    x, sizes = dice.floats([1, 2, *dice.numbers(2, 8, 2)]), Fixed([1, 2, *dice.numbers(1, 6, 2)])
    roi = np.float32([0, 0, *dice.floats(2, -0.2, 0.5), 1, 1, *dice.floats(2, 0.5, 1.2)])
    attributes = {"mode": dice.pick("nearest", "linear"), "coordinate_transformation_mode": "tf_crop_and_resize"}
    inputs = [x, dice.pick(Fixed, Static)(roi), None, sizes]
    check("resize-by-gather", *one_node("Resize", inputs, extrapolation_value=9.0, **attributes), reference=True)


def test_tensorflow_nearest():
    x = np.arange(30, dtype=np.float32).reshape(1, 1, 5, 6)
    attributes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    inputs = [x, Fixed([], "float32"), Fixed([], "float32"), Fixed([1, 1, 7, 4])]
    check("resize-by-gather", *one_node("Resize", inputs, opset=11, **attributes))


def test_an_outer_axis():
    x = np.arange(24, dtype=np.float32).reshape(2, 1, 3, 4)
    model, feed = one_node("Resize", [x, None, Fixed([2, 1, 1, 1], "float32")], mode="linear")
    check("resize-by-gather", model, feed, reference=True)
