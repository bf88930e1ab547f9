import numpy as np
import onnx
import pytest
from harness import parse, rewrite, rule_tests, runner
from models.booleans import INF, LOWEST, NO_BOOL, WHERE, case, on_htp, same_without_booleans
from models.htp import htp

from polyfix.authoring import Grade

GUARD = """(float[2,4] mask, float[2,4] x) => (float[2,4] y) <float zero = {{0}}, float low = {{{}}}> {{
    hidden = Equal(mask, zero)  bias = Where(hidden, low, zero)  z = Add(x, bias)  s = Softmax(z)
    bad = IsNaN(s)  y = Where(bad, zero, s) }}"""
MASKED_ROW = {"data": [{"mask": np.float32([[1, 1, 0, 0], [0] * 4]), "x": np.float32([[1, 2, 3, 4], [-1, 0, 99, 1]])}]}
ATTENTION = """(float[{0},4] mask, float[{0},4] x) => (float[{0},4] y) <float zero = {{0}}, float low = {{{1}}}> {{
    hidden = Equal(mask, zero)  bias = Where(hidden, low, zero)  z = Add(x, bias)  s = Softmax(z)
    bad = IsNaN(s)  y = Where(bad, zero, s) }}"""

CASES = [
    htp("guard-masked-rows", GUARD.format("-inf"), near_miss=GUARD.format("-10000.0"), options=MASKED_ROW),
    on_htp("where-to-arithmetic", WHERE.format(8)),
    case("remove-nan-guard", ATTENTION.format("B", "-3.4028234e38")),
    on_htp("remove-nan-guard", ATTENTION.format(2, "-3.4028234e38")),
    case("guard-masked-rows", ATTENTION.format("B", "-inf"), builds=("top",)),
    on_htp(
        "guard-masked-rows",
        ATTENTION.format(2, "-inf"),
        near_miss=ATTENTION.format(2, "-10000.0"),
        options=NO_BOOL | {"data": [{"mask": np.float32([[1, 1, 0, 0], [0] * 4]), "x": np.eye(2, 4, dtype="f") * 9}]},
    ),
    case(
        "where-by-gather",
        "(float[B] x) => (float[B] y) <float zero = {0}> { c = Greater(x, zero)  r = Sqrt(x)  y = Where(c, r, x) }",
    ),
    case(
        "blend-finite-where",
        ATTENTION.format("B", "-inf"),
        near_miss={"options": NO_BOOL},
        options=NO_BOOL | {"enable": ["blend-finite-where"]},
    ),
]
test_rule = rule_tests(CASES)


def test_a_negative_condition_is_true():
    same_without_booleans(WHERE.format(6), c=[-2, -1e-30, 0, -0.0, 0.25, -INF], a=np.ones(6, "f"), b=np.zeros(6, "f"))


def test_an_infinite_branch_makes_no_nan():
    same_without_booleans(WHERE.format(4), c=[1, 1, 0, 0], a=[INF, 1, -INF, 2], b=[3, -INF, INF, 4])


@pytest.mark.parametrize("low", ["-3.4028234e38", "-inf", "-10000.0"])
def test_a_fully_masked_row_stays_as_it_was(low):
    same_without_booleans(ATTENTION.format(2, low), mask=[[1, 0, 1, 0], [0] * 4], x=[[1, 2, 3, 4]] * 2)


def test_a_mask_constant_may_become_infinite_in_fp16():
    text = """(float[4] c, float[4] x) => (float[4] y) <float low = {-3.4028234e38}>
        { t = Cast<to=9>(c)  y = Where(t, low, x) }"""
    model = rewrite(parse(text), no_bool=True).model
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.where(array == LOWEST, -INF, array), tensor.name))
    (y,) = runner(model)({"c": np.float32([1, 0, 1, 0]), "x": np.float32([1, 2, 3, 4])})
    assert y.tolist() == [-INF, 2, -INF, 4]


def test_only_what_is_proven_is_graded_exact():
    text = "({0}[4] a, {0}[4] b) => ({0}[4] y) {{ c = Less(a, b)  y = Where(c, a, b) }}"
    assert {fix.grade for fix in rewrite(parse(text.format("int32")), no_bool=True).fixes} == {Grade.EXACT}
    assumed = [fix for fix in rewrite(parse(text.format("float")), no_bool=True).fixes if fix.grade == Grade.ASSUMPTION]
    assert ["NaN" in fix.detail for fix in assumed] == [True, True]


def test_bounds_that_swell_over_many_layers_are_no_overflow():
    layers = "".join(f"t{i + 1} = Mul(t{i}, t{i})\n" for i in range(8))
    text = f"""(float[4] x) => (float[4] y) <float zero = {{0}}, float ten = {{10}}> {{
        h = Tanh(x)  t0 = Mul(h, ten)  {layers}  s = Softmax(t8)  c = IsNaN(s)  y = Where(c, zero, s) }}"""
    (fix,) = [fix for fix in rewrite(parse(text), no_bool=True).fixes if fix.rule == "remove-nan-guard"]
    assert fix.grade == Grade.ASSUMPTION
