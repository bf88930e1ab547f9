import pytest
from dice import Dice, Static, check_unbounded, declined, drawn, with_weights
from harness import own_definition, rule_tests
from models.contrib import case

CASES = [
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
