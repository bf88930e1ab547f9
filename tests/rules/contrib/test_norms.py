import numpy as np
from dice import TARGETS, Static, check_unbounded, drawn, with_weights
from harness import own_definition, rule_tests, with_plugin
from models.contrib import VECTORS, case

CASES = [
    case(
        "expand-skip-layer-norm",
        "r = Relu(x) y = com.microsoft.SkipLayerNormalization(x, r, g, b)",
        near_miss=own_definition("SkipLayerNormalization (x, r, g, b) => (y) { y = Add(x, r) }"),
        opset=11,
    ),
    case(
        "expand-simplified-layer-norm",
        "y = SimplifiedLayerNormalization<epsilon=0.00001>(x, g)",
        near_miss={"target": "trt-rtx"},
        target="trt10.3",
    ),
    case(
        "expand-skip-simplified-layer-norm",
        "r = Relu(x) y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.00001>(x, r, g)",
        near_miss={"target": "trt-rtx"},
        target="trt8.6",
    ),
    case(
        "expand-embed-layer-norm",
        'y, lengths = com.microsoft.EmbedLayerNormalization(ids, "", w, p, "", g, b, mask)',
        f"{VECTORS}, float[2,4] w = {{1,2,3,5,0,-1,4,2}}, float[2,4] p = {{0,1,0,2,3,1,0,-2}}",
        "(int32[B,2] ids, int32[B,2] mask) => (float[B,2,4] y, int32[B] lengths)",
        with_plugin("EmbedLayerNormalization"),
        options={"value_ranges": {"": (0, 1)}},
    ),
]
test_rule = rule_tests(CASES)

FLOATS = [np.float32, np.float16]


@drawn(16)
def test_skip_norms(dice):
    simplified = dice.flip()
    gives_sum = dice.flip()
    dtype = dice.pick(*FLOATS)
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    dice.dtype = dtype
    shape, size = (
        (dice.number(1, 3), dice.number(1, 3), 6),
        dice.pick(1, 400),
    )  # the square of the larger is beyond FP16
    skip = dice.floats(dice.pick(shape, shape[1:], (1, *shape[1:])))
    vectors = [dice.pick(None, dice.floats([6])) for _ in range(2 - simplified)]
    inputs = [Static(dice.floats(shape) * size, (0, 1)), Static(skip, 1), dice.floats([6]), *vectors]
    name = f"com.microsoft::Skip{'Simplified' * simplified}LayerNormalization"
    outputs = [True, False, False, True] if gives_sum else 1
    check_unbounded(
        None, *with_weights(name, inputs, outputs=outputs, opset=opset, epsilon=dice.pick(None, 0.1)), target=target
    )


@drawn(10)
def test_simplified_norm(dice):
    axis = dice.number(-3, 2)
    dtype = dice.pick(*FLOATS)
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    dice.dtype = dtype
    x = dice.floats([dice.number(1, 3), dice.number(1, 3), 4]) * dice.pick(1, 400)
    inputs = [Static(x, 1), dice.floats(x.shape[axis:])]
    check_unbounded(
        None,
        *with_weights("SimplifiedLayerNormalization", inputs, opset=opset, axis=axis, epsilon=dice.pick(None, 0.1)),
        target=target,
    )


@drawn(12)
def test_embed_norm(dice):
    segmented = dice.flip()
    masked = dice.flip()
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    shape = dice.number(1, 3), dice.number(1, 4)

    def ids(count, rows=shape[0]):
        return Static(dice.rng.integers(0, count, (rows, shape[1]), np.int32), (0, 1))

    inputs = [ids(9), ids(2) if segmented else None, dice.floats([9, 6]), dice.floats([5, 6])]
    inputs += [
        dice.floats([2, 6]) if segmented else None,
        dice.floats([6]),
        dice.floats([6]),
        ids(2) if masked else None,
    ]
    inputs += [dice.pick(None, ids(5), ids(5, 1))]
    check_unbounded(
        None,
        *with_weights("com.microsoft::EmbedLayerNormalization", inputs, outputs=dice.number(2, 3), opset=opset),
        target=target,
    )
