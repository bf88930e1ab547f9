import numpy as np
import pytest
from dice import check, drawn
from harness import Case, assert_same_outputs, parse, rewrite, rtx_errors, rule_tests, sample_feeds
from models.detectors import detector, heads
from models.loops import looping
from models.masks import graph

from polyfix.facts.data_sizes import DataSizes

NESTED = {"scopes": ["top", "if", "function"], "builds": ["top"]}
PREFIX = "next = Add(here, second) part = Slice(x, first, next, first)"
PREFIX_MAXIMUM = looping(f"{PREFIX} b = ReduceMax(part, first)")
ELEMENTS = "m = Greater(x, naught) found = NonZero(m) at = Transpose(found) v = GatherND(x, at)"
ROWS = """lead = Gather<axis=2>(x, zero) m = Greater(lead, naught) found = NonZero(m) at = Transpose(found)
    v = GatherND(x, at)"""

CASES = [
    Case("pad-varying-sizes", PREFIX_MAXIMUM, PREFIX_MAXIMUM.replace("(x, first, next", "(x, here, next"), **NESTED),
    Case(
        "pad-varying-sizes",
        graph(f"{ROWS} h = MatMul(v, w) u = Softmax(h) y = ScatterND(x, at, u)"),
        {"target": "trt10.3"},
        id="rows",
        scopes=["top", "if", "function"],
        builds=["top", "if"],
    ),
    Case(
        "pad-varying-sizes",
        graph(f"{ELEMENTS} y = ReduceMean<keepdims=0>(v)", "float y"),
        {"target": "trt10.3"},
        id="mean",
        builds=["top", "loop"],
    ),
]
test_rule = rule_tests(CASES)

SMALL = {"profile": {"x": [[1, 1, 3], [2, 3, 3], [4, 5, 3]]}}


def feeds():
    """With some, all and none of the elements selected."""
    x = np.random.default_rng(0).normal(size=(3, 4, 3)).astype(np.float32)
    return [{"x": x}, {"x": abs(x)}, {"x": -abs(x)}, {"x": abs(x[:1, :1])}]


# Each takes selected rows `$` and gives rows `@` of three columns. Some would be spoiled by any padding that leaked.
STEPS = [
    "@ = Log($)",
    "@ = Mul($, v)",
    "@ = Gemm<transB=1>($, w)",
    "@ = Softmax<axis=0>($)",
    "@ = CumSum<reverse=1>($, zero)",
    "@a = ReduceMax($, first) @ = Sub($, @a)",
    "@a = ReduceMean($, first) @ = Sub($, @a)",
    "@a = Transpose($) @b = MatMul($, @a) @ = MatMul(@b, v)",
    "@a = Shape($) @b = Reshape($, flat) @c = Neg(@b) @ = Reshape<allowzero=1>(@c, @a)",
    "@a = Shape($) @b = Gather(@a, zero) @c = Cast<to=1>(@b) @ = Add($, @c)",
    "@a = Shape($) @b = Gather(@a, zero) @c = Range(zero, @b, one) @d = Sub(flat, @c) @ = Gather($, @d)",
    "@a = Slice($, first, second, first) @b = Slice($, second, far, first) @ = Concat<axis=0>(@b, @a)",
    "@a = Slice($, first, second, first) @ = Add($, @a)",
    "@a = Shape<end=1>($) @, @b = TopK<axis=0>($, @a)",
    "@a = Shape<end=1>($) @b = Min(@a, second) @c, @d = TopK<axis=0, largest=0>($, @b) @ = Sub($, @c)",
    "@a = Concat<axis=0>(second, first, first, first) @b = Pad($, @a) @ = Slice(@b, first, flat, first)",
    "@a = Shape<end=1>($) @b = Transpose($) @c = Reshape(@b, flat) @d = Slice(@c, first, @a) "
    "@e = Unsqueeze(@d, second) @ = Add($, @e)",
    "@a = Shape($) @b = Gather(@a, zero) @c = Range(zero, @b, one) @d = Sub(flat, @c) @e = Unsqueeze(@d, second) "
    "@f = Expand(@e, @a) @ = ScatterElements(v, @f, $)",
    "@a = Greater(v, naught) @b = Cast<to=7>(@a) @c = Slice(@b, first, second, second) "
    "@d = Div(@b, @c) @ = Cast<to=1>(@d)",
]
ENDS = [
    ("y = ScatterND(x, at, $)", "float[B,T,3] y"),
    ('y = ScatterND<reduction="add">(x, at, $)', "float[B,T,3] y"),
    ("y = ReduceSum($, first)", "float[1,3] y"),
    ("y = ReduceMin<keepdims=0>($)", "float y"),
    ("y = Size($)", "int64 y"),
]


@drawn(60)
def test_padding_never_reaches_a_result(dice):
    steps = [dice.pick(*STEPS) for _ in range(dice.number(1, 3))]
    end = dice.pick(*ENDS)
    names = ["v", *(f"step{at}" for at in range(len(steps)))]
    nodes = [step.replace("$", names[at]).replace("@", names[at + 1]) for at, step in enumerate(steps)]
    model = parse(graph(" ".join([ROWS, *nodes, end[0].replace("$", names[-1])]), end[1]))
    fixed = rewrite(model, **SMALL)
    assert "non-zero-by-counting" not in fixed.rules
    assert "NonZero" not in fixed.operators
    assert_same_outputs(model, fixed.model, feeds())


def test_ignored_labels_are_never_looked_up():
    model = parse(
        """(int64[N] labels) => (float y) <int64 zero={0}, float[3] table={1,2,4}> {
            m = GreaterOrEqual(labels, zero) found = NonZero(m) at = Transpose(found) kept = GatherND(labels, at)
            values = Gather(table, kept) y = ReduceSum<keepdims=0>(values) }"""
    )
    fixed = rewrite(model)
    assert fixed.blockers == []
    assert_same_outputs(
        model, fixed.model, [{"labels": np.array(each, np.int64)} for each in ([-100, 2, 1], [-100], [])]
    )


def test_a_selection_that_escapes_does_not_stop_the_others():
    escaping = "less = Less(x, naught) others = NonZero(less)"
    model = parse(graph(f"{ELEMENTS} y = ReduceSum<keepdims=0>(v) {escaping}", "float y, int64[3,?] others"))
    fixed = rewrite(model)
    assert fixed.operators.count("NonZero") == 1
    assert_same_outputs(model, fixed.model, feeds())


def test_pairs_of_many_selected_rows_are_not_padded():
    model = parse(graph(f"{ROWS} t = Transpose(v) pairs = MatMul(v, t) y = ReduceSum<keepdims=0>(pairs)", "float y"))
    assert "pad-varying-sizes" not in rewrite(model, profile={"x": [[1, 1, 3], [1, 9, 3], [1, 25200, 3]]}).rules


@pytest.mark.parametrize(("boxes", "most"), [(200, 20), (400, 300)], ids=["rounds", "pairs"])
def test_a_chain_of_selections_is_cut_only_at_the_outputs(boxes, most):
    fixed = rewrite(model := detector(boxes, most))
    assert_same_outputs(model, fixed.model, heads(boxes))
    assert [node.outputs[0].is_graph_output() for node in DataSizes.of(fixed.work.model).sources] == [True]
    assert rtx_errors(fixed.model, fixed.work, *sample_feeds(fixed.work)) == []
    assert rewrite(fixed.model).fixes == []


def test_a_node_with_no_padded_form_gets_the_real_rows():
    again = "high = Greater(v, naught) n = NonZero(high) i = Squeeze(n, first) u = Gather(v, i)"
    model = parse(graph(f"{ELEMENTS.replace('Greater', 'GreaterOrEqual')} {again} y = Hardmax(u)", "float[?] y"))
    fixed = rewrite(model, **SMALL)
    assert "non-zero-by-counting" not in fixed.rules
    assert_same_outputs(model, fixed.model, feeds()[:2])


def test_the_padding_of_a_maximum_fits_the_32_bits_of_tensorrt_8():
    text = """(int64[N] x) => (int64[?,1] y) <int64[1] zero={0}, int64[1] one={1}, bool go={1}> {
        n = Size(x)
        y = Loop(n, go) <body = b (int64 i, bool c) => (bool d, int64[1] most) {
            d = Identity(c)  end = Add(i, one)  part = Slice(x, zero, end)  most = ReduceMax(part) }>
    }"""
    check("pad-varying-sizes", parse(text), {"x": np.int64([-7, -9, 3, 1])}, target="trt8.6")
