import numpy as np
import pytest
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests, runner
from models.htp import htp

SQUEEZE_IF = """
    s = Shape(t)
    d = Gather(s, axis)
    c = Equal(d, one)
    u = If(c) <then_branch = a () => (p) { p = Squeeze(t, axis) },
               else_branch = b () => (q) { q = Identity(t) }>
"""
INTERPOLATE = """(float[B,C,T] x) => (float[B,U] y) <int64[1] axis = {1}, int64[1] one = {1}, int64[1] two = {2}> {
    lead = Shape<end=2>(x)
    last = Shape<start=2>(x)
    twice = Mul(last, two)
    sizes = Concat<axis=0>(lead, twice)
    t = Resize<mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", "", sizes)
    SQUEEZE_IF
    y = Flatten(u)
}""".replace("SQUEEZE_IF", SQUEEZE_IF)
ON_BATCH = """(float[B,3] x) => (float[N] y) <int64[1] axis = {0}, int64[1] one = {1}, int64[1] flat = {-1}> {
    t = Neg(x)
    SQUEEZE_IF
    r = Relu(u)
    %s
}""".replace("SQUEEZE_IF", SQUEEZE_IF)
BY_RATE = """(float[B,T] x, %s) => (float[B,N] y) <int64 high = {16000}, int64[1] last = {1}> {
    %s
    u = If(c) <then_branch = a () => (p) { p = Concat<axis=1>(x, x) }, else_branch = b () => (q) { q = Neg(x) }>
    %s
}"""
RATE, FLAG = ("int64 sr", "c = Equal(sr, high)"), ("bool flag", "c = Not(flag)")
NESTED = """(float[B,4] x, int64 mode) => (float[B,4] y) <int64 two = {2}> {
    c = Equal(mode, two)
    y = If(c) <then_branch = a () => (p) {
        s = Shape(x)
        rank = Size(s)
        inner = Equal(rank, two)
        p = If(inner) <then_branch = aa () => (k) { k = Relu(x) }, else_branch = ab () => (k) { k = Abs(x) }>
    }, else_branch = b () => (k) { k = Neg(x) }>
}"""
# TensorRT-RTX 1.7 fails with an internal error on some open Ifs inside another.
NOT_IN_IF = ("top", "loop", "function")
BRANCHES = """(float[B,6] x, float[B,%d] w, bool c) => (float[B,?] y) {
    y = If(c) <then_branch = t () => (float[B,?] a) { a = Neg(x) }, else_branch = e () => (float[B,?] b) { b = Abs(w) }>
}"""

CONCAT_BESIDE_IF = """(float[B,1,L] u, float[L] x) => (float[?,?,?] w, float[L] y) <float two={2}> {
    most = ReduceMax<keepdims=0>(x)
    c = Greater(most, two)
    y = If(c) <then_branch = a () => (float[L] p) { p = Neg(x) }, else_branch = b () => (float[L] q) { q = Add(x, x) }>
    w = Concat<axis=%d>(u, u)
}"""
SIZES = {"profile": [{"u": [[1, 1, 1], [2, 1, 4], [3, 1, 7]], "x": [[1], [4], [7]]}]}

CASES = [
    Case("inline-if", INTERPOLATE.replace("B,C,T", "B,1,T"), near_miss=INTERPOLATE, id="interpolate", target="trt8.6"),
    Case(
        "inline-if",
        ON_BATCH.replace("float[N] y", "float[B,3] y") % "y = Add(r, x)",
        near_miss={"options": {"profile": {"x": [[1, 3], [2, 3], [4, 3]]}}},
        id="profile",
        options={"profile": {"x": [[2, 3], [3, 3], [4, 3]]}},
    ),
    Case(
        "inline-if",
        BY_RATE % (*RATE, "y = Relu(u)"),
        near_miss={"options": {}},
        id="frozen",
        options={"freeze": {"sr": 16000}},
    ),
    Case(
        "inline-if",
        NESTED,
        near_miss=NESTED.replace("Equal(rank, two)", "Equal(rank, mode)"),
        id="nested",
        builds=NOT_IN_IF,
    ),
    Case(
        "bypass-reshaping-if",
        ON_BATCH % "y = Reshape(r, flat)",
        near_miss=ON_BATCH.replace("Relu(u)", "Softmax<axis=0>(u)") % "y = Reshape(r, flat)",
    ),
    Case(
        "extend-branches",
        BY_RATE % (*FLAG, "r = Relu(u) y = ReduceMean(r, last)"),
        near_miss={"target": "trt10.11"},
        builds=NOT_IN_IF,
        target="trt10.3",
    ),
    Case(
        "extend-branches",
        ON_BATCH.replace("float[N] y", "float[B,3] y") % "g = Sigmoid(r) m = Mul(r, g) e = Exp(x) y = Add(m, e)",
        near_miss=ON_BATCH.replace("float[N] y", "float[B,3] y")
        % "g = Sigmoid(r) m = Mul(r, g) e = Exp(x) y = Add(m, g)",
        id="several-readers",
        scopes=("top", "if", "loop", "function"),
        builds=("top",),
    ),
    Case(
        "extend-branches",
        ON_BATCH
        % "n = Shape<start=-1>(r) k = Concat<axis=0>(flat, n) m = Reshape(r, k) y = ReduceSum<keepdims=0>(m, axis)",
        near_miss=ON_BATCH
        % "n = Shape<start=-1>(x) k = Concat<axis=0>(flat, n) m = Reshape(r, k) y = ReduceSum<keepdims=0>(m, axis)",
        id="sizes-stay-inside",
        builds=("top",),
        scopes=("top",),
    ),
    Case(
        "pad-branches",
        BY_RATE % ("float[M] z", "n = Size(z) c = Greater(n, last)", "y = Relu(u)"),
        near_miss={"target": "trt10.11"},
        target="trt10.3",
        builds=NOT_IN_IF,
    ),
    Case("return-branches-flat", BRANCHES % 3, BRANCHES % 6, scopes=["top"]),
    htp(
        "copy-constants-into-branches",
        """(float[2,4] x) => (float[2,4] y) <float two={2}, float one={1}> {
            most = ReduceMax<keepdims=0>(x)
            c = Greater(most, two)
            y = If(c) <then_branch = a () => (float[2,4] p) { p = Sub(one, x) },
                       else_branch = b () => (float[2,4] q) { q = Add(x, x) }>
        }""",
    ),
    Case("return-concat-through-identity", CONCAT_BESIDE_IF % 0, CONCAT_BESIDE_IF % 1, options=SIZES, scopes=["top"]),
]
test_rule = rule_tests(CASES)


def test_the_interpolate_pattern_keeps_its_batch_dynamic_beyond_the_profile():
    model = parse(INTERPOLATE.replace("B,C,T", "B,1,T"))
    result = rewrite(model, "trt8.6", profile={"x": [[2, 1, 4]] * 3})
    assert {fix.grade for fix in result.fixes} == {"exact"}
    assert not result.model.metadata_props
    assert runner(result.model)({"x": np.ones((7, 1, 5), np.float32)})[0].shape == (7, 10)


def test_open_ranks_name_the_node_both_shapes_and_the_flag():
    (blocker,) = rewrite(parse(ON_BATCH % "y = Neg(r)")).blockers
    assert (blocker.limit, blocker.node) == ("if-branch-ranks", "u")
    assert blocker.detail == "'u' is float[3] in then_branch and float[B,3] in else_branch."
    assert "--trt-min-shapes" in blocker.advice
    assert "axis 0 of 'x'" in blocker.advice


def test_open_shapes_name_the_input_to_freeze():
    (blocker,) = rewrite(parse(BY_RATE % (*FLAG, "y = Relu(u)")), "trt10.3").blockers
    assert blocker.detail == "'u' is float[B,2*T] in then_branch and float[B,T] in else_branch."
    assert "--freeze-input flag:VALUE" in blocker.advice


def test_a_condition_on_the_data_promises_no_flag():
    condition = "m = ReduceMax<keepdims=0>(x) c = Greater(m, limit)"
    (blocker,) = rewrite(parse(BY_RATE % ("float limit", condition, "y = Relu(u)")), "trt10.3").blockers
    assert "no flag can settle it" in blocker.advice


def test_an_empty_input_is_not_assumed_away():
    text = """(float[P] past) => (float y) <int64 zero = {0}> {
        n = Size(past)
        c = Greater(n, zero)
        y = If(c) <then_branch = a () => (p) { p = ReduceMax<keepdims=0>(past) },
                   else_branch = b () => (q) { q = Constant<value_float=0.0>() }>
    }"""
    assert "If" in rewrite(parse(text)).operators
    assert "If" not in rewrite(parse(text), profile={"past": [[1], [2], [3]]}).operators


def test_an_unread_output_is_no_blocker():
    model = parse("""(float[2,3] x, bool c) => (float[2,3] y) {
        u, y = If(c) <then_branch = a () => (p, k) { p = ReduceSum<keepdims=0>(x) k = Exp(x) },
                      else_branch = b () => (q, l) { q = Neg(x) l = Sin(x) }>
    }""")
    result = rewrite(model)
    assert result.blockers == []
    feeds = [{"x": np.ones((2, 3), np.float32), "c": np.array(c)} for c in (True, False)]
    assert_same_outputs(model, result.model, feeds)


@pytest.mark.parametrize(
    ("sizes", "is_decided"),
    [
        ("f = Cast<to=1>(h) m = Mul(f, scales) r = Floor(m) sizes = Cast<to=7>(r)", True),
        ("f = Cast<to=1>(h) m = Mul(f, scales) r = Ceil(m) sizes = Cast<to=7>(r)", True),
        ("f = Cast<to=1>(h) g = Gather(f, last) m = Mul(g, scales) sizes = Cast<to=7>(m)", False),
        ("sizes = ScatterElements(h, last, last)", True),
        ("k = Unsqueeze(last, one) sizes = ScatterND(h, k, last)", True),
        ("g = Gather(h, last) sizes = ScatterElements(h, one, g)", False),
    ],
)
def test_sizes_scaled_in_floats_or_assigned_to(sizes, is_decided):
    model = parse(f"""(float[B,1,T] x) => (float[N] y)
        <int64[1] axis = {{1}}, int64[1] one = {{1}}, int64[1] last = {{2}}, float[3] scales = {{1, 1.5, 1.5}}> {{
        h = Shape(x) {sizes} t = Resize(x, "", "", sizes) {SQUEEZE_IF} rank = Shape(u) y = Cast<to=1>(rank)
    }}""")
    result = rewrite(model)
    assert ("inline-if" in result.rules) == is_decided
    assert_same_outputs(model, result.model, [{"x": np.ones((2, 1, n), np.float32)} for n in (1, 5)])


@pytest.mark.parametrize("dtype", ["int64", "int8", "bool"])
def test_branches_of_any_type_are_padded(dtype):
    model = parse(f"""({dtype}[N] x) => ({dtype}[?] y) <int64 three={{3}}> {{
        n = Size(x)
        c = Less(n, three)
        y = If(c) <then_branch = a () => ({dtype}[?] p) {{ p = Concat<axis=0>(x, x) }},
                   else_branch = b () => ({dtype}[?] q) {{ q = Identity(x) }}>
    }}""")
    result = rewrite(model, "trt10.3")
    assert "pad-branches" in result.rules and result.blockers == []
    assert_same_outputs(model, result.model, [{"x": np.arange(-1, n).astype(dtype)} for n in (1, 4)])
