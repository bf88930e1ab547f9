import numpy as np
import pytest
from harness import Case, assert_same_outputs, parse, rewrite, rule_tests, sample_feeds

NUMBERS = """<int64[1] zero={0}, int64[1] one={1}, int64[1] ten={10}, int64[1] all={5000}, int64[1] back={-1},
    int64[1] far={9223372036854775807}, int64[1] before={-9999}, int64[2] two_axes={0,1}, int64 two={2},
    float[1] overlap={0.3}>"""
SORTED = "(float[5000] x, float[5000,2] d) => (%s y) " + NUMBERS + " { v, i = TopK(x, all) %s }"
KEPT = (
    "(float[1,300,4] b, float[300] x, float[300] other) => (float[?] y) "
    + NUMBERS
    + """ { s = Unsqueeze(x, two_axes) found = NonMaxSuppression(b, s, far, overlap) i = Gather<axis=1>(found, two)
    v = Gather(%s, i) n = Shape(v) k = Min(n, ten) best, order = TopK(v, k) at = Gather(i, order) y = Gather(x, at) }"""
)
FIRST = SORTED % ("float[10]", "y = Slice(v, zero, ten)")

CASES = [
    Case("stop-at-later-slice", FIRST, FIRST.replace("zero, ten", "zero, far"), builds=["top"], scopes=["top", "if"]),
    Case("stop-at-later-slice", KEPT % "x", KEPT % "other", id="nms", scopes=["top"], builds=["top"]),
]
test_rule = rule_tests(CASES)


@pytest.mark.parametrize(
    ("result", "nodes", "stops"),
    [
        ("float[?,?]", "r = Gather(d, i) c = Unsqueeze(v, one) a = Concat<axis=1>(r, c) y = Slice(a, one, ten)", True),
        ("float[?]", "r = Reshape(v, back) e = Exp(r) y = Slice(e, zero, ten)", True),
        ("float[?]", "y, j = TopK(v, ten)", True),
        ("float[?]", "y, j = TopK<largest=0>(v, ten)", False),
        ("float[?]", "y = Slice(v, back, far)", False),
        ("float[?]", "r = Slice(v, back, before, zero, back) y = Slice(r, zero, ten)", False),
        ("float[?]", "r = Softmax(v) y = Slice(r, zero, ten)", False),
        ("float[?]", "m = ReduceMin(v) r = Sub(v, m) y = Slice(r, zero, ten)", False),
        ("float[?]", "r = Add(v, x) y = Slice(r, zero, ten)", False),
        ("float[?]", "r = Gather(v, i) y = Slice(r, zero, ten)", False),
    ],
)
def test_only_what_reads_the_first_rows_bounds_a_sort(result, nodes, stops):
    text = (SORTED % (result, nodes)).replace("5000]", "N]").replace("5000,", "N,").replace("(x, all)", "(x, size)")
    model = parse(text.replace("v, i =", "size = Shape(x) v, i ="))
    fixed = rewrite(model, profile={"x": [[1], [9], [5000]], "d": [[1, 2], [9, 2], [5000, 2]]})
    assert ("stop-at-later-slice" in fixed.rules) == stops
    ties = np.random.default_rng(0).integers(0, 900, 5000).astype(np.float32) / 900
    sizes = (5000, 12) if "TopK" in nodes else (5000, 12, 3)
    assert_same_outputs(model, fixed.model, [{"x": ties[:n], "d": np.stack([ties, -ties], 1)[:n]} for n in sizes])


@pytest.mark.parametrize(
    ("nodes", "stops"),
    [
        ("r = Reshape(v, n)", True),
        ("f = Cast<to=1>(n) r = Div(v, f)", False),
        ("j = Sub(i, n) r = Cast<to=1>(j)", False),
        ("last = Sub(n, one) r = Slice(v, zero, last)", False),
    ],
)
def test_the_number_of_boxes_may_only_shape_the_rows(nodes, stops):
    model = parse((KEPT % "x").partition("k = Min")[0] + nodes + " y = Slice(r, zero, ten) }")
    fixed = rewrite(model)
    assert ("stop-at-later-slice" in fixed.rules) == stops
    assert_same_outputs(model, fixed.model, sample_feeds(fixed.work)[1][:1])
