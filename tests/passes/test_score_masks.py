import numpy as np
import onnx
import pytest
from harness import assert_same_outputs, parse

import polyfix

SCALED = "f = Cast<to=1>(mask)  gaps = Sub(one, f)  m = Mul(gaps, least)  z = Add(x, m)  y = Softmax(z)"
GUARDED = """keep = Cast<to=9>(mask)  m = Where(keep, zero, none)  z = Add(x, m)  p = Softmax(z)
    empty = IsNaN(p)  y = Where(empty, zero, p)"""
FILLED = "keep = Cast<to=9>(mask)  z = Where(keep, x, least)  y = Softmax(z)"
CAUSAL = (
    "padded = Cast<to=9>(mask)  keep = And(padded, past)  m = Where(keep, zero, least)  z = Add(x, m)  y = Softmax(z)"
)


def model(nodes):
    return parse(f"""(float[3,3] x, int64[1,3] mask) => (float[3,3] y) <float zero = {{0}}, float one = {{1}},
        float least = {{-3.4e38}}, float none = {{-inf}}, bool[3,3] past = {{1,0,0,1,1,0,1,1,1}}> {{ {nodes} }}""")


def deepest(nodes, **options):
    fixed = polyfix.fix(model(nodes), target="qnn-htp", check="none", **options)
    assert fixed.report.ok
    return fixed.model, min(onnx.numpy_helper.to_array(each).min() for each in fixed.model.graph.initializer)


@pytest.mark.parametrize("nodes", [SCALED, FILLED])
def test_a_mask_becomes_as_deep_as_the_scores_need(nodes):
    assert deepest(nodes, value_ranges={"x": (-5, 5)})[1] == -100
    assert -700 <= deepest(nodes, value_ranges={"x": (-200, 200)})[1] <= -300


def test_a_guard_still_finds_the_rows_that_are_masked_in_full():
    fixed, depth = deepest(GUARDED, value_ranges={"x": (-5, 5)})
    assert depth == -100
    assert_same_outputs(model(GUARDED), fixed, [{"x": np.ones([3, 3], np.float32), "mask": np.int64([[0, 0, 0]])}])


@pytest.mark.parametrize(
    ("nodes", "options"),
    [(SCALED, {}), (CAUSAL, {"value_ranges": {"x": (-5, 5)}}), (SCALED, {"value_ranges": {"x": (-2000, 2000)}})],
    ids=["unknown-scores", "padding-can-mask-a-row", "wide-scores"],
)
def test_a_mask_stays_where_no_run_shows_that_it_may_go(nodes, options):
    assert deepest(nodes, **options)[1] < -1e38
