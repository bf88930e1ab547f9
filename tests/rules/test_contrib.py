import numpy as np
import pytest
from harness import Case, own_definition, rule_tests
from hypothesis import given
from hypothesis import strategies as st
from single_node import OPSETS, SEEDS, TARGETS, Draws, Live, check_node, reasons, seeded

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

FLOATS = st.sampled_from([np.float32, np.float16])


@seeded(16)
@given(SEEDS, st.sampled_from(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"]), FLOATS, TARGETS, OPSETS)
def test_gelus(seed, name, dtype, target, opset):
    d = Draws(seed, dtype)
    x = Live(d.floats(d.size(), 5) * d.pick(1, 5, 100))
    bias = {"BiasGelu": d.floats(5), "FastGelu": d.pick(None, d.floats(5))}.get(name)
    alpha = d.pick(None, 1.0, -0.5) if name == "QuickGelu" else None
    check_node(f"com.microsoft::{name}", [x, bias], 1, opset, target=target, alpha=alpha)


@seeded(16)
@given(SEEDS, st.booleans(), st.booleans(), FLOATS, TARGETS, OPSETS)
def test_skip_norms(seed, simplified, gives_sum, dtype, target, opset):
    d = Draws(seed, dtype)
    shape, size = (d.size(), d.size(), 6), d.pick(1, 400)  # the square of the larger is beyond FP16
    skip = d.floats(*d.pick(shape, shape[1:], (1, *shape[1:])))
    vectors = [d.pick(None, d.floats(6)) for _ in range(2 - simplified)]
    inputs = [Live(d.floats(*shape) * size, (0, 1)), Live(skip), d.floats(6), *vectors]
    name = f"com.microsoft::Skip{'Simplified' * simplified}LayerNormalization"
    outputs = [True, False, False, True] if gives_sum else 1
    check_node(name, inputs, outputs, opset, target=target, epsilon=d.pick(None, 0.1))


@seeded(10)
@given(SEEDS, st.integers(-3, 2), FLOATS, TARGETS, OPSETS)
def test_simplified_norm(seed, axis, dtype, target, opset):
    d = Draws(seed, dtype)
    x = d.floats(d.size(), d.size(), 4) * d.pick(1, 400)
    inputs = [Live(x), d.floats(*x.shape[axis:])]
    check_node("SimplifiedLayerNormalization", inputs, 1, opset, target=target, axis=axis, epsilon=d.pick(None, 0.1))


@seeded(12)
@given(SEEDS, st.booleans(), st.booleans(), TARGETS, OPSETS)
def test_embed_norm(seed, segmented, masked, target, opset):
    d = Draws(seed)
    shape = d.size(), d.size(4)

    def ids(count, rows=shape[0]):
        return Live(d.rng.integers(0, count, (rows, shape[1]), np.int32), (0, 1))

    inputs = [ids(9), ids(2) if segmented else None, d.floats(9, 6), d.floats(5, 6)]
    inputs += [d.floats(2, 6) if segmented else None, d.floats(6), d.floats(6), ids(2) if masked else None]
    inputs += [d.pick(None, ids(5), ids(5, 1))]
    check_node("com.microsoft::EmbedLayerNormalization", inputs, d.size(3, 2), opset, target=target)


@seeded(16)
@given(SEEDS, st.lists(st.integers(0, 1), min_size=4, max_size=4), st.integers(3, 4))
def test_fused_matmul(seed, flags, rank):
    d = Draws(seed)
    batch, operands = (2, 3)[: rank - 2], []
    for matrix, (across, inside) in zip([(4, 5), (5, 6)], [flags[:2], flags[2:]], strict=True):
        rows, columns = matrix[::-1] if across else matrix
        operands.append(Live(d.floats(*((rows, *batch) if inside else (*batch, rows)), columns)))
    settings = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], flags, strict=True))
    check_node("com.microsoft::FusedMatMul", operands, alpha=d.pick(None, -0.5), **settings)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [("Relu", None), ("Tanh", None), ("LeakyRelu", [0.3]), ("Clip", [-0.2, 0.4]), ("HardSigmoid", [0.4, 0.3])],
)
def test_fused_conv(activation, parameters):
    d = Draws(len(activation))
    inputs = [Live(d.floats(2, 4, 5, 5), (0, 2)), d.floats(6, 2, 3, 3), d.floats(6), Live(d.floats(2, 6, 3, 5))]
    settings = {"group": 2, "pads": [1] * 4, "strides": [2, 1], "activation_params": parameters}
    check_node("com.microsoft::FusedConv", inputs, 1, d.pick(10, 18), activation=activation, **settings)


def test_fused_gemm_keeps_the_parameters_of_its_activation():
    d = Draws(0)
    inputs = [Live(d.floats(4, 3), (1,)), d.floats(4, 5), d.floats(5)]
    settings = {"activation_alpha": 0.4, "activation_beta": 0.1, "alpha": 2.0, "beta": 0.5, "transA": 1}
    check_node("com.microsoft::FusedGemm", inputs, activation="HardSigmoid", **settings)
    assert "'ScaledTanh' is not supported" in reasons("com.microsoft::FusedGemm", inputs, activation="ScaledTanh")


def test_tensorrt_rtx_keeps_the_plain_forms_that_it_reads():
    d = Draws(0)
    x, y, z = (Live(d.floats(2, 3, 8), (0, 1)) for _ in range(3))
    for operator, inputs, settings in [
        ("com.microsoft::Gelu", [x], {}),
        ("com.microsoft::MultiHeadAttention", [x, y, z], {"num_heads": 2}),
        ("com.microsoft::SkipSimplifiedLayerNormalization", [x, y, d.floats(8)], {"epsilon": 1e-5}),
        ("SimplifiedLayerNormalization", [x, d.floats(8)], {"epsilon": 1e-5}),
    ]:
        name = operator.rpartition(":")[2]
        assert check_node(operator, inputs, builds=True, **settings).operators == [name]
        assert name not in check_node(operator, inputs, target="trt11.0", **settings).operators
