import harness
import ml_dtypes
import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check_unbounded, declined, drawn, with_weights
from harness import Case, frozen, own_definition, rule_tests
from onnx.helper import make_attribute

CONSTANTS = """
    float s = {0.01}, int8 z = {0}, uint8 u = {113}, uint8 mid = {128}, uint8 u0 = {0}, int8[2,2] w = {-11,36,69,-90},
    uint8[2,2] uw = {3,200,128,77}, int32[2] bias = {1500,-700}, int8[1,1,1,2] kernel = {87,-96},
    int8 five = {5}, int8[2] small = {15,-7}, int64[4] pads = {0,1,0,0}
"""
TWO_COLUMNS = "{ at = Constant<value_ints=[0,1]>() y = Gather<axis=2>(x, at) }"
ON_HTP = {"target": "qnn-htp"}
OFF_CENTRE, CENTRED = ("mid = {128}", "mid = {113}"), ("u = {113}", "u = {128}")
IMAGE = "(float[B,1,H,3] x) => (float[B,1,H,2] y)"


def case(rule, nodes, ports="(float[B,2] x) => (float[B,2] y)", *, miss, **fields):
    """`miss` is a near miss, or a piece of the text and what replaces it in the near miss."""
    text = f"{ports} <{CONSTANTS}> {{ {nodes} }}"
    near_miss = text.replace(*miss) if isinstance(miss, tuple) else miss
    fields = {"scopes": ("top", "loop", "function"), "builds": ("top",), **fields}
    return Case(rule, text, near_miss, **fields)


def between(operator):
    return f"q = QuantizeLinear(x, s, u) r = {operator} y = DequantizeLinear(r, s, u)"


CASES = [
    case("make-quantization-signed", "q = QuantizeLinear(x, s, mid) y = DequantizeLinear(q, s, mid)", miss=OFF_CENTRE),
    case("make-weights-signed", "v = DequantizeLinear(uw, s, mid) y = MatMul(x, v)", miss=OFF_CENTRE),
    case("fold-quantized-bias", "b = DequantizeLinear(bias, s) y = Add(x, b)", miss=("(bias,", "(small,")),
    case("quantize-in-float", between("Identity(q)"), miss=ON_HTP),
    case(
        "quantize-in-float",
        "q = QuantizeLinear(x, s, u0) y = DequantizeLinear(q, s, u0)",
        id="unsigned",
        miss=("u0 = {0}", "u0 = {128}"),
    ),
    case("dequantize-in-float", "v = DequantizeLinear(uw, s, u) y = MatMul(x, v)", miss=CENTRED),
    case(
        "dequantize-table-first",
        "rows = Gather(uw, ids) y = DequantizeLinear(rows, s, u)",
        "(int64[B] ids) => (float[B,2] y)",
        miss=ON_HTP,
    ),
    case(
        "expand-dynamic-quantize",
        "q, t, p = DynamicQuantizeLinear(x) n = MatMulInteger(q, w, p, z) f = Cast<to=1>(n) y = Mul(f, t)",
        builds=("top", "loop"),
        miss=frozen(x=[[1, -2]]),
    ),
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
        "expand-qlinear-arithmetic",
        between("com.microsoft.QLinearAdd(q, s, u, q, s, mid, s, u)"),
        miss=own_definition("""QLinearAdd (a, s, z, b, t, p, u, q) => (y)
            { c = DequantizeLinear(a, s, z) e = DequantizeLinear(b, t, p)
              f = Add(c, e) y = QuantizeLinear(f, u, q) }"""),
    ),
    case(
        "pad-codes-in-float",
        "q = QuantizeLinear(x, s, z) p = Pad(q, pads, five) y = DequantizeLinear(p, s, z)",
        "(float[B,2] x) => (float[B,3] y)",
        miss=("pads, five", "pads"),
    ),
    case(
        "split-dynamic-quantize-matmul",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z)",
        miss=own_definition("DynamicQuantizeMatMul (x, w, s, z) => (y) { y = Mul(x, s) }"),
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
        "interpolate-bytes-in-float",
        "k = Constant<value_floats=[1.0,1.0,1.7,0.7]>() " + between('Resize<mode="linear">(q, "", k)'),
        "(float[B,1,H,3] x) => (float[B,1,?,2] y)",
        miss=("linear", "nearest"),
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
# The pairs of activations and weights that ONNX Runtime has kernels for.
PAIRS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def weights(dice, dtype, *shape):
    """Signed ones have 7 bits, or ONNX Runtime's sums would saturate on a CPU without VNNI."""
    return dice.codes(dtype, shape) // (2 if dtype == np.int8 else 1)


@drawn(40)
def test_linear_quantization_keeps_every_bit(dice):
    quantizes = dice.flip()
    dtype = dice.pick(np.int8, np.uint8, np.int16, np.uint16)
    granularity = dice.pick("tensor", "axis", "block")
    target = dice.pick(*TARGETS)
    shape, axis = (dice.number(1, 3), 5, dice.number(30, 40) ** 2), dice.pick(1, -2)
    sizes = {"tensor": dice.pick((), (1,)), "axis": (5,), "block": (shape[0], 3, shape[2])}[granularity]
    scale, zero = dice.scales(sizes), dice.codes(dtype, sizes)
    settings = {"axis": axis, "block_size": 2 * (granularity == "block"), "opset": 21}
    if quantizes:
        ties = (dice.rng.integers(-300, 300, shape) / 2 * scale.flat[0]).astype(np.float32)
        check_unbounded(
            None, *with_weights("QuantizeLinear", [Static(ties, 1), scale, zero], **settings), target=target, steps=0
        )
    else:
        check_unbounded(
            None,
            *with_weights("DequantizeLinear", [Static(dice.codes(dtype, shape), 1), scale, zero], **settings),
            target=target,
            steps=0,
        )


@drawn(12)
def test_quantized_weights_stay_small(dice):
    dtype = dice.pick(np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    centred = dice.flip()
    target = dice.pick(*TARGETS)
    info = ml_dtypes.iinfo(dtype)
    zero = np.full(64, (int(info.min) + int(info.max) + 1) // 2).astype(dtype) if centred else dice.codes(dtype, [64])
    inputs = [dice.codes(dtype, [256, 64]), dice.scales([64]), zero]
    result = check_unbounded(None, *with_weights("DequantizeLinear", inputs, opset=21), target=target, steps=0)
    bits = 8 if target == "trt8.6" else info.bits
    assert result.model.ByteSize() < 256 * 64 * bits / 8 + 3000


@drawn(12)
def test_dynamic_quantization_keeps_every_bit(dice):
    centre = dice.pick(-2.0, 0.0, 0.3, 2.0)
    spread = dice.pick(0.0, 1.0, 1e-3)
    target = dice.pick(*TARGETS)
    x = dice.floats([3, 500]) * spread + centre
    check_unbounded(
        None, *with_weights("DynamicQuantizeLinear", [Static(x, (0, 1))], outputs=3, opset=11), target=target, steps=0
    )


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


def test_dynamic_quantization_does_not_hide_nan():
    model, feed = with_weights("DynamicQuantizeLinear", [Static(np.full((1, 384), np.nan, np.float32), 1)], outputs=3)
    assert np.isnan(harness.runner(harness.rewrite(model).model)(feed)[1])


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


def packed_product(dice, bits, block, zeros, length, columns):
    blocks = -(-length // block)
    zero = {
        "packed": dice.codes(np.uint8, [columns, -(-blocks * bits // 8)]),
        "float": dice.floats([columns, blocks]) + 7,
    }
    inputs = [
        Static(dice.floats([*dice.pick((2,), (2, 3)), length]), 1),
        dice.codes(np.uint8, [columns, blocks, block * bits // 8]),
    ]
    inputs += [
        dice.scales([columns, blocks]) * dice.pick(1, -1),
        zero.get(zeros),
        None,
        dice.pick(None, dice.floats([columns])),
    ]
    return inputs, {"K": length, "N": columns, "bits": bits, "block_size": block}


@drawn(24)
def test_matmul_nbits(dice):
    bits = dice.pick(2, 4, 4, 8)
    zeros = dice.pick(None, "packed", "float")
    target = dice.pick(*TARGETS)
    dice.dtype = dice.pick(np.float32, np.float32, np.float16)
    zeros = "packed" if zeros == "float" and bits != 4 else zeros
    inputs, settings = packed_product(dice, bits, dice.pick(16, 32), zeros, dice.pick(16, 40, 96), dice.number(1, 9))
    check_unbounded(
        None, *with_weights("com.microsoft::MatMulNBits", inputs, opset=dice.pick(14, 21), **settings), target=target
    )


@pytest.mark.parametrize(("target", "zeros"), [("trt-rtx", "packed"), ("trt10.3", None), ("trt11.0", "packed")])
def test_four_bit_weights_keep_tensorrts_own_form(target, zeros):
    dice = Dice(0)
    inputs, settings = packed_product(dice, 4, 64, zeros, 256, 256)
    inputs[2] *= dice.rng.integers(-1, 2, inputs[2].shape)
    result = check_unbounded(
        "expand-matmul-nbits",
        *with_weights("com.microsoft::MatMulNBits", inputs, **settings),
        builds=True,
        target=target,
    )
    (dequantize,) = (node for node in result.work.model.graph if node.op_type == "DequantizeLinear")
    assert target == "trt-rtx" or dequantize.inputs[1].const_value.numpy().min() > 0
    assert dequantize.inputs[0].const_value.dtype.name == "INT4"
    assert [node.op_type for node in dequantize.outputs[0].consumers()] == ["MatMul"]


def test_int8_activations_of_matmul_nbits_are_graded_as_rounding():
    inputs, settings = packed_product(Dice(0), 4, 32, None, 64, 8)
    result = check_unbounded(
        None, *with_weights("com.microsoft::MatMulNBits", inputs, accuracy_level=4, **settings), steps=0.02
    )
    assert [fix.grade for fix in result.fixes if fix.rule == "raise-matmul-accuracy"] == ["within rounding"]


@drawn(12)
def test_gather_block_quantized(dice):
    dtype = dice.pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4)
    centred = dice.flip()
    target = dice.pick(*TARGETS)
    dice.dtype = dice.pick(np.float32, np.float32, np.float16)
    bits = dice.pick(4, 8) if dtype == np.uint8 else 4
    per_item = ml_dtypes.iinfo(dtype).bits // bits
    inputs = [
        dice.codes(dtype, [5, 64 // per_item]),
        Static(dice.rng.integers(-5, 5, (2, 3)), (0, 1)),
        dice.scales([5, 4]),
    ]
    inputs += [None if centred else dice.codes(dtype, [5, 4 // per_item])]
    check_unbounded(
        "expand-gather-block-quantized",
        *with_weights("com.microsoft::GatherBlockQuantized", inputs, opset=21, bits=bits, block_size=16),
        target=target,
    )


def test_the_loss_of_int8_kernels_is_reported():
    model, _ = with_weights("QuantizeLinear", [Static(np.float32([1]), 1), np.float32(1), np.int8(3)])
    assert any("not on INT8 kernels" in fix.detail for fix in harness.rewrite(model).fixes)


@pytest.mark.parametrize(("live", "block", "is_native"), [(False, 0, True), (True, 0, False), (False, 2, False)])
def test_tensorrt_has_int8_scales_per_channel_only_for_weights(live, block, is_native):
    dice = Dice(0)
    x, scale = dice.codes(np.int8, [4, 4]), dice.scales((4, 2) if block else (4,))
    inputs = [Static(x, 1) if live else x, scale]
    result = check_unbounded(
        None, *with_weights("DequantizeLinear", inputs, opset=21, block_size=block), target="trt11.0", steps=0
    )
    assert ("dequantize-in-float" not in result.rules) == is_native


def test_the_htp_gets_no_integer_sums_in_fp16():
    dice = Dice(0)
    inputs = [Static(dice.codes(np.uint8, [2, 64])), dice.codes(np.uint8, [64, 2])]
    assert "in FP16" in declined(with_weights("MatMulInteger", inputs)[0], target="qnn-htp")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1", "iq4_nl", "mxfp4"])
def test_gguf_blocks_keep_every_bit(name):
    size = {"q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "mxfp4": 17}.get(name, 18)
    blocks = Dice(size).codes(np.uint8, [80, size])
    blocks[:2, :2] = [[0, 0x7C], [1, 0x7C]]  # as FLOAT16, infinity and NaN
    x = blocks.ravel() if size % 4 else Static(blocks.ravel())
    settings = {"format": f"gguf:{name}", "shape": [40, 64]}
    check_unbounded(
        "expand-dequantize-packed",
        *with_weights("DequantizePacked", [x], opset=29, **settings),
        reference=True,
        steps=0,
        builds=name == "q5_1",
    )
