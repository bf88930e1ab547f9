import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, drawn, with_weights
from harness import own_definition, rule_tests
from models.quantized import between, case, weights
from onnx.helper import make_attribute

TWO_COLUMNS = "{ at = Constant<value_ints=[0,1]>() y = Gather<axis=2>(x, at) }"

CASES = [
    case(
        "expand-qlinear-arithmetic",
        between("com.microsoft.QLinearAdd(q, s, u, q, s, mid, s, u)"),
        miss=own_definition("""QLinearAdd (a, s, z, b, t, p, u, q) => (y)
            { c = DequantizeLinear(a, s, z) e = DequantizeLinear(b, t, p)
              f = Add(c, e) y = QuantizeLinear(f, u, q) }"""),
    ),
    case(
        "move-channels-first",
        between("com.microsoft.QLinearConv<channels_last=1>(q, s, u, kernel, s, z, s, u)"),
        "(float[B,H,3,1] x) => (float[B,H,2,1] y)",
        miss=own_definition(
            f"QLinearConv <channels_last> (x, s, z, w, t, p, u, q) => (y) {TWO_COLUMNS}", reference=True
        ),
        opset=19,
        scopes=["top"],
    ),
    case(
        "move-channels-first",
        between("com.microsoft.NhwcMaxPool<kernel_shape=[1,2]>(q)"),
        "(float[B,H,3,2] x) => (float[B,H,2,2] y)",
        id="pool",
        miss=own_definition(f"NhwcMaxPool <kernel_shape> (x) => (y) {TWO_COLUMNS}", reference=True),
        opset=19,
        scopes=["top"],
    ),
    case(
        "expand-dynamic-quantize-lstm",
        """wx = Constant<value = uint8[1,2,4] {3,200,128,77,90,140,255,0}>()
        wh = Constant<value = uint8[1,1,4] {100,20,180,128}>()
        t = Constant<value = float[1,4] {0.01,0.004,0.02,0.008}>() p = Constant<value = uint8[1,4] {120,120,120,120}>()
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size=1>(x, wx, wh, "", "", "", "", "", t, p, t, p)""",
        "(float[T,B,2] x) => (float[T,1,B,1] y)",
        miss={"options": {}},
        options={"enable": ["expand-dynamic-quantize-lstm"]},
        scopes=["top"],
    ),
]
test_rule = rule_tests(CASES)

BYTES = [np.int8, np.uint8]
LAYERS = {
    "Add": {},
    "Mul": {},
    "Concat": {"axis": -2},
    "Where": {},
    "Sigmoid": {},
    "LeakyRelu": {"alpha": 0.3},
    "GlobalAveragePool": {"channels_last": 0},
    "GlobalAveragePool ": {"channels_last": 1},
    "AveragePool": {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "strides": [2, 1]},
    "AveragePool ": {"kernel_shape": [2, 2], "channels_last": 1, "count_include_pad": 1, "pads": [1] * 4},
    "Softmax": {"axis": -1, "opset": 13},
    "Softmax ": {"axis": 1, "opset": 13},
    "Softmax  ": {"axis": 2, "opset": 11},
}
LAYER_RULES = {
    "Concat": "expand-qlinear-concat",
    "Where": "expand-qlinear-where",
    "Sigmoid": "expand-qlinear-activation",
    "LeakyRelu": "expand-qlinear-activation",
    "GlobalAveragePool": "expand-qlinear-global-pool",
    "AveragePool": "expand-qlinear-pool",
    "Softmax": "expand-qlinear-softmax",
}


@drawn(3)
def test_qlinear_layers_are_within_one_step(dice):
    dtype = dice.pick(*BYTES)
    target = dice.pick(*TARGETS)
    for name, attributes in LAYERS.items():
        name = name.strip()
        a, b = ([Static(dice.codes(dtype, [2, 3, 4, 5]), 1), dice.scales(), dice.codes(dtype)] for _ in "ab")
        y = (
            [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
            if name == "Softmax"
            else [dice.scales(), dice.codes(dtype)]
        )
        inputs = {"Add": a + b + y, "Mul": a + b + y, "Concat": y + a + b, "Where": [dice.floats([5]) > 0, *a, *b, *y]}
        model, feed = with_weights(f"com.microsoft::QLinear{name}", inputs.get(name, a + y), opset=dice.pick(11, 18))
        model.graph.node[0].attribute.extend(make_attribute(*each) for each in attributes.items())
        check_unbounded(LAYER_RULES.get(name), model, feed, target=target, steps=1)


@pytest.mark.parametrize("name", ["AveragePool", "GlobalAveragePool"])
def test_averages_break_ties_as_the_original_does(name):
    dice = Dice(0)
    x, grid = Static(dice.codes(np.uint8, [2, 200, 4, 4]), (0, 2)), [dice.scales(), np.uint8(77)]
    settings = {"kernel_shape": [3, 2], "strides": [2, 1]} if name == "AveragePool" else {"channels_last": 0}
    check_unbounded(
        None, *with_weights(f"com.microsoft::QLinear{name}", [x, *grid, *grid], **settings), steps=0, builds=True
    )


@pytest.mark.parametrize("name", ["Add", "Mul"])
@pytest.mark.parametrize("zero", [np.uint8(77), np.int8(0)])
def test_arithmetic_on_round_scales_breaks_ties_as_the_original_does(name, zero):
    dice = Dice(0)
    a, b = ([Static(dice.codes(zero.dtype, [50, 16]), 1), np.float32(scale), zero] for scale in (0.01, 0.05))
    check_unbounded(
        None, *with_weights(f"com.microsoft::QLinear{name}", [*a, *b, np.float32(0.02), zero]), steps=0, builds=not zero
    )


def test_softmax_counts_whole_steps_as_the_original_does():
    x = [Static(Dice(0).codes(np.uint8, [50, 16]), 1), np.float32(0.02), np.uint8(77)]
    model, feed = with_weights("com.microsoft::QLinearSoftmax", [*x, np.float32(1 / 255), np.uint8(0)], axis=-1)
    model.graph.node[0].attribute.append(make_attribute("opset", 13))
    check_unbounded(None, model, feed, steps=0)


@drawn(6)
def test_quantized_attention(dice):
    dtype = dice.pick(*BYTES)
    cached = dice.flip()
    columns = dice.pick((), (12,))
    inputs = [
        Static(dice.codes(np.uint8, [2, 3, 4]), (0, 1)),
        weights(dice, dtype, 4, 12),
        dice.floats([12]),
        dice.scales(),
    ]
    inputs += [dice.scales(columns), Static(np.int32([3, 2]), 1), dice.codes(np.uint8), dice.codes(dtype, columns)]
    inputs += [Static(dice.floats([2, 2, 2, 1, 2]), (1, 3))] * cached
    check_unbounded(
        "expand-qattention",
        *with_weights("com.microsoft::QAttention", inputs, outputs=1 + cached, num_heads=2, unidirectional=int(cached)),
    )


def test_quantized_embed_norm():
    dice = Dice(0)
    ids = [Static(dice.rng.integers(0, 2, (2, 3), np.int32), (0, 1)) for _ in range(3)]
    tables = [dice.codes(np.uint8, shape) for shape in [(400, 6), (4, 6), (2, 6), (6,), (6,)]]
    inputs = [*ids[:2], *tables, ids[2], *(dice.scales() for _ in tables), *(dice.codes(np.uint8) for _ in tables)]
    check_unbounded(
        "expand-qembed-layer-norm",
        *with_weights("com.microsoft::QEmbedLayerNormalization", inputs, outputs=2),
        builds=True,
    )
