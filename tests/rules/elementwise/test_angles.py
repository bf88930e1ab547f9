import numpy as np
import pytest
from harness import htp_errors, parse, rewrite, rule_tests, runner
from models.htp import htp, within

ROTARY = """(int64[1,4] x) => (float[1,4,8] y)
    <float[1,4,1] inverse = {1, 0.3162, 0.1, 0.0316}, int64[1] one = {1}>
    { u = Unsqueeze(x, one)  p = Cast<to=1>(u)  angle = MatMul(inverse, p)  t = Transpose<perm=[0,2,1]>(angle)
      both = Concat<axis=-1>(t, t)  c = Cos(both)  s = Sin(both)  y = Add(c, s) }"""
TIMESTEP = """({}[4] x) => (float[4,3] y) <float[3] period = {{1, 7, 50}}, int64[1] one = {{1}}>
    {{ p = Cast<to=1>(x)  u = Unsqueeze(p, one)  angle = Div(u, period)  y = Sin(angle) }}"""

CASES = [
    htp("wave-from-tables", ROTARY, options=within(500, 4095)),
    htp(
        "wave-from-tables",
        TIMESTEP.format("int32"),
        near_miss=TIMESTEP.format("float"),
        options=within(-3000, 3000),
        id="timestep",
    ),
]
test_rule = rule_tests(CASES)


def test_the_cos_and_the_sin_share_their_tables():
    fixed = rewrite(parse(ROTARY), "qnn-htp")
    assert (fixed.operators.count("Gather"), fixed.operators.count("Div")) == (6, 2)
    assert {fix.rule for fix in fixed.fixes if fix.was_misread} == {"wave-from-tables"}


@pytest.mark.parametrize("positions", [[0, 1, 255, 256], [-1, -257, 65535, 65536], [131071, 100000, 4095, 70001]])
def test_positions_at_the_ends_of_the_tables(positions):
    model, feed = parse(ROTARY), {"x": np.int64([positions])}
    fixed = rewrite(model, "qnn-htp").model
    np.testing.assert_allclose(runner(fixed)(feed)[0], runner(model)(feed)[0], atol=5e-3)
    assert htp_errors(fixed, model, [feed]) == []
