import numpy as np
from dice import Fixed, Static, check, drawn, one_node
from harness import Case, rewrite, rule_tests

ON = {"enable": ["explicit-pads"]}
CONV = """(float[B,1,H,8] x) => (float[B,1,P,4] y) <float[1,1,2,3] w = {1,2,3,4,5,6}> {
    y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)
}"""
WRAP = '(float[B,T] x) => (float[B,S] y) <int64[4] pads = {0,1,0,1}> { y = Pad<mode="wrap">(x, pads) }'

CASES = [
    Case("explicit-pads", CONV, {"options": {}}, target="trt8.6", opset=17, options=ON, builds=["top"]),
    Case("wrap-pad-by-gather", WRAP, {"target": "trt10.0"}, target="trt8.6", opset=19, builds=["top"]),
]
test_rule = rule_tests(CASES)


@drawn(25)
def test_explicit_pads(dice):
    rank, operator = dice.number(1, 3), dice.pick("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
    kernel, x = dice.numbers(2, 4, rank), dice.floats([2, 2, *dice.numbers(4, 7, rank)])
    inputs = [Static(x, dice.pick(1, x.ndim) if operator == "Conv" else 1)]
    inputs += [Fixed(dice.floats([2, 2, *kernel]))] * operator.startswith("Conv")
    attributes = {"auto_pad": dice.pick("SAME_UPPER", "SAME_LOWER", "VALID"), "strides": dice.numbers(1, 2, rank)}
    check("explicit-pads", *one_node(operator, inputs, kernel_shape=kernel, **attributes), **ON)


def test_a_pool_whose_padding_follows_a_dynamic_size_stays():
    x = np.zeros((1, 1, 5), np.float32)
    model, _ = one_node("MaxPool", [x], kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER")
    assert "explicit-pads" not in rewrite(model, **ON).rules


@drawn(6)
def test_wrap(dice):
    x, pads = dice.floats(dice.numbers(1, 4, 2)), [1, *dice.numbers(0, 6, 3)]
    expected = np.pad(x, np.reshape(pads, (2, 2)).T, "wrap")
    check("wrap-pad-by-gather", *one_node("Pad", [x, Fixed(pads)], mode="wrap"), target="trt8.6", expected=[expected])
