import numpy as np
import pytest
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests
from models.htp import htp
from models.masks import graph

ELEMENTS = "m = Greater(x, naught) found = NonZero(m) at = Transpose(found) v = GatherND(x, at)"
SMALL = {"profile": {"x": [[1, 1, 3], [2, 3, 3], [4, 5, 3]]}}
SELECTION = graph(f"{ELEMENTS} y = Neg(v)", "float[?] y")
MASKED = """(int64[3,4] x) => (int64[3,4] y) <int64 two = {2}> { m = Greater(x, two)  found = NonZero(m)
    at = Transpose(found)  v = GatherND(x, at)  u = Neg(v)  y = ScatterND(x, at, u) }"""

CASES = [
    Case(
        "assign-with-where",
        graph(f"{ELEMENTS} root = Sqrt(v) u = Reshape(root, flat) y = ScatterND(x, at, u)"),
        graph(f"{ELEMENTS} root = CumSum(v, zero) u = Reshape(root, flat) y = ScatterND(x, at, u)"),
        builds=["top"],
    ),
    Case("non-zero-by-counting", SELECTION, {"target": "trt10.3"}, options=SMALL, scopes=["top"]),
    Case(
        "compress-as-gather",
        graph("c = Constant<value=bool[2] {0,1}>() y = Compress<axis=-1>(x, c)", "float[B,T,1] y"),
        {"target": "qnn-htp"},
        builds=["top"],
    ),
    Case(
        "compress-as-gather",
        graph("f = Reshape(x, flat) c = Greater(f, naught) y = Compress(x, c)", "float[?] y"),
        {"target": "qnn-htp"},
        id="computed",
        options=SMALL,
        scopes=["top"],
    ),
    htp("assign-with-where", MASKED, near_miss={"target": "trt10.3"}, id="htp"),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(("shape", "reason"), [("10000,10000", "past its budget"), ("N,4", "nothing bounds")])
def test_large_selection_is_left_for_the_plugin(shape, reason):
    fixed = rewrite(parse(f"(float[{shape}] x) => (int64[2,?] y) {{ y = NonZero(x) }}"))
    assert fixed.operators == ["NonZero"]
    assert reason in " ".join(fixed.blockers[0].declined)


def test_a_1080p_mask_needs_no_plugin():
    fixed = rewrite(model := parse("(bool[1080,1920] x) => (int64[2,?] y) { y = NonZero(x) }"))
    assert fixed.blockers == []
    noise = np.random.default_rng(0).random((1080, 1920))
    assert_same_outputs(model, fixed.model, [{"x": noise < share} for share in (0, 0.01, 1)])
