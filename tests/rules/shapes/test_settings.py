import numpy as np
from harness import Case, fixed_in, parse, rewrite, rule_tests
from models.htp import htp
from models.int64 import case
from models.loops import NUMBERS

SQUEEZE = "(float[B,1,3] x) => (float[B,3] y) { y = Squeeze(x) }"
MAX, MIN = 2**63 - 1, -(2**63)
TOP = {"scopes": ["top"]}
RTX = {"target": "trt-rtx"}

CASES = [
    Case(
        "name-squeeze-axes",
        SQUEEZE,
        near_miss=SQUEEZE.replace("{ y = Squeeze(x)", "<int64[1] axes = {1}> { y = Squeeze(x, axes)"),
        options={"profile": {"x": [[2, 1, 3], [3, 1, 3], [5, 1, 3]]}},
    ),
    case(
        "clamp-open-bounds",
        f"(float[B,4] x) => (float[B,4] y) <int64[1] a={{-1}}, int64[1] z={{{MIN}}}> {{ y = Slice(x, a, z, a, a) }}",
    ),
    case(
        "clamp-open-bounds",
        f"""(float[B,T] x) => (float[?,?] y) <int64[2] a = {{0, 0}}, int64[1] z = {{{MAX}}}, int64[1] first = {{0}}>
        {{ s = Shape(x) b = Gather(s, first) ends = Concat<axis=0>(b, z) y = Slice(x, a, ends) }}""",
        "computed-ends",
        scopes=["top"],
    ),
    case(
        "clamp-open-bounds",
        f"(int64[B] x) => (int64[B] y) <int64 a = {{2}}, int64 z = {{{MAX}}}> {{ y = Clip(x, a, z) }}",
        "clip",
        scopes=["top"],
    ),
    Case(
        "name-slice-axes",
        f"(float[T,2] x) => (float[?,2] y) {NUMBERS} {{ y = Slice(x, first, second) }}",
        f"(float[T] x) => (float[?] y) {NUMBERS} {{ y = Slice(x, first, second) }}",
        **TOP,
    ),
    Case(
        "slice-shape",
        "(float[B,T,4] x) => (int64[2] y) { y = Shape<end=-1>(x) }",
        RTX,
        target="trt8.6",
        opset=17,
        **TOP,
    ),
    Case(
        "name-split-sizes",
        "(float[B,7] x) => (float[B,3] a, float[B,3] b, float[B,1] c) { a, b, c = Split<axis=1, num_outputs=3>(x) }",
        {"target": "trt10.0"},
        target="trt8.6",
        builds=["top"],
    ),
    htp(
        "drop-empty-parts",
        "(float[1,0,4] past, float[1,2,4] x) => (float[1,2,4] y) { n = Neg(past)  y = Concat<axis=1>(n, x) }",
    ),
    fixed_in(
        "trt10.0",
        "trt8.6",
        "name-wildcard-size",
        "(float[B,2,3] x) => (float[B,6] y) <int64[2] s = {0,-1}> { y = Reshape(x, s) }",
        options={"profile": {"x": [[0, 2, 3], [2, 2, 3], [3, 2, 3]]}, "data": [{"x": np.ones([2, 2, 3], np.float32)}]},
        builds=[],
    ),
    htp("split-by-slices", "(float[3,1] x) => (float[3,1] y) { y, none = Split<axis=1, num_outputs=2>(x) }"),
]
test_rule = rule_tests(CASES)


def test_a_squeeze_whose_axis_may_be_one_is_a_blocker():
    (blocker,) = rewrite(parse(SQUEEZE), "trt10.3").blockers
    assert blocker.limit == "squeeze-without-axes"
    assert blocker.declined == ("name-squeeze-axes: axis 0 of float[B,1,3] may or may not be 1",)
