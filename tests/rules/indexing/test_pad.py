import numpy as np
from dice import Fixed, check, drawn, one_node
from harness import Case, fixed_in, rule_tests
from models.htp import unary

WRAP = '(float[B,T] x) => (float[B,S] y) <int64[4] pads = {0,1,0,1}> { y = Pad<mode="wrap">(x, pads) }'
PADS = "int64[4] p = {1,-1,0,2}"

CASES = [
    Case("wrap-pad-by-gather", WRAP, {"target": "trt10.0"}, target="trt8.6", opset=19, builds=["top"]),
    unary("pad-axis-by-axis", "int32", "3,4", "Pad(x, p, c)", PADS + ", int32 c = {7}", "int32[4,5]"),
    unary(
        "pad-axis-by-axis",
        "float",
        "3,4",
        'Pad<mode="wrap">(x, p)',
        "int64[4] p = {1,1,0,2}",
        "float[4,7]",
        id="wrap",
        opset=19,
    ),
    fixed_in(
        "trt11.0", "trt10.3", "slice-before-pad", f"(float[3,4] x) => (float[4,5] y) <{PADS}> {{ y = Pad(x, p) }}"
    ),
    Case(
        "slice-before-pad",
        WRAP.replace("B,T", "B,4").replace("0,1,0,1", "0,-1,0,2"),
        WRAP.replace("B,T", "B,4"),
        id="wrap",
        opset=19,
    ),
]
test_rule = rule_tests(CASES)


@drawn(6)
def test_wrap(dice):
    x, pads = dice.floats(dice.numbers(1, 4, 2)), [1, *dice.numbers(0, 6, 3)]
    expected = np.pad(x, np.reshape(pads, (2, 2)).T, "wrap")
    check("wrap-pad-by-gather", *one_node("Pad", [x, Fixed(pads)], mode="wrap"), target="trt8.6", expected=[expected])


@drawn(12)
def test_negative_amounts(dice):
    x, mode = dice.floats(dice.numbers(5, 7, 2)), dice.pick("constant", "edge", "reflect", "wrap")
    pads = [-1, *dice.numbers(-1, 2, 3)]
    ends = np.reshape(pads, (2, 2)).T
    left = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in ends)]
    model, feed = one_node("Pad", [x, Fixed(pads)], mode=mode)
    expected = [np.pad(left, np.maximum(ends, 0), mode)]
    check("slice-before-pad", model, feed, target=dice.pick("trt8.5", "trt10.3"), expected=expected)
