import numpy as np
import onnx_ir as ir
import pytest
from harness import Case, fixed_in, htp_errors, parse, rewrite, rule_tests, runner
from models.htp import SIGNED, htp, unary, within
from models.integers import typed

from polyfix.verify.narrowing.twins import Twins
from polyfix.verify.values.kinds import Narrowing

HASH = """(int64[6] a, int64[6] b) => (int64[6] y) <int64 k = {{{k}}}, int64 n = {{{n}}}>
    {{ {body}  y = Mod(h, n) }}"""
BODIES = ["h = Mul(a, k)", "m = Mul(k, a)  h = Sub(m, b)", "h = Mul(a, b)"]
WIDE = {"value_ranges": {"x": (-(2**31), 2**31 - 1)}}
TOP = {"scopes": ["top"]}

CASES = [
    Case(
        "modular-product-in-parts",
        HASH.format(k=1000003, n=97, body=BODIES[0]),
        HASH.format(k=1000003, n=97, body="r = Mod(a, n)  h = Mul(r, k)"),
        target="trt8.6",
    ),
    typed("rectify-integers", "int32", "(T[B,4] x) => (T[B,4] y) { y = Relu(x) }", options=WIDE, builds=["top"]),
    Case(
        "cast-exponent",
        "(float[B,4] x, int32[4] n) => (float[B,4] y) { y = Pow(x, n) }",
        {"target": "trt10.8"},
        target="trt10.7",
        builds=["top"],
    ),
    Case(
        "square-and-multiply",
        "(int32[B,4] x) => (int32[B,4] y) <float n = {5}> { y = Pow(x, n) }",
        {"target": "trt10.12"},
        target="trt10.11",
        options={"value_ranges": {"x": (-70, 70)}},
        builds=["top"],
    ),
    Case(
        "square-and-multiply",
        "(int64[N] x, int64[N] n) => (int64[N] y) { y = Pow(x, n) }",
        {"target": "trt10.12"},
        "live",
        target="trt10.11",
        options={"data": [{"x": np.array([0, 0, 2, -3, -1, -1, 1, 2]), "n": np.array([0, 70, 52, 7, 99, -3, -2, -1])}]},
        **TOP,
    ),
    unary("mod-by-division", "int32", "64", "Mod(x, m)", "int32 m = {80}", **SIGNED),
    unary("mod-by-division", "int64", "64", "Mod(x, m)", "int64 m = {-7}", id="negative", **SIGNED),
    unary("mod-by-division", "int64", "64", "Mod<fmod=1>(x, m)", "int64 m = {7}", id="fmod", **SIGNED),
    unary("integer-sign-by-arithmetic", "int32", "8", "Neg(x)", **SIGNED),
    unary("integer-sign-by-arithmetic", "int64", "8", "Sign(x)", id="sign", **SIGNED),
    fixed_in(
        "trt10.0", "trt8.6", "integer-sign-by-arithmetic", "(int32[B] x) => (int32[B] y) { y = Sign(x) }", id="trt"
    ),
    unary("divide-by-negative", "int32", "4,8", "Div(x, four)", "int32 four={4}", options=within(-9, 9)),
    htp(
        "expand-factors",
        """(int32[5,2] x) => (int32[5,2,1,2] y) <int64[4] down={5,2,1,1}, int64[4] across={5,1,1,2}> {
            a = Reshape(x, down)  b = Reshape(x, across)  y = Mul(a, b) }""",
        options=within(-9, 9),
    ),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize("target", ["trt8.6", "qnn-htp"])
@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(("k", "n"), [(1000003, 97), (-2654435761, 46349), (2654435761, 1000000007), (31, 2**30)])
def test_the_hash_is_right_in_32_bits_for_any_operand_that_fits(target, body, k, n):
    model = parse(HASH.format(k=k, n=n, body=body))
    fixed = rewrite(model, target)
    assert "modular-product-in-parts" in fixed.rules and not fixed.blockers
    feed = {"a": np.int64([2**31 - 1, 49407, 0, -1, 1 - 2**31, n - 1]), "b": np.int64([2**31 - 1, 7, 5, -9, 3, n - 1])}
    twin = ir.to_proto(Twins(fixed.work.learn(), Narrowing.INT64, fixed.work.target).twin())
    np.testing.assert_array_equal(runner(twin)(feed), runner(model)(feed))
    if target == "qnn-htp" and n < 10**6:
        assert htp_errors(fixed.model, model, [feed]) == []


def test_a_hash_that_wraps_in_64_bits_is_left_alone():
    text = HASH.format(k=2**40 + 15, n=97, body=BODIES[0])
    assert "modular-product-in-parts" not in rewrite(parse(text), "trt8.6").rules
