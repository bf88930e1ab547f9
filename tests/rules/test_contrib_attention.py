import harness
import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, declined, drawn, with_weights
from harness import Case, own_definition, rule_tests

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


def draw_mask(dice, kind, batch, queries, keys):
    """The first key is always seen."""
    if kind in (2, 3):
        mask = dice.rng.integers(0, 2, (batch, queries, keys) if kind == 3 else (batch, keys), np.int32)
        mask[..., 0] = 1
        return Static(mask, (0, 1, 2))
    ends = dice.rng.integers(1, keys, batch, np.int32, endpoint=True)
    return kind and Static(ends if kind == "ends" else np.r_[ends, dice.rng.integers(0, ends).astype(np.int32)], 1)


MASKS = [None, "ends", "both", 2, 3]


@drawn(25)
def test_attention(dice):
    mask = dice.pick(*MASKS)
    causal = dice.flip()
    cached = dice.flip()
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    batch, count, heads, size, past = (
        dice.number(1, 3),
        dice.number(1, 3),
        dice.number(1, 3),
        dice.number(1, 4),
        dice.number(0, 3) * cached,
    )
    sizes = [heads * size] * 2 + [heads * (size if cached else dice.number(1, 3))]
    bias = dice.pick(None, Static(dice.floats([dice.pick(1, batch), dice.pick(1, heads), count, count]), (2, 3)))
    inputs = [Static(dice.floats([batch, count, 5]), (0, 1)), dice.floats([5, sum(sizes)]), dice.floats([sum(sizes)])]
    inputs += [draw_mask(dice, mask, batch, count, past + count)]
    inputs += [Static(dice.floats([2, batch, heads, past, size]), (1, 3))] if cached else [None, bias]
    check_unbounded(
        None,
        *with_weights(
            "com.microsoft::Attention",
            inputs,
            outputs=1 + cached,
            opset=opset,
            num_heads=heads,
            unidirectional=int(causal and mask != "both"),
            qkv_hidden_sizes=None if sizes[0] == sizes[2] else sizes,
            scale=dice.pick(None, 0.3),
            mask_filter_value=dice.pick(None, -2.0, -3.4028235e38),
        ),
        target=target,
    )


@drawn(30)
def test_multi_head_attention(dice):
    mask = dice.pick(*MASKS)
    causal = dice.flip()
    form = dice.pick("plain", "past", "cached")
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    batch, count, heads, size, past = (
        dice.number(1, 3),
        dice.number(1, 3),
        dice.number(1, 3),
        dice.number(1, 4),
        dice.number(1, 3) * (form == "past"),
    )
    keys, v_size = (count, size) if past else (dice.number(1, 4), dice.number(1, 3))
    hidden = dice.pick((0, 1), (0, 1, 2)) if form == "plain" else (0, 1)
    inputs = [Static(dice.floats([batch, count, heads * size]), hidden)]
    for channels in (size, size if form == "cached" else v_size):
        cached = Static(dice.floats([batch, heads, keys, channels]), (0, 2))
        inputs.append(cached if form == "cached" else Static(dice.floats([batch, keys, heads * channels]), hidden))
    shift = dice.floats([heads * (2 * size + (size if form == "cached" else v_size))])
    inputs += [dice.pick(None, shift) if len(hidden) == 2 else None]
    inputs += [draw_mask(dice, "ends" if mask == "both" else mask, batch, count, past + keys)]
    inputs += [dice.pick(None, Static(dice.floats([dice.pick(1, batch), heads, count, past + keys]), (2, 3)))]
    inputs += [Static(dice.floats([batch, heads, past, size]), (0, 2)) for _ in range(2 * bool(past))]
    settings = {"num_heads": heads, "unidirectional": int(causal), "scale": dice.pick(None, 2.0)}
    check_unbounded(
        None,
        *with_weights("com.microsoft::MultiHeadAttention", inputs, outputs=3 if past else 1, opset=opset, **settings),
        target=target,
    )


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_are_the_separate_ones(packed):
    parts = Dice(0).floats([3, 2, 5, 3, 4])
    separate = [Static(part.reshape(2, 5, 12), 1) for part in parts]
    inputs = [*separate[: 3 - packed], Static(np.stack(parts[-packed:], 3), 1)]
    (plain, plain_feed), (model, feed) = (
        with_weights("com.microsoft::MultiHeadAttention", each, num_heads=3) for each in (separate, inputs)
    )
    got = harness.runner(harness.rewrite(model).model)(feed)
    np.testing.assert_allclose(got, harness.runner(plain)(plain_feed), atol=1e-6)


@drawn(20)
def test_rotary_embedding(dice):
    interleaved = dice.flip()
    partial = dice.flip()
    dtype = dice.pick(np.float32, np.float16)
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    dice.dtype = dtype
    batch, count, heads, half = dice.number(1, 3), dice.number(1, 3), dice.number(1, 3), dice.number(1, 3)
    size = 2 * half + 2 * partial
    x = dice.pick(
        Static(dice.floats([batch, count, heads * size]), (0, 1)),
        Static(dice.floats([batch, heads, count, size]), (0, 2)),
    )
    at = dice.pick(Static(np.int64([dice.number(1, 3)])), Static(dice.rng.integers(0, 8, (batch, count)), (0, 1)))
    settings = {"num_heads": heads, "rotary_embedding_dim": 2 * half} if partial else {}
    inputs = [x, at, dice.floats([8, half]), dice.floats([8, half])]
    check_unbounded(
        None,
        *with_weights("com.microsoft::RotaryEmbedding", inputs, opset=opset, interleaved=interleaved, **settings),
        target=target,
    )


@drawn(40)
def test_group_query_attention(dice):
    step = dice.pick("prompt", "token", "chunk")
    packed = dice.flip()
    rotary = dice.flip()
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    dice.dtype = dice.pick(*[np.float32] * 3, np.float16)
    batch, count = 1 if step == "chunk" else dice.number(1, 3), 1 if step == "token" else dice.number(2, 4)
    shared, size, cached = dice.number(1, 2), 16 * dice.number(1, 2), 0 if step == "prompt" else dice.number(1, 4)
    heads, total = shared * dice.number(1, 3), cached + count
    lengths = dice.rng.integers(1 if step != "chunk" else total, total, batch, np.int32, endpoint=True)
    widths = [heads + 2 * shared, 0, 0] if packed else [heads, shared, shared]
    inputs = [Static(dice.floats([batch, count, width * size]), (0, 1)) if width else None for width in widths]
    room = dice.pick(cached, total + 2)
    inputs += [Static(dice.floats([batch, shared, room, size]), (0, 2)) for _ in "kv"]
    inputs += [Static(lengths - 1, 1), Static(np.array(total, np.int32), 1)]
    inputs += [dice.floats([12, 8]) if rotary else None for _ in range(2)]
    inputs += [dice.pick(None, Static(dice.rng.integers(0, 8, (batch, count)), (0, 1))) if rotary else None]
    inputs += [
        dice.pick(None, Static(dice.floats([batch, 1, count, total]), (0, 2, 3))),
        dice.pick(None, None, dice.floats([heads])),
    ]
    check_unbounded(
        None,
        *with_weights(
            "com.microsoft::GroupQueryAttention",
            inputs,
            outputs=3,
            opset=opset,
            num_heads=heads,
            kv_num_heads=shared,
            do_rotary=rotary,
            rotary_interleaved=dice.pick(0, 1),
            local_window_size=dice.pick(None, -1, 1, 2),
            softcap=dice.pick(None, 0.0, 0.5),
            smooth_softmax=dice.pick(None, 0, 1),
            scale=dice.pick(None, 0.7),
        ),
        target=target,
    )


@pytest.mark.parametrize("attribute", ["sliding_window_cache", "qk_output", "a_later_feature"])
def test_an_attribute_that_is_not_understood_is_a_blocker(attribute):
    inputs = [Static(Dice(0).floats([1, 2, 24]), 1), *[None] * 4, np.int32([1]), np.int32(2)]
    found = declined(
        with_weights(
            "com.microsoft::GroupQueryAttention", inputs, outputs=3, num_heads=1, kv_num_heads=1, **{attribute: 1}
        )[0]
    )
    assert f"`{attribute}` = 1 is not supported" in found
