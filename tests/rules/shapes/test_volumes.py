import numpy as np
import pytest
from harness import assert_same_outputs, parse, rewrite

ATTENTION = """(float[B,8,S,4] q, float[B,1,1,S] mask) => (float[?,8,?,4] y) {
    k = Transpose<perm=[0,1,3,2]>(q)
    s = MatMul(q, k)
    m = Add(s, mask)
    p = Softmax(m)
    y = MatMul(p, q)
}"""
UPSCALING = "(float[1,3,H,W] x) => (float[1,3,?,?] y) <float[4] s = {1,1,4,4}> { y = Resize(x, , s) }"


def profile(batch, length):
    return {"q": [[1, 8, 1, 4], *[[batch, 8, length, 4]] * 2], "mask": [[1, 1, 1, 1], *[[batch, 1, 1, length]] * 2]}


def test_attention_is_computed_some_heads_at_a_time():
    model = parse(ATTENTION, 17)
    result = rewrite(model, "trt8.6", profile=profile(2, 16_384))
    assert "compute-in-parts" in result.rules
    assert (result.blockers, result.operators.count("Softmax")) == ([], 3)
    rng = np.random.default_rng(0)
    feed = {"q": rng.random([2, 8, 5, 4], np.float32), "mask": rng.random([2, 1, 1, 5], np.float32)}
    assert_same_outputs(model, result.model, [feed])
    assert rewrite(result.model, "trt8.6", profile=profile(2, 16_384)).fixes == []


@pytest.mark.parametrize(
    ("target", "given"),
    [
        ("trt8.6", {}),
        ("trt8.6", profile(1, 16_383)),
        ("trt8.6", [profile(1, 16_383), profile(64, 128)]),
        ("trt-rtx", profile(2, 16_384)),
    ],
)
def test_what_no_run_makes_too_large_stays(target, given):
    result = rewrite(parse(ATTENTION, 17), target, profile=given)
    assert (result.blockers, result.fixes) == ([], [])


def test_an_output_that_is_too_large_is_a_blocker():
    result = rewrite(parse(UPSCALING, 17), "trt10.9", profile={"x": [[1, 3, size, size] for size in (8, 8, 8192)]})
    (blocker,) = result.blockers
    assert blocker.limit == "tensor-too-large"
    assert "3,221,225,472" in blocker.detail
