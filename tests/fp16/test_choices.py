"""`--fp16` on models that choose by score."""

import numpy as np
import pytest
from fp16.halving import halve, run_rounded, with_weights
from harness import runner

from polyfix.passes.fp16.units import Reason
from polyfix.report import Outcome

NUMBERS = """int64[1] k = {300}, int64[1] flat = {-1}, int64[3] as_boxes = {1,-1,4}, int64[3] as_scores = {1,1,-1},
    float half = {0.5}, int64[1] from = {0}, int64[1] to = {1024}, int64 third = {2}, float offset = {900}"""
ENDINGS = {
    "TopK": ("float[300] s, int64[300] at, float[300] y", "s, at = TopK(f, k)  y = Gather(g, at)"),
    "ArgMax": ("int64[64] at, float[64,64] y", "at = ArgMax<axis=1, keepdims=0>(b)  y = Gather(a, at)"),
    "sort": ("float[4096] y", "n = Shape(f)  s, at = TopK(f, n)  y = Gather(g, at)"),
    "filter": ("float[?] y", "m = Greater(f, half)  y = Compress<axis=0>(g, m)"),
    "NMS": (
        "float[1,?,4] y",
        """boxes = Reshape(g, as_boxes)  some = Slice(f, from, to)  row = Reshape(some, as_scores)
        scores = Cast<to=1>(row)
        rows = NonMaxSuppression(boxes, scores, k, half)  at = Gather<axis=1>(rows, third)
        y = Gather<axis=1>(boxes, at)""",
    ),
}


def head(outputs, ending, scores="b = MatMul(a, w)"):
    text = f"""(float[64,64] x) => ({outputs}) <{NUMBERS}>
        {{ a = MatMul(x, v)  {scores}  f = Reshape(b, flat)  g = Reshape(a, flat)  {ending} }}"""
    return with_weights(text, width=64, v=0.2, w=0.2)


@pytest.mark.parametrize("target", ["trt-rtx", "trt10.3"])
@pytest.mark.parametrize("kind", ENDINGS)
def test_near_ties_hold_no_layer_back(kind, target):
    result = halve(head(*ENDINGS[kind]), target=target)
    assert result.check.outcome == Outcome.PASSED and result.trials == 1
    assert result.reasons.keys().isdisjoint("ab")


def test_scores_that_fp16_would_blur_stay_in_fp32():
    """Their relative error is tiny, and yet FP16 has few values between them."""
    model = head(
        "int64[64] at", "at = ArgMax<axis=1, keepdims=0>(b)", "c = MatMul(a, w)  d = Add(c, offset)  b = Relu(d)"
    )
    result, feed = halve(model), {"x": np.random.default_rng(1).uniform(-1, 1, (64, 64)).astype(np.float32)}
    assert result.reasons["d"] == Reason.ACCURACY and "a" not in result.reasons
    assert np.mean(run_rounded(result.model, feed)[0] == runner(model)(feed)[0]) > 0.95


def test_a_fault_behind_the_choice_is_still_found():
    ending = """at = ArgMax<axis=1, keepdims=0>(b)  rows = Gather(a, at)  c = MatMul(rows, v)  up = Add(c, offset)
        down = Sub(up, offset)  y = MatMul(down, v)"""
    result = halve(head("float[64,64] y", ending))
    assert "a" not in result.reasons and "b" not in result.reasons
    assert result.reasons["up"] == Reason.ACCURACY


def test_a_conversion_of_next_to_nothing_fails():
    text = "(float[64,64] x) => (float[64,64] y) { a = MatMul(x, v)  y = MatMul(a, w) }"
    result = halve(with_weights(text, width=64, v=3000, w=1))
    assert not result.report.ok and "Only 0% of the weights" in result.check.detail
