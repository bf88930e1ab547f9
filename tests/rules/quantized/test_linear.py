import harness
import ml_dtypes
import numpy as np
import pytest
from dice import TARGETS, Dice, Static, check, check_unbounded, drawn, with_weights
from harness import frozen, parse, rule_tests
from models.htp import htp
from models.quantized import between, case

ON_HTP = {"target": "qnn-htp"}
OFF_CENTRE, CENTRED = ("mid = {128}", "mid = {113}"), ("u = {113}", "u = {128}")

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
        "pad-codes-in-float",
        "q = QuantizeLinear(x, s, z) p = Pad(q, pads, five) y = DequantizeLinear(p, s, z)",
        "(float[B,2] x) => (float[B,3] y)",
        miss=("pads, five", "pads"),
    ),
    case(
        "interpolate-bytes-in-float",
        "k = Constant<value_floats=[1.0,1.0,1.7,0.7]>() " + between('Resize<mode="linear">(q, "", k)'),
        "(float[B,1,H,3] x) => (float[B,1,?,2] y)",
        miss=("linear", "nearest"),
        scopes=["top"],
    ),
    htp(
        "round-in-float",
        """(float[4,8] x) => (float[4,8] y) <float s={0.25}, uint8 z={3}> {
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }""",
        options={"data": [{"x": np.arange(-16, 16, dtype="float32").reshape(4, 8) * 0.3125 + 0.03125}]},
    ),
]
test_rule = rule_tests(CASES)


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


def test_dynamic_quantization_does_not_hide_nan():
    model, feed = with_weights("DynamicQuantizeLinear", [Static(np.full((1, 384), np.nan, np.float32), 1)], outputs=3)
    assert np.isnan(harness.runner(harness.rewrite(model).model)(feed)[1])


@pytest.mark.parametrize(("reader", "is_lost"), [("MatMul(x, v)", True), ("Add(x, v)", False)])
def test_the_loss_of_int8_kernels_is_reported_only_at_a_layer(reader, is_lost):
    text = case("", f"v = DequantizeLinear(uw, s, u) y = {reader}", "(float[2,2] x) => (float[2,2] y)", miss="").text
    assert any("not on INT8 kernels" in fix.cost for fix in harness.rewrite(parse(text)).fixes) == is_lost


@pytest.mark.parametrize(("live", "block", "is_native"), [(False, 0, True), (True, 0, False), (False, 2, False)])
def test_tensorrt_has_int8_scales_per_channel_only_for_weights(live, block, is_native):
    dice = Dice(0)
    x, scale = dice.codes(np.int8, [4, 4]), dice.scales((4, 2) if block else (4,))
    inputs = [Static(x, 1) if live else x, scale]
    result = check_unbounded(
        None, *with_weights("DequantizeLinear", inputs, opset=21, block_size=block), target="trt11.0", steps=0
    )
    assert ("dequantize-in-float" not in result.rules) == is_native


@pytest.mark.parametrize(("target", "stays"), [("trt8.5", False), ("trt10.3", True)])
@pytest.mark.parametrize("layers", ["y = ConvTranspose(x, w)", "c = Conv<group=2>(x, w) g = Sigmoid(c) y = Mul(c, g)"])
def test_weights_for_which_old_versions_find_no_kernel(layers, target, stays):
    text = f"""(float[B,2,3,3] x) => (float[B,?,3,3] y)
        <float[2,1,1,1] v = {{0.7,-1.3}}, float[2] s = {{0.1,0.2}}, int8[2] z = {{0,0}}>
        {{ q = QuantizeLinear<axis=0>(v, s, z) w = DequantizeLinear<axis=0>(q, s, z) {layers} }}"""
    assert ("DequantizeLinear" in check(None, parse(text, 17), target=target).operators) == stays
