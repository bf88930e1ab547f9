import numpy as np
import pytest
from dice import Fixed, Static, check, declined, drawn, one_node
from harness import Case, frozen, parse, rewrite, rule_tests
from models.htp import htp

ROWS = """({0}[5,2] x, int64[N,1] at, {0}[N,2] u) => ({0}[5,2] y) {{ y = ScatterND<reduction="{1}">(x, at, u) }}"""
MESSAGES = """(float[4,3] x, float[N,3] u, int64[N,1] at) => (float[4,3] y) {
    s = Shape(u)
    repeated = Expand(at, s)
    y = ScatterElements<reduction="add">(x, repeated, u)
}"""
UNBOUNDED = {"options": {"value_ranges": {"at": (-3, 3)}}}
SCATTER_CACHE = """(float[B,6,2] x, float[B,2,2] u, int64[B] at) => (float[B,6,2] y) {
    y = TensorScatter<mode="circular">(x, u, at)
}"""


def updates(most, width=2):
    profile = {"at": [[1, 1], [3, 1], [most, 1]], "u": [[1, width], [3, width], [most, width]]}
    return {"profile": profile, "value_ranges": {"at": (-3, 3)}}


MARKS = """(float[B,2] x, int64[B,3] i) => (float[B,2] y) <float one = {1}>
    { s = Shape(i) u = Expand(one, s) y = ScatterElements<axis=1>(x, i, u) }"""
CASES = [
    Case(
        "scatter-nd-by-totals", ROWS.format("float", "add"), UNBOUNDED, id="masked", options=updates(9), builds=["top"]
    ),
    Case(
        "scatter-nd-by-totals", ROWS.format("int32", "max"), UNBOUNDED, id="sorted", options=updates(9), builds=["top"]
    ),
    Case("scatter-elements-by-totals", MESSAGES, {"target": "trt10.3"}, options=updates(9, 3), builds=["top"]),
    Case(
        "drop-scatter-default",
        ROWS.format("float", "none"),
        {"target": "trt10.9"},
        target="trt10.1",
        options=updates(9),
        builds=[],
    ),
    Case(
        "tensor-scatter-by-elements",
        SCATTER_CACHE,
        frozen(x=np.ones((1, 6, 2)), u=np.zeros((1, 2, 2)), at=[5]),
        opset=24,
        builds=["top"],
    ),
    htp(
        "tensor-scatter-by-elements",
        "(float[2,1,6,2] x, float[2,1,2,2] u, int64[2] at) => (float[2,1,6,2] y) { y = TensorScatter(x, u, at) }",
        opset=24,
    ),
    Case("scatter-into-longer-axis", MARKS, MARKS.replace("B,3", "B,2"), options={"value_ranges": {"i": (-2, 1)}}),
]
test_rule = rule_tests(CASES)

CACHE = (
    """(float[B,2,{0},4] cache, float[B,2,1,4] new) => (float[B,2,{0},4] y) {{ {1} = TensorScatter(cache, new) {2} }}"""
)


@pytest.mark.parametrize(
    ("text", "stays"),
    [
        (CACHE.format(3, "y", ""), True),
        (CACHE.format("T", "y", ""), False),
        (CACHE.format(3, "t", "y = Neg(t)"), False),
    ],
)
def test_tensor_scatter_stays_only_on_a_static_cache_at_the_ports(text, stays):
    assert (
        "TensorScatter" in check(None, parse(text, 24), target="trt-rtx", builds=True, reference=True).operators
    ) == stays


_UFUNCS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scattered(data, where, news, reduction):
    result = data.copy()
    _UFUNCS[reduction].at(result, where, news)
    return [result]


@drawn(15)
def test_scatter_nd(dice):
    shape, dtype = dice.numbers(1, 4, dice.number(1, 3)), dice.pick("float32", "int32", "int64", "float16")
    depth, outer = dice.number(1, len(shape)), dice.numbers(0, 3, dice.number(1, 2))
    indices = np.stack([dice.integers(outer, -size, size - 1) for size in shape[:depth]], axis=-1)
    data, news = (dice.integers(each, -2, 2).astype(dtype) for each in (shape, outer + shape[depth:]))
    reduction, given = dice.pick(*_UFUNCS), dice.pick(Static(indices, len(outer)), Fixed(indices))
    expected = scattered(data, tuple(np.moveaxis(indices, -1, 0)), news, reduction)
    model, feed = one_node("ScatterND", [data, given, news], reduction=reduction)
    check("scatter-nd-by-totals", model, feed, target=dice.pick("trt-rtx", "trt8.6", "trt10.3"), expected=expected)


@drawn(15)
def test_scatter_elements(dice):
    shape, dtype = dice.numbers(1, 4, dice.number(1, 3)), dice.pick("float32", "int32")
    axis, spans = dice.number(-len(shape), len(shape) - 1), [dice.number(1, size) for size in shape]
    spans[axis] = dice.number(0, 6)
    indices, reduction = dice.integers(spans, -shape[axis], shape[axis] - 1), dice.pick(*_UFUNCS)
    data, news = (dice.integers(each, -2, 2).astype(dtype) for each in (shape, spans))
    where = list(np.indices(spans))
    where[axis] = indices
    model, feed = one_node("ScatterElements", [data, indices, news], axis=axis, reduction=reduction)
    expected = scattered(data, tuple(where), news, reduction)
    check("scatter-elements-by-totals", model, feed, target=dice.pick("trt-rtx", "trt8.6"), expected=expected)


@pytest.mark.parametrize(("rows", "count"), [(8, 8), (5000, 9000)])
def test_an_infinity_or_a_nan_reaches_only_its_own_row(rows, count):
    rng = np.random.default_rng(0)
    indices, news = rng.integers(0, rows, (count, 1)), rng.normal(size=(count, 2)).astype(np.float32)
    news[:2, 0] = np.inf, np.nan
    inputs = [Static(np.ones((rows, 2), np.float32)), Static(indices, 1), Static(news, 1)]
    check("scatter-nd-by-totals", *one_node("ScatterND", inputs, reduction="add"))


@pytest.mark.parametrize("target", ["trt-rtx", "trt8.6"])
def test_a_million_updates_are_past_the_budget(target):
    model = parse(ROWS.format("float", "add").replace("5,", "100000,").replace("N,", "1000000,"))
    assert "1,000,000 updates are past its budget of 30,719" in declined(model, target)


def test_an_ignored_reduction_is_flagged_as_a_misreading():
    (blocker,) = rewrite(parse(ROWS.format("float", "add")), "trt8.6").blockers
    assert blocker.misread
    assert "--trt-max-shapes" in blocker.declined[0]
