import numpy as np
from dice import Fixed, Static, check, drawn, one_node
from harness import Case, fixed_in, rewrite, rule_tests
from models.htp import htp

CONV = "(float[B,2,4,4,4,4] x, float[3,2,2,2,2,2] w) => (float[B,3,3,3,3,3] y) { y = Conv(x, w) }"
VOLUME = "(float[B,2,4,4,4] x, float[3,2,2,2,2] w) => (float[B,3,3,3,3] y) { y = Conv(x, w) }"
TRANSPOSED = """(float[B,1,%s,4] x) => (float[B,1,%d,9] y) <float[1,1,3,3] w = {1,2,3,4,5,6,7,8,9}> {
    y = ConvTranspose<strides=[2,2], output_shape=[%d,9]>(x, w) }"""
TOP = {"scopes": ["top"]}
SIZES_CONV = """(float[B,2,T] x) => (float[B,3,T] y) <float two={2}, float[3,2,1] w={1,2,3,4,5,6}> {
    c = Conv(x, w) %s }"""
ON = {"enable": ["explicit-pads"]}
PADS_CONV = """(float[B,1,H,8] x) => (float[B,1,P,4] y) <float[1,1,2,3] w = {1,2,3,4,5,6}> {
    y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)
}"""

BIASED = """(float[B,1,3,3] x, float[1] b) => (float[B,1,?,?] y) <float[1,1,1,1] w = {2}>
    { y = ConvTranspose<strides=[2,2], output_padding=[1,1]>(x, w, b) }"""
DILATED = """(float[1,2,4,4] x, float[8] v) => (float[1,1,?,?] y) <{}>
    {{ {} y = ConvTranspose<strides=[2,1], dilations=[2,3], pads=[1,0,1,0]>(x, w) }}"""
CODES = "uint8[2,1,2,2] q = {1,2,3,4,5,6,7,8}, float[2] s = {0.5,0.25}, uint8[2] z = {3,9}"
SHARED = """(float[1,2,8] x) => (float[1,2,?] y) <float[2,2,3] w = {{1,2,3,4,5,6,7,8,9,1,2,3}}>
    {{ u = {}(x, w)  y = Conv(u, w) }}"""
PADDED = """(float[1,4,5,5] x, float[4,3,3,3] w) => (float[1,3,?,?] y) <float[3] b = {{1,2,3}}>
    {{ y = ConvTranspose<strides=[3,3], pads=[1,1,1,1], output_padding=[{0},{0}]>(x, w, b) }}"""

CASES = [
    Case("fold-conv-axis", CONV, VOLUME, **TOP),
    Case("crop-to-output-shape", TRANSPOSED % (4, 8, 8), TRANSPOSED % (4, 7, 7), id="odd", **TOP),
    Case(
        "crop-to-output-shape",
        TRANSPOSED % ("H", 8, 8),
        (TRANSPOSED % ("H", 8, 8)).replace(", output_shape=[8,9]", "").replace("8,9] y", "?,9] y"),
        id="dynamic",
        options={"profile": {"x": [[1, 1, 3, 4], [2, 1, 4, 4], [2, 1, 6, 4]]}},
        **TOP,
    ),
    Case("add-number-per-channel", SIZES_CONV % "y = Sub(c, two)", SIZES_CONV % "y = Sub(two, c)", scopes=["top"]),
    Case(
        "add-number-per-channel",
        SIZES_CONV % "size = Shape(c) zeros = ConstantOfShape(size) y = Add(zeros, c)",
        SIZES_CONV % "size = Shape(c) zeros = ConstantOfShape(size) y = Add(c, c)",
        id="zeros-like",
        scopes=["top"],
    ),
    Case("explicit-pads", PADS_CONV, {"options": {}}, target="trt8.6", opset=17, options=ON, builds=["top"]),
    Case("add-bias-afterwards", BIASED, BIASED.replace("output_padding=[1,1]", "output_padding=[0,0]"), builds=["top"]),
    fixed_in(
        "trt10.0",
        "trt8.6",
        "state-channel-count",
        "(float[B,C,3,3] x) => (float[B,1,3,3] y) <float[1,2,1,1] w = {1,2}> { y = Conv(x, w) }",
        options={"profile": {"x": [[1, 2, 3, 3], [2, 2, 3, 3], [3, 2, 3, 3]]}},
    ),
    htp("spread-kernel", DILATED.format("float[2,1,2,2] w = {1,2,3,4,5,6,7,8}", "")),
    htp("spread-kernel", DILATED.format(CODES, "w = DequantizeLinear<axis=0>(q, s, z)"), id="codes", builds=[]),
    htp("spread-kernel", DILATED.format("int64[4] s = {2,1,2,2}", "w = Reshape(v, s)"), id="computed"),
    htp("copy-shared-weights", SHARED.format("ConvTranspose"), near_miss=SHARED.format("Conv")),
    htp("lengthen-kernel", PADDED.format(2), near_miss=PADDED.format(1)),
]
test_rule = rule_tests(CASES)


@drawn(6)
def test_conv_of_four_axes(dice):
    group = dice.number(1, 2)
    x, w = dice.floats([2, 2 * group, *dice.numbers(3, 5, 4)]), dice.floats([2 * group, 2, *dice.numbers(1, 2, 4)])
    padding = dice.pick({"pads": dice.numbers(0, 1, 8), "dilations": dice.numbers(1, 2, 4)}, {"auto_pad": "SAME_LOWER"})
    inputs = [Static(x, dice.pick(1, 0)), Fixed(w), dice.pick(None, Fixed(dice.floats([2 * group])))]
    check("fold-conv-axis", *one_node("Conv", inputs, group=group, strides=dice.numbers(1, 2, 4), **padding))


@drawn(10)
def test_output_shape(dice):
    x, strides = dice.floats([1, 2, 4, 5]), [3, dice.number(2, 3)]
    auto_pad = dice.pick("NOTSET", "SAME_UPPER", "SAME_LOWER")
    wanted = [3 * strides[0] + 2, 4 * strides[1] + dice.number(0, 4)]
    inputs = [Static(x, dice.pick(1, 4)), Fixed(dice.floats([2, 3, 3, 3])), Fixed(dice.floats([3]))]
    model, feed = one_node("ConvTranspose", inputs, strides=strides, output_shape=wanted, auto_pad=auto_pad)
    check("crop-to-output-shape", model, feed)


@drawn(6)
def test_output_padding_beside_auto_pad(dice):
    inputs = [dice.floats([1, 2, 4, 5]), Fixed(dice.floats([2, 3, *dice.numbers(2, 4, 2)]))]
    attributes = {"auto_pad": dice.pick("VALID", "SAME_UPPER", "SAME_LOWER"), "output_padding": [1, dice.number(0, 1)]}
    check("state-transposed-pads", *one_node("ConvTranspose", inputs, strides=[3, 2], **attributes))


@drawn(25)
def test_explicit_pads(dice):
    rank, operator = dice.number(1, 3), dice.pick("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
    kernel, x = dice.numbers(2, 4, rank), dice.floats([2, 2, *dice.numbers(4, 7, rank)])
    inputs = [Static(x, dice.pick(1, x.ndim) if operator == "Conv" else 1)]
    inputs += [Fixed(dice.floats([2, 2, *kernel]))] * operator.startswith("Conv")
    attributes = {"auto_pad": dice.pick("SAME_UPPER", "SAME_LOWER", "VALID"), "strides": dice.numbers(1, 2, rank)}
    check("explicit-pads", *one_node(operator, inputs, kernel_shape=kernel, **attributes), **ON)


def test_a_pool_whose_padding_follows_a_dynamic_size_stays():
    x = np.zeros((1, 1, 5), np.float32)
    model, _ = one_node("MaxPool", [x], kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER")
    assert "explicit-pads" not in rewrite(model, **ON).rules
