import pytest
from harness import Case, parse, rewrite, rule_tests

SIZE_OF_AXIS = """(float[B,3,T] x) => (float[B,3,T] y) <int64 axis = {%d}> {
    s = Shape(x)
    n = Gather(s, axis)
    f = Cast<to=1>(n)
    y = Div(x, f)
}"""
REDUCE_BY_RANK = """(float[B,T,4] x) => (float[P,Q,R] y) <int64[1] one = {1}> {
    s = Shape<start=0, end=1>(x)
    axes = Min(s, one)
    y = ReduceSum(x, axes)
}"""
SQUEEZE = "(float[B,1,3] x) => (float[B,3] y) { y = Squeeze(x) }"

CASES = [
    Case("fold-constants", SIZE_OF_AXIS % 1, near_miss=SIZE_OF_AXIS % 2),
    Case(
        "make-initializer",
        REDUCE_BY_RANK,
        near_miss={"options": {}},
        target="trt10.3",
        options={"profile": {"x": [[1, 2, 4], [2, 3, 4], [4, 5, 4]]}},
    ),
    Case(
        "name-squeeze-axes",
        SQUEEZE,
        near_miss=SQUEEZE.replace("{ y = Squeeze(x)", "<int64[1] axes = {1}> { y = Squeeze(x, axes)"),
        options={"profile": {"x": [[2, 1, 3], [3, 1, 3], [5, 1, 3]]}},
    ),
    Case(
        "merge-duplicates",
        "(float[B,4] x) => (float[B,4] y) { a = Elu<alpha=2.0>(x) b = Elu<alpha=2.0>(x) y = Add(a, b) }",
        near_miss="(float[B,4] x) => (float[B,4] y) { a = Elu<alpha=2.0>(x) b = Elu<alpha=3.0>(x) y = Add(a, b) }",
        scopes=("top", "if", "loop", "scan"),
    ),
    Case(
        "remove-dead-nodes",
        "(float[B,4] x) => (float[B,4] y) { dead = Unique(x) y = Relu(x) }",
        near_miss="(float[B,4] x) => (float[N] y) { dead = Unique(x) y = Relu(dead) }",
    ),
]

test_rule = rule_tests(CASES)


@pytest.mark.parametrize(
    ("nodes", "kept"),
    [
        ("c = RandomUniform<shape=[4]>()", "RandomUniform"),
        ("c = RandomNormalLike(w)", "RandomNormalLike"),
        ("c = Dropout(w, scale, yes)", "Dropout"),
        ("c = DequantizeLinear(q, scale)", "DequantizeLinear"),
        ("p = QuantizeLinear(w, scale, zero) c = DequantizeLinear(p, scale, zero)", "QuantizeLinear"),
        ("big = Expand(w, rows) c = Add(big, x)", "Expand"),
    ],
)
def test_what_is_never_folded(nodes, kept):
    weights = """<float[4] w = {1,2,3,4}, int8[4] q = {1,2,3,4}, float scale = {0.5}, int8 zero = {0}, bool yes = {1},
                 int64[2] rows = {100000000, 4}>"""
    result = rewrite(parse(f"(float[4] x) => (float[N] y) {weights} {{ {nodes} y = Add(x, c) }}"))
    assert kept in result.operators


def test_two_random_draws_stay_two():
    text = "(float[4] x) => (float[4] y) { a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b) }"
    assert rewrite(parse(text)).fixes == []


def test_an_input_with_a_default_is_no_constant_until_asked():
    model = parse("(float[4] x, float k) => (float[4] y) <float k = {2}> { n = Neg(k) y = Mul(x, n) }")
    assert rewrite(model).fixes == []
    assert rewrite(model, enable=["freeze-default-inputs"]).operators == ["Mul"]


def test_a_squeeze_whose_axis_may_be_one_is_a_blocker():
    (blocker,) = rewrite(parse(SQUEEZE), "trt10.3").blockers
    assert blocker.limit == "squeeze-without-axes"
    assert blocker.declined == ("name-squeeze-axes: axis 0 of float[B,1,3] may or may not be 1",)


def test_axes_from_an_input_name_the_flag():
    model = parse("(float[B,4] x, int64[1] axes) => (float[P,Q] y) { y = ReduceSum(x, axes) }")
    (blocker,) = rewrite(model).blockers
    assert "--freeze-input axes:VALUE" in blocker.advice
    assert rewrite(model, freeze={"axes": [1]}).blockers == []
