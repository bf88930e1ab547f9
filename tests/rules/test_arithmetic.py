from functools import partial

import numpy as np
import pytest
from dice import Fixed, Static, check, drawn, one_node
from harness import Case, frozen, rewrite, rule_tests, runner

Case = partial(Case, builds=["top"])

UNARY = "(float[B,%s] x) => (float[B,%s] y) { y = %s(x) }"
POSITIVE = {"value_ranges": {"": (0.01, 1)}}
MOD = "(float[N] x) => (float[N] y) <float by = {-0.25}> { y = Mod<fmod=%d>(x, by) }"
PRODUCT = "(float[B,T] x) => (float[B,T] y) <int64 axis = {1}> { y = CumProd(x, axis) }"
DEPTH = """(int64[B] at, float[%s] x) => (float[B,D] y) <float[2] values = {-1, 2}> {
    depth = Size(x)
    y = OneHot(at, depth, values)
}"""
REPEATS = """(float[P] x) => (float[Q] y) <int64[1] one = {1}, int64[1] zero = {0}, int64 depth = {1}> {
    count = Shape(x)
    values = Concat<axis=0>(one, count)
    hot = OneHot(zero, depth, values)
    repeats = Reshape(hot, one)
    y = Tile(x, repeats)
}"""


def unary(operator, width=3):
    return UNARY % (width, width, operator)


CASES = [
    Case("decompose-expm1", unary("Expm1"), frozen(x=[[1, 2, 3]]), opset=29),
    Case(
        "decompose-log1p",
        unary("Log1p"),
        {"options": POSITIVE | {"freeze": {"x": [[0.5, 0.25, 1]]}}},
        opset=29,
        options=POSITIVE,
    ),
    Case("floored-mod-by-fmod", MOD % 0, MOD % 1, opset=28),
    Case("cumprod-by-doubling", PRODUCT, frozen(x=[[1, 2, 3]]), opset=26),
    Case(
        "decompose-lp-normalization",
        unary("LpNormalization<p=3>"),
        unary("LpNormalization"),
        reference=True,
        scopes=["top", "if", "function"],
    ),
    Case("eye-like-by-comparison", unary("EyeLike<k=1>"), unary("EyeLike<k=1>").replace("B,", "2,")),
    Case("one-hot-by-comparison", DEPTH % "D", DEPTH % 4, id="depth"),
    Case(
        "one-hot-by-comparison", REPEATS, {"target": "trt10.0"}, id="sizes", target="trt8.6", opset=17, scopes=["top"]
    ),
    Case("hardmax-by-comparison", unary("Hardmax", "T"), unary("Hardmax")),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(("operator", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_small_arguments_keep_their_digits(operator, function):
    x = np.geomspace(1e-30, 0.999, 2000) * [[1], [-1]]
    model, feed = one_node(operator, [x.astype(np.float32)], opset=29)
    (y,) = runner(rewrite(model).model)(feed)
    np.testing.assert_allclose(y, function(feed["x0"].astype(np.float64)), rtol=1e-6)


@drawn(10)
def test_cumprod(dice):
    x = dice.integers(dice.numbers(1, 9, dice.number(1, 3)), -2, 2).astype(dice.pick("float32", "int32"))
    axis, attributes = dice.number(-x.ndim, x.ndim - 1), {"exclusive": dice.number(0, 1), "reverse": dice.number(0, 1)}
    check("cumprod-by-doubling", *one_node("CumProd", [x, Fixed(axis)], opset=26, **attributes), reference=True)


@drawn(8)
def test_one_hot_with_a_fed_depth(dice):
    indices, depth = dice.integers(dice.numbers(1, 3, dice.number(1, 2)), -6, 6), np.array(dice.number(1, 5))
    model, feed = one_node("OneHot", [indices, Static(depth), Fixed([2, 5], "float32")], axis=dice.pick(0, 1, -1))
    check("one-hot-by-comparison", model, feed)


@drawn(8)
def test_hardmax(dice):
    x = dice.integers(dice.numbers(1, 4, 3), 0, 2).astype("float32")
    model, feed = one_node("Hardmax", [x], opset=dice.pick(11, 13), axis=dice.number(-3, 2))
    check("hardmax-by-comparison", model, feed, target=dice.pick("trt-rtx", "trt8.6"))


def test_floored_mod_has_the_sign_of_the_divisor():
    a, b = np.float32([[-5.5], [5.5], [0], [4]]), np.float32([2, -2, np.inf, -np.inf, 0.75])
    check("floored-mod-by-fmod", *one_node("Mod", [a, b], opset=28), expected=[np.mod(a, b)], exact=True)
