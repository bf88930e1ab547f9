"""`--fp16-io`."""

import numpy as np
import pytest
from fp16.halving import halve, once, with_weights
from harness import rtx_engine

from polyfix.report import Outcome

DECODER = """(float[1,8] x, float[P,8] "past[0]", float[P,8] past_value, int64[1] step)
    => (float[1,8] y, float[?,8] present_key, float[?,8] present_value) {
    k = MatMul(x, u)  v = MatMul(x, w)  present_key = Concat<axis=0>("past[0]", k)
    present_value = Concat<axis=0>(past_value, v)  t = Transpose(present_key)  s = MatMul(k, t)  p = Softmax(s)
    y = MatMul(p, present_value) }"""
SMALL = {"": (-1, 1)}


@pytest.mark.parametrize(
    ("names", "ports", "casts"),
    [
        (True, ["x", "past[0]", "past_value", "y", "present_key", "present_value"], 0),
        (["past*", "present_*"], ["past[0]", "past_value", "present_key", "present_value"], 2),
        ("past[0]", ["past[0]"], 5),
    ],
)
def test_a_cache_in_fp16_needs_no_cast(names, ports, casts):
    result = halve(with_weights(DECODER, u=0.4, w=0.4), fp16_io=names, value_ranges=SMALL)
    assert (result.half_ports, result.count("Cast")) == (ports, casts)
    assert result.check.outcome == Outcome.PASSED and result.build() == []


def test_ports_change_around_nodes_that_stay_in_fp32():
    text = "(float[4,8] x) => (float[4,8] y, float[4,8] x, float[8,8] w) { y = Exp(x) }"
    result = halve(with_weights(text, w=1), fp16_io=True)
    assert sorted(result.half_ports) == ["w", "x", "y"]
    assert result.error({"x": np.ones((4, 8), np.float32)}) < 1e-3


def test_a_port_that_fp16_cannot_hold_keeps_its_type_and_fails_the_check():
    text = "(float[4,8] x) => (float[4,8] y) <float big = {1e6}> { a = MatMul(x, w)  y = Add(a, big) }"
    result, _ = once(with_weights(text, w=1), {"fp16_io": True, "value_ranges": SMALL})
    assert result.half_ports == [] and "a" not in result.reasons
    assert result.check.outcome == Outcome.FAILED and "for the output 'y'" in result.check.detail
    assert "search" not in result.check.detail


def test_a_cache_that_is_updated_in_place_follows_its_port():
    text = """(float[1,2,16,8] past, float[1,2,1,8] x, int64[1] at) => (float[1,2,16,8] present)
        { k = MatMul(x, w)  present = TensorScatter(past, k, at) }"""
    result = halve(with_weights(text, 24, w=0.4), fp16_io=["past", "present"], value_ranges=SMALL | {"at": (0, 9)})
    assert result.reasons == {} and result.build() == []


def test_attention_with_a_mask_and_a_guard_against_nan_is_fused():
    text = """(float[1,4,64,32] x, bool[1,1,64,64] hidden) => (float[1,4,64,32] y)
        <float lowest = {-3.4e38}, float zero = {0}> {
        q = MatMul(x, u)  k = MatMul(x, v)  t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)
        m = Where(hidden, lowest, zero)  a = Add(s, m)  p = Softmax(a)  n = IsNaN(p)  g = Where(n, zero, p)
        y = MatMul(g, x) }"""
    assert rtx_engine(halve(with_weights(text, width=32, u=0.1, v=0.1)).model).fused_attention == {"FP16": 1}
