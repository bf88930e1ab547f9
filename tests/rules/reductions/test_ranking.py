import numpy as np
import pytest
from dice import Fixed, Static, check, declined, drawn, one_node
from harness import Case, assert_same_outputs, fixed_in, parse, rewrite, rtx_errors, rule_tests, sample_feeds
from models.htp import htp
from models.htp import unary as htp_unary
from models.integers import typed
from models.unary import unary

TOP = "(float[B,{0}] x) => (float[B,{1}] v, int64[B,{1}] i) <int64[1] k = {{{1}}}> {{ v, i = TopK(x, k) }}"
UNIQUE = "(int64[N] x) => (int64[K] y, int64[K] a, int64[N] b, int64[K] c) { y, a, b, c = Unique(x) }"

ARG_MIN = "(float[3,9] x) => (int64[3,1] y) { y = ArgMin<axis=1>(x) }"

CASES = [
    Case("hardmax-by-comparison", unary("Hardmax", "T"), unary("Hardmax"), builds=["top"]),
    typed(
        "locate-integer-extreme",
        "int32",
        "(T[B,6] x) => (int64[B,1] y) { y = ArgMin<axis=1, select_last_index=1>(x) }",
        target="trt8.6",
        options={"value_ranges": {"x": (2**30, 2**30 + 3)}},
        builds=["top"],
    ),
    typed(
        "rank-integers-by-digits",
        "int32",
        "(T[B,9] x) => (T[B,3] y, int64[B,3] i) <int64[1] k = {3}> { y, i = TopK(x, k) }",
        target="trt8.6",
        options={"value_ranges": {"x": (2**30, 2**30 + 600)}},
        builds=["top"],
    ),
    Case(
        "arg-max-of-row",
        "(float[N] x) => (int64 y) { y = ArgMax<keepdims=0, select_last_index=1>(x) }",
        "(float[N,2] x) => (int64[2] y) { y = ArgMax<keepdims=0, select_last_index=1>(x) }",
        builds=["top"],
    ),
    Case(
        "softmax-of-row",
        "(float[N] x) => (float[N] y) { y = Softmax<axis=0>(x) }",
        {"opset": 12},
        scopes=["top", "loop"],
        builds=["top"],
    ),
    Case("top-k-in-rounds", TOP.format(4000, 3841), TOP.format(4000, 3840), builds=["top"]),
    Case(
        "unique-by-comparison",
        UNIQUE,
        {"options": {}},
        options={"profile": {"x": [[1], [50], [200]]}},
        scopes=["top", "if", "function"],
        builds=["top"],
    ),
    htp_unary("last-index-by-reversal", "int32", "3,9", "ArgMax<axis=1,select_last_index=1>(x)", result="int64[3,1]"),
    fixed_in(
        "trt8.6",
        "trt8.5",
        "top-k-at-most",
        """(float[B] x) => (float[?] y, int64[?] i) <int64[1] most = {2}>
        { n = Shape(x) k = Min(n, most) y, i = TopK(x, k) }""",
    ),
    htp_unary(
        "locate-integer-extreme", "int64", "3,9", "ArgMin<axis=1>(x)", result="int64[3,1]", id="htp", near_miss=ARG_MIN
    ),
    htp(
        "top-k-by-counting",
        "(int32[2,9,3] x) => (int32[2,4,3] y, int64[2,4,3] at) <int64[1] k={4}> { y, at = TopK<axis=1>(x, k) }",
    ),
    htp(
        "top-k-along-last-axis",
        "(int64[5,3] x) => (int64[2,3] y) <int64[1] k={2}> { y, at = TopK<axis=0>(x, k) }",
    ),
]
test_rule = rule_tests(CASES)


@drawn(8)
def test_hardmax(dice):
    x = dice.integers(dice.numbers(1, 4, 3), 0, 2).astype("float32")
    model, feed = one_node("Hardmax", [x], opset=dice.pick(11, 13), axis=dice.number(-3, 2))
    check("hardmax-by-comparison", model, feed, target=dice.pick("trt-rtx", "trt8.6"))


@drawn(15)
def test_integers_are_ranked_exactly(dice):
    k = dice.number(1, 7)
    largest = dice.number(0, 1)
    axis = dice.pick(0, -1)
    spread = dice.pick(3, 600, 2**31)
    node = f"y, i = TopK<axis={axis}, largest={largest}>(x, k)"
    model = parse(f"(int32[A,B] x) => (int32[?,?] y, int64[?,?] i) <int64[1] k = {{{k}}}> {{ {node} }}", 17)
    rng = np.random.default_rng(k)
    data = [{"x": (rng.integers(0, spread, (7, 9)) * sign + 2**30).astype(np.int32)} for sign in (1, -1)]
    check(None, model, target="trt8.6", data=data)


SORT = "(float[N] x) => (float[N] v, int64[N] i) { k = Shape(x) v, i = TopK(x, k) }"


@drawn(6)
def test_top_k_keeps_the_order_of_ties_and_infinities(dice):
    length, axis, largest = dice.number(3841, 12000), dice.pick(0, -1), dice.number(0, 1)
    k, x = dice.number(3841, length), dice.integers((length, 2) if axis == 0 else (2, length), -3, 3).astype("float32")
    x[np.abs(x) == 3] *= np.inf
    model, feed = one_node("TopK", [x, Fixed([k])], outputs=2, axis=axis, largest=largest)
    check("top-k-in-rounds", model, feed, target=dice.pick("trt-rtx", "trt8.6"), exact=True)


@drawn(15)
def test_unique(dice):
    shape = dice.numbers(1, 5, dice.number(1, 3))
    x, axis = dice.integers(shape, -1, 1).astype(dice.pick("int64", "float32", "int8")), dice.pick(None, 0, -1)
    model, feed = one_node("Unique", [x], opset=dice.pick(11, 22), outputs=4, axis=axis, sorted=dice.number(0, 1))
    check("unique-by-comparison", model, feed, target=dice.pick("trt-rtx", "trt10.3"), exact=True)


def test_unique_of_nothing():
    nothing = np.zeros(0, np.int64)
    model, feed = one_node("Unique", [nothing], outputs=4)
    check("unique-by-comparison", model, feed, expected=[nothing] * 4, profile={"x0": [[0], [2], [4]]})


def test_tensorrt_8_takes_the_number_of_results_from_non_zero():
    model, feed = one_node("Unique", [Static(np.float32([2, 1, 2, 3]))], opset=17, outputs=4)
    result = rewrite(model, "trt8.6")
    assert "NonZero" in result.operators
    assert_same_outputs(model, result.model, [feed])


def test_dynamic_k_that_the_profile_lets_pass_the_limit():
    result = rewrite(parse(SORT), profile={"x": [[1], [3840], [4000]]})
    sampler, feeds = sample_feeds(result.work)
    assert "top-k-in-rounds" in result.rules
    assert_same_outputs(parse(SORT), result.model, feeds)
    assert rtx_errors(result.model, result.work, sampler, feeds) == []
    assert not rewrite(result.model).fixes


def test_dynamic_k_past_the_budget_is_a_blocker():
    (blocker,) = rewrite(parse(SORT), profile={"x": [[1], [9], [50000]]}).blockers
    assert blocker.detail == "K can reach 50,000."
    assert "PolyfixTopK" in " ".join(blocker.declined)


@pytest.mark.parametrize(
    ("k", "profile"),
    [("Identity(n)", {"x": [[1], [9], [3840]]}), ("Div(n, c)", {}), ("Min(n, c)", {"x": [[1], [9], [99]]})],
)
def test_dynamic_k_that_is_not_known_to_pass_the_limit(k, profile):
    text = SORT.replace("{ k = Shape(x)", f"<int64[1] c = {{40000}}> {{ n = Shape(x) k = {k}")
    result = rewrite(parse(text.replace("40000", "4") if "Div" in k else text), profile=profile)
    assert not result.blockers
    assert result.operators.count("TopK") == 1


def test_k_as_an_input_with_bounds():
    x = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    model, feed = one_node("TopK", [Static(x), Static(np.array([4500]))], outputs=2)
    check("top-k-in-rounds", model, feed, profile={"x1": [[1], [4000], [5000]]}, exact=True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TOP.format(100000, 50000), "50,000 sorted elements are past its budget of 30,720"),
        (UNIQUE.replace("N]", "1000000]"), "comparisons are past its budget of 67,108,864"),
    ],
)
def test_budgets(text, reason):
    assert reason in declined(parse(text))


def test_hardmax_of_a_vector():
    check("arg-max-of-row", *one_node("Hardmax", [Static(np.float32([1, 3, 3, 2]))]))
