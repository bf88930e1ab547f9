import numpy as np
import pytest
from dice import Fixed, check, drawn, one_node
from harness import Case, assert_same_outputs, fixed_in, frozen, htp_errors, parse, rewrite, rule_tests, runner
from models.htp import unary, within
from models.integers import typed

PRODUCT = "(float[B,T] x) => (float[B,T] y) <int64 axis = {1}> { y = CumProd(x, axis) }"
RTX = {"target": "trt-rtx"}
TOP = {"scopes": ["top"]}

SCORES = "(float[B,4] x) => (float[B,4] y) { s = @(x) y = LogSoftmax(s) }"
LONG_SUM = "(float16[B,3] x) => (float16[1,1] y) { y = ReduceLogSumExp(x) }"
TWINS = """(float[B,3,4] x) => (float[B,3,4] y) <int64 a = {0}, int64 b = {-1}>
    { p = CumSum(x, a) q = CumSum(x, b) y = Sub(p, q) }"""
CASES = [
    Case("cumprod-by-doubling", PRODUCT, frozen(x=[[1, 2, 3]]), opset=26, builds=["top"]),
    typed("reduce-bool-as-integer", "bool", "(T[B,4] x) => (T[1,1] y) { y = ReduceMin(x) }", opset=20, builds=["top"]),
    Case(
        "drop-noop-reduction",
        "(float x) => (float y) { y = ReduceL1(x) }",
        "(float[1] x) => (float[1] y) { y = ReduceL1(x) }",
        id="scalar",
        **TOP,
    ),
    Case(
        "drop-noop-reduction",
        "(float[B,4] x) => (float[B,4] y) { y = ReduceSum<noop_with_empty_axes=1>(x) }",
        RTX,
        target="trt8.6",
        opset=17,
        **TOP,
    ),
    Case(
        "shift-log-sum-exp",
        "(float[B,4] x) => (float[B] y) { y = ReduceLogSumExp<axes=[1], keepdims=0>(x) }",
        RTX,
        target="trt10.3",
        opset=17,
    ),
    unary("plain-cumsum", "float", "3,4", "CumSum<exclusive=1,reverse=1>(x, a)", "int64 a = {-1}"),
    Case("log-softmax-by-shift", SCORES.replace("@", "Relu"), SCORES.replace("@", "Tanh")),
    Case("shift-log-sum-exp", LONG_SUM, LONG_SUM.replace("B,3", "2,3"), id="half", builds=["top"]),
    fixed_in("trt10.7", "trt10.11", "cumsum-of-transposed", TWINS),
    fixed_in(
        "trt10.7", "trt10.11", "plain-cumsum", TWINS.replace("CumSum(x, b)", "CumSum<reverse=1>(x, a)"), id="twin"
    ),
    unary("reduce-integers-through-sum", "int32", "3,4", "ReduceMean(x)", result="int32[1,1]", options=within(-99, 99)),
]
test_rule = rule_tests(CASES)


@drawn(10)
def test_cumprod(dice):
    x = dice.integers(dice.numbers(1, 9, dice.number(1, 3)), -2, 2).astype(dice.pick("float32", "int32"))
    axis, attributes = dice.number(-x.ndim, x.ndim - 1), {"exclusive": dice.number(0, 1), "reverse": dice.number(0, 1)}
    check("cumprod-by-doubling", *one_node("CumProd", [x, Fixed(axis)], opset=26, **attributes), reference=True)


@drawn(15)
def test_log_sum_exp_survives_large_and_infinite_inputs(dice):
    axes = {dice.number(0, 2) for _ in range(dice.number(0, 3))}
    keepdims = dice.number(0, 1)
    setting = f"axes={sorted(axes)}, " if axes else ""
    dims = ",".join("?" * (3 if keepdims else 3 - len(axes or "all")))
    result = f"float[{dims}]" if dims else "float"
    model = parse(f"(float[B,2,3] x) => ({result} y) {{ y = ReduceLogSumExp<{setting}keepdims={keepdims}>(x) }}", 17)
    x = np.random.default_rng(0).normal(0, 500, (2, 2, 3)).astype(np.float32)
    x[0] = -np.inf
    fixed = rewrite(model, "trt10.3")
    assert "ReduceLogSumExp" not in fixed.operators
    expected = np.logaddexp.reduce(x, tuple(axes) or (0, 1, 2), keepdims=bool(keepdims))  # ONNX Runtime errs on -inf
    np.testing.assert_allclose(runner(fixed.model)({"x": x})[0], expected, rtol=1e-6)


def test_norm_keeps_its_axes_where_the_opset_stays():
    model = parse("(float[B,4] x) => (float[B,1] y) <int64[1] axes={1}> { y = ReduceL2(x, axes) }")
    fixed = rewrite(model, "trt8.6", disable=("lower-opset",))
    assert "reduce-through-sum" in fixed.rules
    assert_same_outputs(model, fixed.model, [{"x": np.arange(8, dtype=np.float32).reshape(2, 4)}])


@drawn(1)
@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (11, -1), (13, 0), (13, -1)])
def test_log_softmax_of_scores_far_apart(dice, opset, axis):
    model, feed = one_node("LogSoftmax", [dice.floats([2, 3, 4], -300, 300)], opset=opset, axis=axis)
    assert np.isfinite(check("log-softmax-by-shift", model, feed)[0]).all()


@pytest.mark.parametrize("target", ["trt-rtx", "trt8.6", "qnn-htp"])
def test_the_length_of_integers_is_rounded_down_on_both_sides_of_a_square(target):
    rows = np.int32([[0, 0], [1, 0], [1, 1], [3, -4], [2, 2], [46340, 0], [46339, 304], [46339, 305]])
    model = parse("(int32[8,2] x) => (int32[8] y) <int64[1] axes={1}> { y = ReduceL2<keepdims=0>(x, axes) }")
    result = rewrite(model, target)
    assert "reduce-integers-through-sum" in result.rules and result.blockers == []
    assert runner(result.model)({"x": rows})[0].tolist() == [0, 1, 1, 5, 2, 46340, 46339, 46340]


@pytest.mark.parametrize("call", ["LogSoftmax(x)", "ReduceLogSumExp(x)"])
def test_scores_that_lie_far_apart_on_the_htp(call):
    model = parse(f"(float[1,4] x) => (float[1,?] y) {{ y = {call} }}")
    feeds = [{"x": x} for x in (np.float32([[2, -90, -100, -170]]), np.float32([[2, -100, -300, -1000]]))]
    assert htp_errors(model, model, feeds)
    assert htp_errors(rewrite(model, "qnn-htp").model, model, feeds) == []


@pytest.mark.parametrize("call", ["ReduceL1(x)", "ReduceL1<axes=[1], keepdims=0>(x)", "ReduceSumSquare<axes=[0]>(x)"])
def test_norms_that_the_htp_lacks_in_an_opset_without_their_definition(call):
    check("reduce-through-sum", parse(f"(float[2,4] x) => (float[] y) {{ y = {call} }}", 13), target="qnn-htp")
