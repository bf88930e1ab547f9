import harness
import numpy as np
import pytest
from harness import Case, own_definition, rule_tests
from hypothesis import given
from hypothesis import strategies as st
from single_node import OPSETS, SEEDS, TARGETS, Draws, Live, check_node, model_of, reasons, seeded

SMALL = {"builds": ("top",), "scopes": ("top", "loop", "function")}
ROTARY = """(float[B,2,8] x) => (float[B,2,8] y)
    <int64[1] at = {1}, float[3,2] cos = {1,1,0.5,0.9,-0.4,0.8}, float[3,2] sin = {0,0,0.8,0.3,0.9,0.6}>
    { y = com.microsoft.RotaryEmbedding(x, at, cos, sin) }"""
CASES = [
    Case(
        "expand-contrib-attention",
        """(float[B,S,2] x, int32[B,S] mask) => (float[B,S,2] y)
        <float[2,6] w = {1,2,-1,0,3,1,0,-2,1,1,-1,2}, float[6] b = {0,1,0,-1,2,0}>
        { y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, mask) }""",
        own_definition("Attention <num_heads, unidirectional> (x, w, b, mask) => (y) { y = Neg(x) }"),
        **SMALL,
    ),
    Case(
        "expand-multi-head-attention",
        """(float[B,S,8] q, float[B,T,8] k, float[B,T,8] v) => (float[B,S,8] y)
        { y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v) }""",
        {"target": "trt-rtx"},
        target="trt8.6",
        **SMALL,
    ),
    Case(
        "expand-contrib-rotary-embedding",
        ROTARY,
        ROTARY.replace("Embedding(", "Embedding<scale=2.0>("),
        **SMALL,
    ),
    Case(
        "expand-group-query-attention",
        """(float[B,S,32] qkv, int32[B,S] mask) => (float[B,S,16] y, float[B,1,T,8] k, float[B,1,T,8] v)
        <int64[1] axes = {1}, int32 one = {1}> {
            length = Shape<start=1>(mask)
            total = Cast<to=6>(length)
            ones = Min(mask, one)
            count = ReduceSum<keepdims=0>(ones, axes)
            last = Sub(count, one)
            y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(qkv, "", "", "", "", last, total)
        }""",
        own_definition("""GroupQueryAttention <num_heads, kv_num_heads> (qkv, a, b, c, d, last, total) => (y, k, v) {
            wide = Constant<value_ints=[16,8,8]>() at = Constant<value_ints=[1]>()
            y, p, q = Split<axis=2>(qkv, wide) k = Unsqueeze(p, at) v = Unsqueeze(q, at) }"""),
        options={"value_ranges": {"": (1, 3)}},
        **SMALL,
    ),
]

test_rule = rule_tests(CASES)


def draw_mask(d, kind, batch, queries, keys):
    """The first key is always seen."""
    if kind in (2, 3):
        mask = d.rng.integers(0, 2, (batch, queries, keys) if kind == 3 else (batch, keys), np.int32)
        mask[..., 0] = 1
        return Live(mask, (0, 1, 2))
    ends = d.rng.integers(1, keys, batch, np.int32, endpoint=True)
    return kind and Live(ends if kind == "ends" else np.r_[ends, d.rng.integers(0, ends).astype(np.int32)])


MASKS = st.sampled_from([None, "ends", "both", 2, 3])


@seeded(25)
@given(SEEDS, MASKS, st.booleans(), st.booleans(), TARGETS, OPSETS)
def test_attention(seed, mask, causal, cached, target, opset):
    d = Draws(seed)
    batch, count, heads, size, past = d.size(), d.size(), d.size(), d.size(4), d.size(low=0) * cached
    sizes = [heads * size] * 2 + [heads * (size if cached else d.size())]
    bias = d.pick(None, Live(d.floats(d.pick(1, batch), d.pick(1, heads), count, count), (2, 3)))
    inputs = [Live(d.floats(batch, count, 5), (0, 1)), d.floats(5, sum(sizes)), d.floats(sum(sizes))]
    inputs += [draw_mask(d, mask, batch, count, past + count)]
    inputs += [Live(d.floats(2, batch, heads, past, size), (1, 3))] if cached else [None, bias]
    check_node(
        "com.microsoft::Attention",
        inputs,
        1 + cached,
        opset,
        target=target,
        num_heads=heads,
        unidirectional=int(causal and mask != "both"),
        qkv_hidden_sizes=None if sizes[0] == sizes[2] else sizes,
        scale=d.pick(None, 0.3),
        mask_filter_value=d.pick(None, -2.0, -3.4028235e38),
    )


@seeded(30)
@given(SEEDS, MASKS, st.booleans(), st.sampled_from(["plain", "past", "cached"]), TARGETS, OPSETS)
def test_multi_head_attention(seed, mask, causal, form, target, opset):
    d = Draws(seed)
    batch, count, heads, size, past = d.size(), d.size(), d.size(), d.size(4), d.size() * (form == "past")
    keys, v_size = (count, size) if past else (d.size(4), d.size())
    hidden = d.pick((0, 1), (0, 1, 2)) if form == "plain" else (0, 1)
    inputs = [Live(d.floats(batch, count, heads * size), hidden)]
    for channels in (size, size if form == "cached" else v_size):
        cached = Live(d.floats(batch, heads, keys, channels), (0, 2))
        inputs.append(cached if form == "cached" else Live(d.floats(batch, keys, heads * channels), hidden))
    shift = d.floats(heads * (2 * size + (size if form == "cached" else v_size)))
    inputs += [d.pick(None, shift) if len(hidden) == 2 else None]
    inputs += [draw_mask(d, "ends" if mask == "both" else mask, batch, count, past + keys)]
    inputs += [d.pick(None, Live(d.floats(d.pick(1, batch), heads, count, past + keys), (2, 3)))]
    inputs += [Live(d.floats(batch, heads, past, size), (0, 2)) for _ in range(2 * bool(past))]
    settings = {"num_heads": heads, "unidirectional": int(causal), "scale": d.pick(None, 2.0)}
    check_node("com.microsoft::MultiHeadAttention", inputs, 3 if past else 1, opset, target=target, **settings)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_are_the_separate_ones(packed):
    parts = Draws(0).floats(3, 2, 5, 3, 4)
    separate = [Live(part.reshape(2, 5, 12)) for part in parts]
    inputs = [*separate[: 3 - packed], Live(np.stack(parts[-packed:], 3))]
    (plain, plain_feed), (model, feed) = (
        model_of("com.microsoft::MultiHeadAttention", each, num_heads=3) for each in (separate, inputs)
    )
    got = harness.runner(harness.rewrite(model).model)(feed)
    np.testing.assert_allclose(got, harness.runner(plain)(plain_feed), atol=1e-6)


@seeded(20)
@given(SEEDS, st.booleans(), st.booleans(), st.sampled_from([np.float32, np.float16]), TARGETS, OPSETS)
def test_rotary_embedding(seed, interleaved, partial, dtype, target, opset):
    d = Draws(seed, dtype)
    batch, count, heads, half = d.size(), d.size(), d.size(), d.size()
    size = 2 * half + 2 * partial
    x = d.pick(Live(d.floats(batch, count, heads * size), (0, 1)), Live(d.floats(batch, heads, count, size), (0, 2)))
    at = d.pick(Live(np.int64([d.size()]), ()), Live(d.rng.integers(0, 8, (batch, count)), (0, 1)))
    settings = {"num_heads": heads, "rotary_embedding_dim": 2 * half} if partial else {}
    inputs = [x, at, d.floats(8, half), d.floats(8, half)]
    check_node("com.microsoft::RotaryEmbedding", inputs, 1, opset, target=target, interleaved=interleaved, **settings)


@seeded(40)
@given(SEEDS, st.sampled_from(["prompt", "token", "chunk"]), st.booleans(), st.booleans(), TARGETS, OPSETS)
def test_group_query_attention(seed, step, packed, rotary, target, opset):
    d = Draws(seed, np.float32 if seed % 4 else np.float16)
    batch, count = 1 if step == "chunk" else d.size(), 1 if step == "token" else d.size(4, 2)
    shared, size, cached = d.size(2), 16 * d.size(2), 0 if step == "prompt" else d.size(4)
    heads, total = shared * d.size(), cached + count
    lengths = d.rng.integers(1 if step != "chunk" else total, total, batch, np.int32, endpoint=True)
    widths = [heads + 2 * shared, 0, 0] if packed else [heads, shared, shared]
    inputs = [Live(d.floats(batch, count, width * size), (0, 1)) if width else None for width in widths]
    room = d.pick(cached, total + 2)
    inputs += [Live(d.floats(batch, shared, room, size), (0, 2)) for _ in "kv"]
    inputs += [Live(lengths - 1), Live(np.array(total, np.int32))]
    inputs += [d.floats(12, 8) if rotary else None for _ in range(2)]
    inputs += [d.pick(None, Live(d.rng.integers(0, 8, (batch, count)), (0, 1))) if rotary else None]
    inputs += [d.pick(None, Live(d.floats(batch, 1, count, total), (0, 2, 3))), d.pick(None, None, d.floats(heads))]
    check_node(
        "com.microsoft::GroupQueryAttention",
        inputs,
        3,
        opset,
        target=target,
        num_heads=heads,
        kv_num_heads=shared,
        do_rotary=rotary,
        rotary_interleaved=d.pick(0, 1),
        local_window_size=d.pick(None, -1, 1, 2),
        softcap=d.pick(None, 0.0, 0.5),
        smooth_softmax=d.pick(None, 0, 1),
        scale=d.pick(None, 0.7),
    )


@pytest.mark.parametrize("attribute", ["sliding_window_cache", "qk_output", "a_later_feature"])
def test_an_attribute_that_is_not_understood_is_a_blocker(attribute):
    inputs = [Live(Draws(0).floats(1, 2, 24)), *[None] * 4, np.int32([1]), np.int32(2)]
    found = reasons("com.microsoft::GroupQueryAttention", inputs, 3, num_heads=1, kv_num_heads=1, **{attribute: 1})
    assert f"`{attribute}` = 1 is not supported" in found
