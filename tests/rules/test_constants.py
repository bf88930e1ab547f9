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

CASES = [
    Case("fold-constants", SIZE_OF_AXIS % 1, near_miss=SIZE_OF_AXIS % 2),
    Case(
        "make-initializer",
        REDUCE_BY_RANK,
        near_miss={"options": {}},
        target="trt10.3",
        options={"profile": {"x": [[1, 2, 4], [2, 3, 4], [4, 5, 4]]}},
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


def test_axes_from_an_input_name_the_flag():
    model = parse("(float[B,4] x, int64[1] axes) => (float[P,Q] y) { y = ReduceSum(x, axes) }")
    (blocker,) = rewrite(model).blockers
    assert "--freeze-input axes:VALUE" in blocker.advice
    assert rewrite(model, freeze={"axes": [1]}).blockers == []
