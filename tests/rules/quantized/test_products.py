import numpy as np
from dice import TARGETS, Dice, Static, check_unbounded, declined, drawn, with_weights
from harness import own_definition, rule_tests
from models.quantized import between, case, weights

ON_HTP = {"target": "qnn-htp"}
IMAGE = "(float[B,1,H,3] x) => (float[B,1,H,2] y)"

CASES = [
    case(
        "expand-conv-integer",
        "q, t, p = DynamicQuantizeLinear(x) n = ConvInteger(q, kernel, p) y = Cast<to=1>(n)",
        IMAGE,
        miss=ON_HTP,
    ),
    case("expand-qlinear-matmul", between("QLinearMatMul(q, s, u, w, s, z, s, u)"), miss=ON_HTP),
    case("expand-qlinear-conv", between("QLinearConv(q, s, u, kernel, s, z, s, u)"), IMAGE, miss=ON_HTP),
    case("expand-qgemm", between("com.microsoft.QGemm<transB=1>(q, s, u, w, s, z, bias, s, u)"), miss=ON_HTP),
    case(
        "split-dynamic-quantize-matmul",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)",
        miss=own_definition("DynamicQuantizeMatMul (x, w, s, z) => (y) { y = Mul(x, s) }"),
    ),
]
test_rule = rule_tests(CASES)

# The pairs of activations and weights that ONNX Runtime has kernels for.
PAIRS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


@drawn(25)
def test_matmul_integer(dice):
    types = dice.pick(*PAIRS)
    length = dice.pick(1, 7, 1024, 2500)
    live = dice.flip()
    target = dice.pick(*TARGETS)
    a, b = (
        dice.codes(types[0], [*dice.pick((), (3,), (2, 3)), length]),
        weights(dice, types[1], *dice.pick((), (2,)), length, 4),
    )
    zeros = [
        dice.pick(None, Static(dice.codes(types[0]), 1)),
        dice.pick(None, dice.codes(types[1], (4,) * (b.ndim == 2))),
    ]
    inputs = [Static(a, range(a.ndim - 1)), Static(b) if live else b, *zeros]
    check_unbounded("expand-matmul-integer", *with_weights("MatMulInteger", inputs), target=target)


def test_a_sum_beyond_24_bits_is_exact():
    a, b = np.full((1, 5001), 255, np.uint8), np.full((5001, 1), 255, np.uint8)
    assert check_unbounded(None, *with_weights("MatMulInteger", [Static(a, 1), b])).operators.count("MatMul") == 5


def test_a_sum_of_too_many_parts_is_a_blocker():
    inputs = [Static(np.zeros(shape, np.uint8)) for shape in ((1, 70000), (70000, 1))]
    assert "over 64 parts" in declined(with_weights("MatMulInteger", inputs)[0])


@drawn(30)
def test_integer_convolutions(dice):
    types = dice.pick(*PAIRS)
    requantizes = dice.flip()
    symmetric = dice.flip()
    target = dice.pick(*TARGETS)
    axes, group = dice.number(1, 2), dice.number(1, 2)
    x = Static(dice.codes(types[0], [2, 3 * group, *[7] * axes]), (0, 2))
    w = weights(dice, types[1], 2 * group, 3, *[dice.number(1, 3)] * axes)
    x_zero = dice.codes(types[0])
    w_zero = types[1](128 * (types[1] == np.uint8)) if symmetric else dice.codes(types[1]) // 4
    padding = dice.pick(
        {"pads": [dice.number(0, 2) for _ in range(2 * axes)], "dilations": [dice.number(1, 2)] * axes}, {}
    )
    settings = {"group": group, "strides": [dice.number(1, 2)] * axes}
    settings |= padding or {"auto_pad": dice.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    if requantizes:
        inputs = [x, dice.scales(), x_zero, w, dice.scales(dice.pick((), (2 * group,))), w_zero, dice.scales() * 5]
        bias = dice.pick(None, dice.rng.integers(-999, 999, 2 * group, np.int32))
        check_unbounded(
            None, *with_weights("QLinearConv", [*inputs, dice.codes(types[0]), bias], **settings), target=target
        )
    else:
        check_unbounded(None, *with_weights("ConvInteger", [x, w, x_zero, w_zero], **settings), target=target)


@drawn(20)
def test_scaled_products(dice):
    types = dice.pick(*PAIRS)
    name = dice.pick("QLinearMatMul", "QGemm", "MatMulIntegerToFloat")
    target = dice.pick(*TARGETS)
    a, b, columns = Static(dice.codes(types[0], [20, 20]), 1), weights(dice, types[1], 20, 20), dice.pick((), (20,))
    left, right = (
        [a, dice.scales(), dice.codes(types[0])],
        [b, dice.scales(columns), dice.codes(types[1], columns) // 4],
    )
    result = [dice.scales() * 5, dice.codes(types[0])]
    if name == "QLinearMatMul":
        check_unbounded(None, *with_weights(name, [*left, *right, *result]), target=target)
    elif name == "QGemm":
        inputs = [*left, *right, dice.pick(None, dice.rng.integers(-999, 999, 20, np.int32)), *dice.pick(result, [])]
        settings = {"transA": dice.pick(0, 1), "transB": dice.pick(0, 1), "alpha": dice.pick(1.0, 0.5)}
        check_unbounded(None, *with_weights("com.microsoft::QGemm", inputs, **settings), target=target)
    else:
        inputs = [item for pair in zip(left, right, strict=True) for item in pair]
        check_unbounded(
            "expand-matmul-integer-to-float",
            *with_weights(f"com.microsoft::{name}", [*inputs, dice.pick(None, dice.floats([20]))]),
            target=target,
            steps=0,
        )


def test_products_come_out_of_dequantize_nodes_as_int8_kernels_need():
    dice = Dice(0)
    inputs = [Static(dice.codes(np.uint8, [2, 64]), 1), weights(dice, np.int8, 64, 64), np.uint8(7)]
    graph = check_unbounded(None, *with_weights("MatMulInteger", inputs)).work.model.graph
    (product,) = (node for node in graph if node.op_type == "MatMul")
    assert [value.producer().op_type for value in product.inputs] == ["DequantizeLinear"] * 2


def test_a_sum_of_unbounded_length_states_its_assumption():
    dice = Dice(0)
    inputs = [Static(dice.codes(np.uint8, [2, 40]), (1,)), Static(dice.codes(np.uint8, [40, 3]), 1), np.uint8(3)]
    (fix,) = (
        fix
        for fix in check_unbounded(None, *with_weights("MatMulInteger", inputs), steps=0).fixes
        if fix.operator == "MatMulInteger"
    )
    assert (fix.rule, fix.grade) == ("assume-short-integer-sum", "exact under a stated assumption")
    assert "1,024 terms" in fix.detail


def test_the_htp_gets_no_integer_sums_in_fp16():
    dice = Dice(0)
    inputs = [Static(dice.codes(np.uint8, [2, 64])), dice.codes(np.uint8, [64, 2])]
    assert "in FP16" in declined(with_weights("MatMulInteger", inputs)[0], target="qnn-htp")
