import harness
import ml_dtypes
import numpy as np
import pytest
from harness import Case, frozen, own_definition, rule_tests
from hypothesis import given
from hypothesis import strategies as st
from single_node import SEEDS, TARGETS, Draws, Live, check_node, model_of, reasons, seeded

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

BYTES = st.sampled_from([np.int8, np.uint8])
# The pairs of activations and weights that ONNX Runtime has kernels for.
PAIRS = st.sampled_from([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])


def weights(d, dtype, *shape):
    """Signed ones have 7 bits, or ONNX Runtime's sums would saturate on a CPU without VNNI."""
    return d.codes(dtype, *shape) // (2 if dtype == np.int8 else 1)


@seeded(40)
@given(
    SEEDS,
    st.booleans(),
    st.sampled_from([np.int8, np.uint8, np.int16, np.uint16]),
    st.sampled_from(["tensor", "axis", "block"]),
    TARGETS,
)
def test_linear_quantization_keeps_every_bit(seed, quantizes, dtype, granularity, target):
    d = Draws(seed)
    shape, axis = (d.size(), 5, d.size(40, 30) ** 2), d.pick(1, -2)
    sizes = {"tensor": d.pick((), (1,)), "axis": (5,), "block": (shape[0], 3, shape[2])}[granularity]
    scale, zero = d.scales(*sizes), d.codes(dtype, *sizes)
    settings = {"axis": axis, "block_size": 2 * (granularity == "block"), "target": target, "steps": 0}
    if quantizes:
        ties = (d.rng.integers(-300, 300, shape) / 2 * scale.flat[0]).astype(np.float32)
        check_node("QuantizeLinear", [Live(ties), scale, zero], 1, 21, **settings)
    else:
        check_node("DequantizeLinear", [Live(d.codes(dtype, *shape)), scale, zero], 1, 21, **settings)


@seeded(12)
@given(SEEDS, st.sampled_from([np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4]), st.booleans(), TARGETS)
def test_quantized_weights_stay_small(seed, dtype, centred, target):
    d = Draws(seed)
    info = ml_dtypes.iinfo(dtype)
    zero = np.full(64, (int(info.min) + int(info.max) + 1) // 2).astype(dtype) if centred else d.codes(dtype, 64)
    inputs = [d.codes(dtype, 256, 64), d.scales(64), zero]
    result = check_node("DequantizeLinear", inputs, 1, 21, target=target, steps=0)
    bits = 8 if target == "trt8.6" else info.bits
    assert result.model.ByteSize() < 256 * 64 * bits / 8 + 3000


@seeded(12)
@given(SEEDS, st.sampled_from([-2.0, 0.0, 0.3, 2.0]), st.sampled_from([0.0, 1.0, 1e-3]), TARGETS)
def test_dynamic_quantization_keeps_every_bit(seed, centre, spread, target):
    x = Draws(seed).floats(3, 500) * spread + centre
    check_node("DynamicQuantizeLinear", [Live(x, (0, 1))], 3, 11, target=target, steps=0)


@seeded(25)
@given(SEEDS, PAIRS, st.sampled_from([1, 7, 1024, 2500]), st.booleans(), TARGETS)
def test_matmul_integer(seed, types, length, live, target):
    d = Draws(seed)
    a, b = d.codes(types[0], *d.pick((), (3,), (2, 3)), length), weights(d, types[1], *d.pick((), (2,)), length, 4)
    zeros = [d.pick(None, Live(d.codes(types[0]))), d.pick(None, d.codes(types[1], *(4,) * (b.ndim == 2)))]
    inputs = [Live(a, range(a.ndim - 1)), Live(b, ()) if live else b, *zeros]
    check_node("MatMulInteger", inputs, rule="expand-matmul-integer", target=target)


def test_a_sum_beyond_24_bits_is_exact():
    a, b = np.full((1, 5001), 255, np.uint8), np.full((5001, 1), 255, np.uint8)
    assert check_node("MatMulInteger", [Live(a), b]).operators.count("MatMul") == 5


def test_a_sum_of_too_many_parts_is_a_blocker():
    inputs = [Live(np.zeros(shape, np.uint8), ()) for shape in ((1, 70000), (70000, 1))]
    assert "over 64 parts" in reasons("MatMulInteger", inputs)


@seeded(30)
@given(SEEDS, PAIRS, st.booleans(), st.booleans(), TARGETS)
def test_integer_convolutions(seed, types, requantizes, symmetric, target):
    d = Draws(seed)
    axes, group = d.size(2), d.size(2)
    x = Live(d.codes(types[0], 2, 3 * group, *[7] * axes), (0, 2))
    w = weights(d, types[1], 2 * group, 3, *[d.size()] * axes)
    x_zero = d.codes(types[0])
    w_zero = types[1](128 * (types[1] == np.uint8)) if symmetric else d.codes(types[1]) // 4
    padding = d.pick({"pads": [d.size(2, 0) for _ in range(2 * axes)], "dilations": [d.size(2)] * axes}, {})
    settings = {"group": group, "strides": [d.size(2)] * axes, "target": target}
    settings |= padding or {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")}
    if requantizes:
        inputs = [x, d.scales(), x_zero, w, d.scales(*d.pick((), (2 * group,))), w_zero, d.scales() * 5]
        bias = d.pick(None, d.rng.integers(-999, 999, 2 * group, np.int32))
        check_node("QLinearConv", [*inputs, d.codes(types[0]), bias], **settings)
    else:
        check_node("ConvInteger", [x, w, x_zero, w_zero], **settings)


@seeded(20)
@given(SEEDS, PAIRS, st.sampled_from(["QLinearMatMul", "QGemm", "MatMulIntegerToFloat"]), TARGETS)
def test_scaled_products(seed, types, name, target):
    d = Draws(seed)
    a, b, columns = Live(d.codes(types[0], 20, 20)), weights(d, types[1], 20, 20), d.pick((), (20,))
    left, right = [a, d.scales(), d.codes(types[0])], [b, d.scales(*columns), d.codes(types[1], *columns) // 4]
    result = [d.scales() * 5, d.codes(types[0])]
    if name == "QLinearMatMul":
        check_node(name, [*left, *right, *result], target=target)
    elif name == "QGemm":
        inputs = [*left, *right, d.pick(None, d.rng.integers(-999, 999, 20, np.int32)), *d.pick(result, [])]
        settings = {"transA": d.pick(0, 1), "transB": d.pick(0, 1), "alpha": d.pick(1.0, 0.5)}
        check_node("com.microsoft::QGemm", inputs, target=target, **settings)
    else:
        inputs = [item for pair in zip(left, right, strict=True) for item in pair]
        check_node(
            f"com.microsoft::{name}",
            [*inputs, d.pick(None, d.floats(20))],
            rule="expand-matmul-integer-to-float",
            target=target,
            steps=0,
        )


def test_products_come_out_of_dequantize_nodes_as_int8_kernels_need():
    d = Draws(0)
    inputs = [Live(d.codes(np.uint8, 2, 64)), weights(d, np.int8, 64, 64), np.uint8(7)]
    graph = check_node("MatMulInteger", inputs).work.model.graph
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


@seeded(3)
@given(SEEDS, BYTES, TARGETS)
def test_qlinear_layers_are_within_one_step(seed, dtype, target):
    d = Draws(seed)
    for name, attributes in LAYERS.items():
        name = name.strip()
        a, b = ([Live(d.codes(dtype, 2, 3, 4, 5)), d.scales(), d.codes(dtype)] for _ in "ab")
        y = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)] if name == "Softmax" else [d.scales(), d.codes(dtype)]
        inputs = {"Add": a + b + y, "Mul": a + b + y, "Concat": y + a + b, "Where": [d.floats(5) > 0, *a, *b, *y]}
        node = f"com.microsoft::QLinear{name}", inputs.get(name, a + y), 1, d.pick(11, 18)
        check_node(*node, rule=LAYER_RULES.get(name), target=target, steps=1, **attributes)


@pytest.mark.parametrize("name", ["AveragePool", "GlobalAveragePool"])
def test_averages_break_ties_as_the_original_does(name):
    d = Draws(0)
    x, grid = Live(d.codes(np.uint8, 2, 200, 4, 4), (0, 2)), [d.scales(), np.uint8(77)]
    settings = {"kernel_shape": [3, 2], "strides": [2, 1]} if name == "AveragePool" else {"channels_last": 0}
    check_node(f"com.microsoft::QLinear{name}", [x, *grid, *grid], steps=0, builds=True, **settings)


@pytest.mark.parametrize("name", ["Add", "Mul"])
@pytest.mark.parametrize("zero", [np.uint8(77), np.int8(0)])
def test_arithmetic_on_round_scales_breaks_ties_as_the_original_does(name, zero):
    d = Draws(0)
    a, b = ([Live(d.codes(zero.dtype, 50, 16)), np.float32(scale), zero] for scale in (0.01, 0.05))
    check_node(f"com.microsoft::QLinear{name}", [*a, *b, np.float32(0.02), zero], steps=0, builds=not zero)


def test_softmax_counts_whole_steps_as_the_original_does():
    x = [Live(Draws(0).codes(np.uint8, 50, 16)), np.float32(0.02), np.uint8(77)]
    check_node("com.microsoft::QLinearSoftmax", [*x, np.float32(1 / 255), np.uint8(0)], steps=0, opset=13, axis=-1)


def test_a_sum_of_unbounded_length_states_its_assumption():
    d = Draws(0)
    inputs = [Live(d.codes(np.uint8, 2, 40), (1,)), Live(d.codes(np.uint8, 40, 3)), np.uint8(3)]
    (fix,) = (fix for fix in check_node("MatMulInteger", inputs, steps=0).fixes if fix.operator == "MatMulInteger")
    assert (fix.rule, fix.grade) == ("assume-short-integer-sum", "exact under a stated assumption")
    assert "1,024 terms" in fix.detail


def test_dynamic_quantization_does_not_hide_nan():
    model, feed = model_of("DynamicQuantizeLinear", [Live(np.full((1, 384), np.nan, np.float32))], 3)
    assert np.isnan(harness.runner(harness.rewrite(model).model)(feed)[1])


@seeded(6)
@given(SEEDS, BYTES, st.booleans())
def test_quantized_attention(seed, dtype, cached):
    d = Draws(seed)
    columns = d.pick((), (12,))
    inputs = [Live(d.codes(np.uint8, 2, 3, 4), (0, 1)), weights(d, dtype, 4, 12), d.floats(12), d.scales()]
    inputs += [d.scales(*columns), Live(np.int32([3, 2])), d.codes(np.uint8), d.codes(dtype, *columns)]
    inputs += [Live(d.floats(2, 2, 2, 1, 2), (1, 3))] * cached
    check_node(
        "com.microsoft::QAttention",
        inputs,
        1 + cached,
        rule="expand-qattention",
        num_heads=2,
        unidirectional=int(cached),
    )


def test_quantized_embed_norm():
    d = Draws(0)
    ids = [Live(d.rng.integers(0, 2, (2, 3), np.int32), (0, 1)) for _ in range(3)]
    tables = [d.codes(np.uint8, *shape) for shape in [(400, 6), (4, 6), (2, 6), (6,), (6,)]]
    inputs = [*ids[:2], *tables, ids[2], *(d.scales() for _ in tables), *(d.codes(np.uint8) for _ in tables)]
    check_node("com.microsoft::QEmbedLayerNormalization", inputs, 2, rule="expand-qembed-layer-norm", builds=True)


def packed_product(d, bits, block, zeros, length, columns):
    blocks = -(-length // block)
    zero = {"packed": d.codes(np.uint8, columns, -(-blocks * bits // 8)), "float": d.floats(columns, blocks) + 7}
    inputs = [Live(d.floats(*d.pick((2,), (2, 3)), length)), d.codes(np.uint8, columns, blocks, block * bits // 8)]
    inputs += [d.scales(columns, blocks) * d.pick(1, -1), zero.get(zeros), None, d.pick(None, d.floats(columns))]
    return inputs, {"K": length, "N": columns, "bits": bits, "block_size": block}


@seeded(24)
@given(SEEDS, st.sampled_from([2, 4, 4, 8]), st.sampled_from([None, "packed", "float"]), TARGETS)
def test_matmul_nbits(seed, bits, zeros, target):
    d = Draws(seed, np.float32 if seed % 3 else np.float16)
    zeros = "packed" if zeros == "float" and bits != 4 else zeros
    inputs, settings = packed_product(d, bits, d.pick(16, 32), zeros, d.pick(16, 40, 96), d.size(9))
    check_node("com.microsoft::MatMulNBits", inputs, 1, d.pick(14, 21), target=target, **settings)


@pytest.mark.parametrize(("target", "zeros"), [("trt-rtx", "packed"), ("trt10.3", None), ("trt11.0", "packed")])
def test_four_bit_weights_keep_tensorrts_own_form(target, zeros):
    d = Draws(0)
    inputs, settings = packed_product(d, 4, 64, zeros, 256, 256)
    inputs[2] *= d.rng.integers(-1, 2, inputs[2].shape)
    result = check_node(
        "com.microsoft::MatMulNBits", inputs, rule="expand-matmul-nbits", builds=True, target=target, **settings
    )
    (dequantize,) = (node for node in result.work.model.graph if node.op_type == "DequantizeLinear")
    assert target == "trt-rtx" or dequantize.inputs[1].const_value.numpy().min() > 0
    assert dequantize.inputs[0].const_value.dtype.name == "INT4"
    assert [node.op_type for node in dequantize.outputs[0].consumers()] == ["MatMul"]


def test_int8_activations_of_matmul_nbits_are_graded_as_rounding():
    inputs, settings = packed_product(Draws(0), 4, 32, None, 64, 8)
    result = check_node("com.microsoft::MatMulNBits", inputs, steps=0.02, accuracy_level=4, **settings)
    assert [fix.grade for fix in result.fixes if fix.rule == "raise-matmul-accuracy"] == ["within rounding"]


@seeded(12)
@given(SEEDS, st.sampled_from([np.uint8, ml_dtypes.int4, ml_dtypes.uint4]), st.booleans(), TARGETS)
def test_gather_block_quantized(seed, dtype, centred, target):
    d = Draws(seed, np.float32 if seed % 3 else np.float16)
    bits = d.pick(4, 8) if dtype == np.uint8 else 4
    per_item = ml_dtypes.iinfo(dtype).bits // bits
    inputs = [d.codes(dtype, 5, 64 // per_item), Live(d.rng.integers(-5, 5, (2, 3)), (0, 1)), d.scales(5, 4)]
    inputs += [None if centred else d.codes(dtype, 5, 4 // per_item)]
    check_node(
        "com.microsoft::GatherBlockQuantized",
        inputs,
        1,
        21,
        rule="expand-gather-block-quantized",
        target=target,
        bits=bits,
        block_size=16,
    )


def test_the_loss_of_int8_kernels_is_reported():
    model, _ = model_of("QuantizeLinear", [Live(np.float32([1])), np.float32(1), np.int8(3)])
    assert any("not on INT8 kernels" in fix.detail for fix in harness.rewrite(model).fixes)


@pytest.mark.parametrize(("live", "block", "is_native"), [(False, 0, True), (True, 0, False), (False, 2, False)])
def test_tensorrt_has_int8_scales_per_channel_only_for_weights(live, block, is_native):
    d = Draws(0)
    x, scale = d.codes(np.int8, 4, 4), d.scales(*((4, 2) if block else (4,)))
    inputs = [Live(x) if live else x, scale]
    result = check_node("DequantizeLinear", inputs, 1, 21, target="trt11.0", block_size=block, steps=0)
    assert ("dequantize-in-float" not in result.rules) == is_native


def test_the_htp_gets_no_integer_sums_in_fp16():
    d = Draws(0)
    inputs = [Live(d.codes(np.uint8, 2, 64), ()), d.codes(np.uint8, 64, 2)]
    assert "in FP16" in reasons("MatMulInteger", inputs, target="qnn-htp")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1", "iq4_nl", "mxfp4"])
def test_gguf_blocks_keep_every_bit(name):
    size = {"q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "mxfp4": 17}.get(name, 18)
    blocks = Draws(size).codes(np.uint8, 80, size)
    blocks[:2, :2] = [[0, 0x7C], [1, 0x7C]]  # as FLOAT16, infinity and NaN
    x = blocks.ravel() if size % 4 else Live(blocks.ravel(), ())
    settings = {"format": f"gguf:{name}", "shape": [40, 64], "builds": name == "q5_1"}
    check_node("DequantizePacked", [x], 1, 29, rule="expand-dequantize-packed", reference=True, steps=0, **settings)
