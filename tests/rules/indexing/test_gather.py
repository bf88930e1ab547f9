import numpy as np
from dice import Fixed, Static, check, drawn, one_node
from harness import Case, fixed_in, rule_tests
from models.htp import SIGNED, htp
from models.htp import unary as htp_unary
from models.unary import unary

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

LABELS = "(int64[8] x) => (int64[2] y) <int64[2] at = {5, 1}> { twice = Add(x, x) y = Gather(%s, at) }"

CASES = [
    Case("add-zero-after-gather", LABELS % "twice", LABELS % "x", target="qnn-htp", scopes=["top"]),
    Case("eye-like-by-comparison", unary("EyeLike<k=1>"), unary("EyeLike<k=1>").replace("B,", "2,"), builds=["top"]),
    Case("one-hot-by-comparison", DEPTH % "D", DEPTH % 4, id="depth", builds=["top"]),
    Case(
        "one-hot-by-comparison",
        REPEATS,
        {"target": "trt10.0"},
        id="sizes",
        target="trt8.6",
        opset=17,
        scopes=["top"],
        builds=["top"],
    ),
    Case(
        "state-trilu-upper",
        "(float[B,4,4] x) => (float[B,4,4] y) { y = Trilu(x) }",
        "(float[B,4,4] x) => (float[B,4,4] y) { y = Trilu<upper=0>(x) }",
    ),
    htp_unary(
        "gather-nd-by-gather", "bool", "1,3", "GatherND(x, i)", "int64[1,1,1,3,2] i = {0,0,0,1,0,2}", "bool[1,1,1,3]"
    ),
    htp(
        "gather-nd-by-gather",
        "(float[2,4,3] x, int64[2,5,1] i) => (float[2,5,3] y) { y = GatherND<batch_dims=1>(x, i) }",
        id="batch",
        options={"value_ranges": {"i": (-4, 3)}},
    ),
    htp(
        "count-indices-from-start",
        "(float[2,4] x, int64[2,6] i) => (float[2,6] y) { y = GatherElements<axis=1>(x, i) }",
        options={"value_ranges": {"i": (-4, 3)}},
    ),
    htp_unary("transpose-by-gather", "int64", "3,3", "Transpose(x)", **SIGNED),
    htp_unary("trilu-by-where", "float", "2,3,4", "Trilu<upper=0>(x, k)", "int64 k = {1}"),
    htp("trilu-by-where", "(bool[4,3] x, int64 k) => (bool[4,3] y) { y = Trilu(x, k) }", id="bool"),
    fixed_in(
        "trt10.3",
        "trt8.6",
        "trilu-by-where",
        """(float[B,3] x) => (float[B,3] y) <float low = {-inf}>
        { s = Shape(x) m = Expand(low, s) t = Trilu<upper=1>(m) y = Max(x, t) }""",
        id="infinity",
    ),
    fixed_in(
        "trt8.6",
        "trt8.5",
        "trilu-by-where",
        "(float[B,2,3,3] x) => (float[B,2,3,3] y) { y = Trilu<upper=0>(x) }",
        id="rank",
    ),
    fixed_in(
        "trt10.3", "trt8.6", "trilu-by-where", "(bool[B,3] x) => (bool[B,3] y) { y = Trilu<upper=0>(x) }", id="bool"
    ),
    fixed_in(
        "trt8.6",
        "trt8.5",
        "reverse-by-gather",
        "(float[4,B,2] x, int64[B] n) => (float[4,B,2] y) { y = ReverseSequence(x, n) }",
        options={"value_ranges": {"n": (1, 4)}},
    ),
    htp_unary(
        "slice-by-gather",
        "int32",
        "4,4,4",
        "Slice(x, starts, ends, axes, steps)",
        "int64[2] starts={-4,0}, int64[2] ends={99,4}, int64[2] axes={0,-1}, int64[2] steps={2,1}",
        result="int32[2,4,4]",
    ),
]
test_rule = rule_tests(CASES)


@drawn(8)
def test_one_hot_with_a_fed_depth(dice):
    indices, depth = dice.integers(dice.numbers(1, 3, dice.number(1, 2)), -6, 6), np.array(dice.number(1, 5))
    model, feed = one_node("OneHot", [indices, Static(depth), Fixed([2, 5], "float32")], axis=dice.pick(0, 1, -1))
    check("one-hot-by-comparison", model, feed)


@drawn(4)
def test_reverse_sequence(dice):
    x, time = dice.floats(dice.numbers(2, 4, dice.number(2, 4))), dice.seed % 2
    lengths = dice.integers([x.shape[1 - time]], 1, x.shape[time])
    model, feed = one_node("ReverseSequence", [x, lengths], time_axis=time, batch_axis=1 - time)
    check("reverse-by-gather", model, feed, target="trt8.5", exact=True)
