import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, declined, drawn, with_weights
from harness import Case, rule_tests, with_plugin

SMALL = {"builds": ("top",), "scopes": ("top", "loop", "function")}

CASES = [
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
        with_plugin("GroupQueryAttention"),
        options={"value_ranges": {"": (1, 3)}},
        **SMALL,
    ),
]
test_rule = rule_tests(CASES)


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
