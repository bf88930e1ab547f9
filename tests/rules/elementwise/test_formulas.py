import numpy as np
import pytest
from dice import check, one_node
from harness import Case, frozen, rewrite, rule_tests, runner
from models.htp import everywhere, htp, within
from models.htp import unary as htp_unary
from models.unary import unary

POSITIVE = {"value_ranges": {"": (0.01, 1)}}
MOD = "(float[N] x) => (float[N] y) <float by = {-0.25}> { y = Mod<fmod=%d>(x, by) }"
TOP = {"scopes": ["top"]}


def gelu(body):
    return f"""(float[2,8] x) => (float[2,8] y) <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}>
        {{ a = Div(x, root)  e = Erf(a)  p = Add(e, one)  {body} }}"""


QUANTIZED_ERF = """(float[64] x) => (float[64] y) <float s = {0.0078125}, uint8 z = {128}>
    { q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Erf(%s) }"""
NEAR_ZERO = {"data": [{"x": np.float32([-1e-9, -0.0, 0.5, -2])}]}

FAR_BELOW = {"data": [{"x": np.float32([1, -3, -80, -90, -170, -1000])}]}
CASES = [
    htp(
        "split-comparison",
        "(float[2,4] x) => (float[2,4] y) { r = Floor(x) n = Neg(r) c = LessOrEqual(r, n) y = Where(c, x, n) }",
        near_miss={"opset": 16},
        opset=13,
    ),
    Case(
        "decompose-mish",
        "(float[B,4] x) => (float[B,4] y) { y = Mish(x) }",
        near_miss={"target": "trt10.0"},
        target="trt8.6",
        options={"value_ranges": {"x": (-30, 30)}},
    ),
    Case("decompose-expm1", unary("Expm1"), frozen(x=[[1, 2, 3]]), opset=29, builds=["top"]),
    Case(
        "decompose-log1p",
        unary("Log1p"),
        {"options": POSITIVE | {"freeze": {"x": [[0.5, 0.25, 1]]}}},
        opset=29,
        options=POSITIVE,
        builds=["top"],
    ),
    Case("floored-mod-by-fmod", MOD % 0, MOD % 1, opset=28, builds=["top"]),
    Case(
        "mean-as-sum",
        "(float16[B,4] a, float16[4] b) => (float16[B,4] y) { y = Mean(a, b) }",
        "(float[B,4] a, float[4] b) => (float[B,4] y) { y = Mean(a, b) }",
        **TOP,
    ),
    htp("quantized-erf-by-tanh", QUANTIZED_ERF % "d", near_miss=QUANTIZED_ERF % "x"),
    htp_unary(
        "compare-with-overflow",
        "float",
        "4",
        "Equal(x, k)",
        "float k = {-inf}",
        "bool[4]",
        options={"data": [{"x": np.float32([np.inf, -np.inf, -50000, 0])}]},
    ),
    everywhere(
        "erf-by-tanh",
        gelu("m = Mul(one, p)  y = Mul(m, half)"),
        near_miss=gelu("m = Mul(x, p)  y = Mul(m, half)"),
        options=within(-6, 6),
    ),
    htp_unary(
        "is-inf-by-comparison",
        "float",
        "4",
        "IsInf<detect_positive=0>(x)",
        result="bool[4]",
        options={"data": [{"x": np.float32([np.inf, -np.inf, -60000, 0])}]},
    ),
    htp_unary("drop-single-operand", "float", "3", "Sum(x)"),
    htp("clip-by-min-max", "(float[3,8] x, float a, float b) => (float[3,8] y) { y = Clip(x, a, b) }"),
    htp_unary("fmod-by-floor", "float", "4,4", "Mod<fmod=1>(x, by)", "float by={-3}", options=within(-20, 20)),
    htp_unary("clamp-exponent", "float", "6", "Exp(x)", options=FAR_BELOW),
    htp_unary("clamp-exponent", "float", "6", "Softplus(x)", options=FAR_BELOW, id="softplus"),
    htp_unary("power-without-sign", "float", "4", "Pow(x, n)", "float n = {2}", options=NEAR_ZERO),
    htp_unary("power-without-sign", "float", "4", "Pow(x, n)", "float n = {4}", options=NEAR_ZERO, id="even"),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(("operator", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_small_arguments_keep_their_digits(operator, function):
    x = np.geomspace(1e-30, 0.999, 2000) * [[1], [-1]]
    model, feed = one_node(operator, [x.astype(np.float32)], opset=29)
    (y,) = runner(rewrite(model).model)(feed)
    np.testing.assert_allclose(y, function(feed["x0"].astype(np.float64)), rtol=1e-6)


def test_floored_mod_has_the_sign_of_the_divisor():
    a, b = np.float32([[-5.5], [5.5], [0], [4]]), np.float32([2, -2, np.inf, -np.inf, 0.75])
    check("floored-mod-by-fmod", *one_node("Mod", [a, b], opset=28), expected=[np.mod(a, b)], exact=True)
