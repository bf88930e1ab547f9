import numpy as np
import pytest
from harness import assert_same_outputs, htp_errors, parse, rewrite, rule_tests
from models.htp import htp, within

WEIGHTS = "float[2,2,1,1] w = {1,0,0,1}, float root = {1.41421356}, float one = {1}, float half = {0.5}"
ERF = "d = Div(c, root)  e = Erf(d)  p = Add(e, one)"


def behind(layer, nodes):
    return f"(float[1,2,8,8] x) => (float[1,2,8,8] y) <{WEIGHTS}> {{ c = {layer}  {nodes} }}"


def unmeasured(rule, nodes, low, high, layer="Conv(x, w)", **fields):
    """The near miss is a run whose check will measure the kernel."""
    options = {**within(low, high), "check": "none"}
    fields = {"near_miss": {"options": {**options, "check": "build"}}, "opset": 20, **fields}
    return htp(rule, behind(layer, nodes), options=options, **fields)


CASES = [
    unmeasured("spell-out-activation", "s = Sigmoid(c)  y = Mul(c, s)", -8, -3, id="silu"),
    unmeasured("spell-out-activation", "y = Sigmoid(c)", -8, -4),
    unmeasured("spell-out-activation", "y = Tanh(c)", -0.1, 0.1, id="tanh"),
    unmeasured("spell-out-activation", "y = Softplus(c)", -300, 3, id="softplus"),
    unmeasured("spell-out-activation", "y = Mish(c)", -300, 3, id="mish"),
    unmeasured("spell-out-gelu", "y = Gelu(c)", -5, -2.5),
    unmeasured("spell-out-gelu", 'y = Gelu<approximate="tanh">(c)', -5, -2.5, id="tanh"),
    unmeasured("spell-out-gelu", f"{ERF}  m = Mul(c, p)  y = Mul(m, half)", -5, -2.5, id="erf"),
    unmeasured("spell-out-gelu", f"h = Mul(c, half)  {ERF}  y = Mul(h, p)", -5, -2.5, id="halved-first"),
    unmeasured("spell-out-activation", "y = Sigmoid(c)", -8, -5, "Add(x, one)", id="sum"),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(
    "nodes", ["y = Sigmoid(c)", "y = Gelu(c)", "y = Softplus(c)", "y = com.microsoft.QuickGelu(c)"]
)
def test_made_up_data_is_not_trusted_and_the_forms_hold_over_all_of_fp16(nodes):
    model = parse(behind("Conv(x, w)", nodes), 20)
    fixed = rewrite(model, "qnn-htp")
    assert fixed.rules & {"spell-out-activation", "spell-out-gelu"}
    sizes = np.geomspace(0.01, 3e4, 64, dtype=np.float32)
    feeds = [{"x": (sign * np.tile(sizes, 2)).reshape(1, 2, 8, 8)} for sign in (1, -1)]
    assert_same_outputs(model, fixed.model, feeds, 1e-3)
    assert htp_errors(fixed.model, model, feeds) == []
