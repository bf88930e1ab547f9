"""The rewrites keep TensorRT-RTX's fast kernels, by the log of a real build."""

import numpy as np
import pytest
from dice import Dice
from harness import rewrite, rtx_engine
from models.quantized import assembled

DICE = Dice(0)
ROUND_TRIP = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"
HEADS = "float16[1,4,64,32]"
TOKENS = "float16[1,64,128]"
ATTENTIONS = {
    "masked": f"""({HEADS} q, {HEADS} k, {HEADS} v, bool[1,1,64,64] mask) => ({HEADS} y)
        {{ y = Attention(q, k, v, mask) }}""",
    "three axes": f"""({TOKENS} q, {TOKENS} k, {TOKENS} v) => ({TOKENS} y)
        {{ y = Attention<q_num_heads=4, kv_num_heads=4, is_causal=1>(q, k, v) }}""",
    "with a cache": f"""({HEADS} q, {HEADS} k, {HEADS} v, {HEADS} old_k, {HEADS} old_v)
        => ({HEADS} y, float16[1,4,128,32] all_k, float16[1,4,128,32] all_v)
        {{ y, all_k, all_v = Attention<is_causal=1>(q, k, v, , old_k, old_v) }}""",
    "padded keys": f"""({TOKENS} q, {TOKENS} k, {TOKENS} v, int32[1,64] mask) => ({TOKENS} y)
        {{ y = com.microsoft.MultiHeadAttention<num_heads=4>(q, k, v, , mask) }}""",
    "grouped": f"""({TOKENS} q, float16[1,64,64] k, float16[1,64,64] v, int32[1] last)
        => ({TOKENS} y, float16[1,2,64,32] all_k, float16[1,2,64,32] all_v) <int32 length = {{64}}> {{ y, all_k, all_v =
        com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, v, , , last, length) }}""",
}


@pytest.mark.parametrize("kind", ATTENTIONS)
def test_attention_stays_fused(kind):
    engine = rtx_engine(rewrite(assembled(ATTENTIONS[kind], {}, 23)).model)
    assert (engine.fused_attention, engine.products) == ({"FP16": 1}, {})


@pytest.mark.parametrize("zero", ["", ", zero"])
def test_int4_weights_stay_int4(zero):
    text = f"""(float16[8,256] x) => (float16[8,512] y)
        {{ y = com.microsoft.MatMulNBits<K=256, N=512, bits=4, block_size=64>(x, w, scales {zero}) }}"""
    weights = {"w": DICE.codes(np.uint8, [512, 4, 32]), "scales": np.float16(DICE.scales([2048]))}
    engine = rtx_engine(rewrite(assembled(text, weights | {"zero": DICE.codes(np.uint8, [1024])}, 21)).model)
    assert engine.products["FP16 with INT4 weights"] == 1
    assert engine.weights_memory < 0.7 * 256 * 512


@pytest.mark.parametrize(
    ("layer", "kernels"),
    [
        (f"{ROUND_TRIP} v = DequantizeLinear(w, s) y = Conv<pads=[1,1,1,1]>(d, v)", 1),
        ("q, t, p = DynamicQuantizeLinear(x) n = ConvInteger<pads=[1,1,1,1]>(q, w, p) y = Cast<to=1>(n)", 1),
        ("q, t, p = DynamicQuantizeLinear(x) n = ConvInteger<pads=[1,1,1,1]>(q, u, p, z) y = Cast<to=1>(n)", 2),
    ],
)
def test_zero_points_keep_their_int8_kernels(layer, kernels):
    weights = {name: DICE.codes(dtype, [32, 32, 3, 3]) for name, dtype in {"w": np.int8, "u": np.uint8}.items()}
    text = f"(float[1,32,16,16] x) => (float[1,32,16,16] y) <float s = {{0.01}}, uint8 z = {{113}}> {{ {layer} }}"
    assert rtx_engine(rewrite(assembled(text, weights)).model).convolutions == {"INT8": kernels}


NATIVE = {
    "transformer": """(float16[B,64,128] x) => (float16[B,64,128] y) <int64[2] heads = {4,32}> {
        lead = Shape<end=2>(x)  split = Concat<axis=0>(lead, heads)  whole = Shape(x)
        n = LayerNormalization(x, gain)  p = MatMul(n, square)  r = Reshape(p, split)  q = Transpose<perm=[0,2,1,3]>(r)
        k = Transpose<perm=[0,2,3,1]>(r)  s = MatMul(q, k)  a = Softmax(s)  o = MatMul(a, q)
        t = Transpose<perm=[0,2,1,3]>(o)  m = Reshape(t, whole)  h = MatMul(m, square)  g = Gelu(h)  y = Add(g, x) }""",
    "convolutions": """(float[B,32,16,16] x) => (float[B,32,1,1] y) <float[4] twice = {1,1,2,2}> {
        c = Conv<auto_pad="SAME_UPPER">(x, kernel)  m = Mish(c)  p = MaxPool<kernel_shape=[3,3], ceil_mode=1>(m)
        r = Resize<mode="linear">(p, , twice)  d = ConvTranspose(r, kernel)  h = HardSwish(d)
        y = GlobalAveragePool(h) }""",
}


@pytest.mark.parametrize("kind", NATIVE)
def test_a_model_that_builds_untouched_gets_no_more_kernels(kind):
    weights = {"gain": np.ones(128, np.float16), "square": np.float16(DICE.floats([128, 128]))}
    model = assembled(NATIVE[kind], weights | {"kernel": DICE.floats([32, 32, 3, 3])}, 20)
    before, after = rtx_engine(model), rtx_engine(rewrite(model).model)
    assert after.kernels <= before.kernels
    assert (after.convolutions, after.fused_attention) == (before.convolutions, before.fused_attention)
