import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, declined, drawn, with_weights
from harness import Case, own_definition, rule_tests

VECTORS = "float[4] g = {0.5,-1,2,1}, float[4] b = {0.1,0,-0.3,1}"


def case(rule, nodes, constants=VECTORS, ports="(float[B,S,4] x) => (float[B,S,4] y)", near_miss=None, **fields):
    text = f"{ports} <{constants}> {{ {nodes} }}"
    return Case(rule, text, near_miss, scopes=("top", "if", "loop"), builds=("top",), **fields)


CASES = [
    case(
        "expand-bias-gelu",
        "y = com.microsoft.BiasGelu(x, b)",
        near_miss=own_definition("BiasGelu (x, b) => (y) { y = Add(x, b) }"),
    ),
    case(
        "expand-fast-gelu",
        "y = com.microsoft.FastGelu(x, b)",
        near_miss=own_definition("FastGelu (x, b) => (y) { y = Add(x, b) }"),
    ),
    case("expand-quick-gelu", "y = com.microsoft.QuickGelu(x)", near_miss={"target": "qnn-htp"}),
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
        own_definition("""EmbedLayerNormalization (ids, s, w, p, t, g, b, mask) => (y, n)
            { y = Gather(w, ids) r = Constant<value_ints=[1]>() n = ReduceSum<keepdims=0>(mask, r) }"""),
        options={"value_ranges": {"": (0, 1)}},
    ),
    case(
        "expand-fused-matmul",
        "y = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, x)",
        ports="(float[B,S,4] x) => (float[B,S,S] y)",
        near_miss={"target": "qnn-htp"},
    ),
    case(
        "expand-fused-conv",
        'y = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 0.5]>(x, w)',
        "float[1,1,1,2] w = {1,-2}",
        "(float[B,1,H,4] x) => (float[B,1,H,3] y)",
        own_definition("FusedConv <activation, activation_params> (x, w) => (y) { y = Conv(x, w) }"),
    ),
    case(
        "expand-fused-gemm",
        'y = com.microsoft.FusedGemm<activation="Relu", transB=1>(x, w)',
        "float[1,4] w = {1,-2,3,0}",
        "(float[B,4] x) => (float[B,1] y)",
        own_definition("FusedGemm <activation, transB> (x, w) => (y) { y = Gemm<transB=1>(x, w) }"),
    ),
]

test_rule = rule_tests(CASES)

FLOATS = [np.float32, np.float16]


@drawn(16)
def test_gelus(dice):
    name = dice.pick("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    dtype = dice.pick(*FLOATS)
    target = dice.pick(*TARGETS)
    opset = dice.pick(11, 14, 18, 23)
    dice.dtype = dtype
    x = Static(dice.floats([dice.number(1, 3), 5]) * dice.pick(1, 5, 100), 1)
    bias = {"BiasGelu": dice.floats([5]), "FastGelu": dice.pick(None, dice.floats([5]))}.get(name)
    alpha = dice.pick(None, 1.0, -0.5) if name == "QuickGelu" else None
    check_unbounded(None, *with_weights(f"com.microsoft::{name}", [x, bias], opset=opset, alpha=alpha), target=target)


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


@drawn(16)
def test_fused_matmul(dice):
    flags = [dice.number(0, 1) for _ in range(4)]
    rank = dice.number(3, 4)
    batch, operands = (2, 3)[: rank - 2], []
    for matrix, (across, inside) in zip([(4, 5), (5, 6)], [flags[:2], flags[2:]], strict=True):
        rows, columns = matrix[::-1] if across else matrix
        operands.append(Static(dice.floats([*((rows, *batch) if inside else (*batch, rows)), columns]), 1))
    settings = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], flags, strict=True))
    check_unbounded(
        None, *with_weights("com.microsoft::FusedMatMul", operands, alpha=dice.pick(None, -0.5), **settings)
    )


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.3]), ("Clip", [-0.2, 0.4]), ("HardSigmoid", [0.4, 0.3])],
)
def test_fused_conv(activation, parameters):
    dice = Dice(len(activation))
    inputs = [
        Static(dice.floats([2, 4, 5, 5]), (0, 2)),
        dice.floats([6, 2, 3, 3]),
        dice.floats([6]),
        Static(dice.floats([2, 6, 3, 5]), 1),
    ]
    settings = {"group": 2, "pads": [1] * 4, "strides": [2, 1], "activation_params": parameters}
    check_unbounded(
        None,
        *with_weights("com.microsoft::FusedConv", inputs, opset=dice.pick(10, 18), activation=activation, **settings),
    )


def test_fused_gemm_keeps_the_parameters_of_its_activation():
    dice = Dice(0)
    inputs = [Static(dice.floats([4, 3]), (1,)), dice.floats([4, 5]), dice.floats([5])]
    settings = {"activation_alpha": 0.4, "activation_beta": 0.1, "alpha": 2.0, "beta": 0.5, "transA": 1}
    check_unbounded(None, *with_weights("com.microsoft::FusedGemm", inputs, activation="HardSigmoid", **settings))
    assert "'ScaledTanh' is not supported" in declined(
        with_weights("com.microsoft::FusedGemm", inputs, activation="ScaledTanh")[0]
    )


def test_tensorrt_rtx_keeps_the_plain_forms_that_it_reads():
    dice = Dice(0)
    x, y, z = (Static(dice.floats([2, 3, 8]), (0, 1)) for _ in range(3))
    for operator, inputs, settings in [
        ("com.microsoft::Gelu", [x], {}),
        ("com.microsoft::MultiHeadAttention", [x, y, z], {"num_heads": 2}),
        ("com.microsoft::SkipSimplifiedLayerNormalization", [x, y, dice.floats([8])], {"epsilon": 1e-5}),
        ("SimplifiedLayerNormalization", [x, dice.floats([8])], {"epsilon": 1e-5}),
    ]:
        name = operator.rpartition(":")[2]
        assert check_unbounded(None, *with_weights(operator, inputs, **settings), builds=True).operators == [name]
        assert (
            name not in check_unbounded(None, *with_weights(operator, inputs, **settings), target="trt11.0").operators
        )
