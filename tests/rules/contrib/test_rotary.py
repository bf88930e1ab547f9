import numpy as np
from dice import TARGETS, Static, check_unbounded, drawn, with_weights
from harness import Case, rule_tests

SMALL = {"builds": ("top",), "scopes": ("top", "loop", "function")}
ROTARY = """(float[B,2,8] x) => (float[B,2,8] y)
    <int64[1] at = {1}, float[3,2] cos = {1,1,0.5,0.9,-0.4,0.8}, float[3,2] sin = {0,0,0.8,0.3,0.9,0.6}>
    { y = com.microsoft.RotaryEmbedding(x, at, cos, sin) }"""

CASES = [
    Case(
        "expand-contrib-rotary-embedding",
        ROTARY,
        ROTARY.replace("Embedding(", "Embedding<scale=2.0>("),
        **SMALL,
    ),
]
test_rule = rule_tests(CASES)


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
