import harness
import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, drawn, with_weights
from harness import Case, rule_tests

SMALL = {"builds": ("top",), "scopes": ("top", "loop", "function")}

CASES = [
    Case(
        "expand-contrib-attention",
        """(float[B,S,2] x, int32[B,S] mask) => (float[B,S,2] y)
        <float[2,6] w = {1,2,-1,0,3,1,0,-2,1,1,-1,2}, float[6] b = {0,1,0,-1,2,0}>
        { y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, mask) }""",
        lambda case: case.text.replace("unidirectional=1", "unidirectional=1, past_present_share_buffer=1"),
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
