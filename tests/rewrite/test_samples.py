"""Made-up data is valid for the model."""

import numpy as np
from harness import parse, prepare

from polyfix.verify.sameness import difference
from polyfix.verify.samples import Sampler


def feeds(text, **options):
    sampler = Sampler(prepare(parse(text), **options).work)
    return [sampler.draw(plan) for plan in sampler.plans()[:3]]


def test_indices_cover_their_table_and_masks_have_padding():
    text = """(int32[B,T] ids, int64[B,T] attention_mask, float[50,4] table) => (float[B,T,4] y) {
        wide = Cast<to=7>(ids)
        y = Gather(table, wide)
    }"""
    for feed in feeds(text, profile={"ids": [[8, 64]] * 3}):
        assert (feed["ids"].min(), feed["ids"].max()) == (0, 49)
        mask = feed["attention_mask"]
        assert mask.shape == (8, 64)
        assert mask[:, 0].all()
        assert not mask[0, -1]
        assert (np.diff(mask) <= 0).all()


def test_switches_take_both_sides():
    text = "(int64 sr, bool flag) => (bool y) <int64 high = {16000}> { c = Equal(sr, high) y = And(c, flag) }"
    drawn = feeds(text)
    assert {feed["sr"].item() == 16000 for feed in drawn} == {feed["flag"].item() for feed in drawn} == {True, False}


def test_the_lengths_of_grouped_attention_fit_its_cache():
    text = """(float[1,S,16] q, float[1,1,P,16] past, int32[1] last, int32 total) => (float[1,S,16] y) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(q, q, q, past, past, last, total)
    }"""
    for feed in feeds(text):
        assert feed["total"] == feed["last"] + 1 == feed["q"].shape[1] + feed["past"].shape[2]


def test_a_mask_constant_does_not_excuse_an_error_beside_it():
    want = np.float32([-3e38] * 9 + [1])
    assert difference(want, want + np.float32([0] * 9 + [0.01])).startswith("1 of 10 values differ; at [9]")


def test_nan_and_large_integers_are_compared_exactly():
    assert difference(np.float32([np.nan, np.inf]), np.float32([np.nan, np.inf])) is None
    assert difference(np.float32([np.nan]), np.float32([0]))
    assert difference(np.int64([2**60]), np.int64([2**60 + 1]))
    assert difference(np.int64([5]), np.int32([5])) is None
