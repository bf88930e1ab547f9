"""Each original fails on the real HTP simulator, and each result runs there."""

import functools

import numpy as np
from harness import Case, rule_tests

ELSEWHERE = {"target": "trt-rtx"}
htp = functools.partial(Case, near_miss=ELSEWHERE, target="qnn-htp", scopes=("top",), builds=("top",))
everywhere = functools.partial(htp, scopes=("top", "if", "function"))


def within(low, high):
    return {"value_ranges": {"x": (low, high)}}


def on_six_axes(rule, constants, body, size, **fields):
    """`body` makes `b` from `a`, which has the shape [2,3,2,2,3,2]."""
    text = f"""(float[144] x) => (float[{size}] y) <int64[6] up = {{2,3,2,2,3,2}}, int64[1] down = {{-1}}{constants}>
        {{ a = Reshape(x, up)  {body}  y = Reshape(b, down) }}"""
    return htp(rule, text, **fields)


def norm(square, divide, *, axis=-1, centre="Sub(x, m)", eps="0.00001"):
    return f"""(float[2,4,4] x) => (float[2,4,4] y)
        <float two = {{2}}, float one = {{1}}, float power = {{-0.5}}, float eps = {{{eps}}},
         float[4] gain = {{1,2,-1,0.5}}, float[4] bias = {{0,1,2,3}}> {{
        m = ReduceMean<axes=[{axis}]>(x)  d = {centre}  p = {square}  v = ReduceMean<axes=[{axis}]>(p)
        e = Add(v, eps)  s = Sqrt(e)  {divide}  g = Mul(gain, n)  y = Add(g, bias) }}"""


def gelu(body):
    return f"""(float[2,8] x) => (float[2,8] y) <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}>
        {{ a = Div(x, root)  e = Erf(a)  p = Add(e, one)  {body} }}"""


def unary(rule, dtype, shape, call, constants="", result=None, **fields):
    result = result or f"{dtype}[{shape}]"
    return htp(rule, f"({dtype}[{shape}] x) => ({result} y) <{constants}> {{ y = {call} }}", **fields)


LARGE = {"opset": 13, "options": within(-900, 900)}
SIGNED = {"options": within(-24000, 24000)}
PADS = "int64[4] p = {1,-1,0,2}"
POOL = "(float[1,3,8,8] x) => (float[1,3,?,?] y) {{ y = AveragePool<{}>(x) }}"
RESIZE = """(float[1,1,4,4] x) => (float[1,1,?,?] y) <int64[4] s = {{1,1,{0},{0}}}>
    {{ y = Resize<mode="nearest">(x, , , s) }}"""
GUARD = """(float[2,4] mask, float[2,4] x) => (float[2,4] y) <float zero = {{0}}, float low = {{{}}}> {{
    hidden = Equal(mask, zero)  bias = Where(hidden, low, zero)  z = Add(x, bias)  s = Softmax(z)
    bad = IsNaN(s)  y = Where(bad, zero, s) }}"""
QUANTIZED_ERF = """(float[64] x) => (float[64] y) <float s = {0.0078125}, uint8 z = {128}>
    { q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Erf(%s) }"""
MASKED_ROW = {"data": [{"mask": np.float32([[1, 1, 0, 0], [0] * 4]), "x": np.float32([[1, 2, 3, 4], [-1, 0, 99, 1]])}]}

CASES = [
    htp(
        "drop-empty-parts",
        "(float[1,0,4] past, float[1,2,4] x) => (float[1,2,4] y) { n = Neg(past)  y = Concat<axis=1>(n, x) }",
    ),
    htp("quantized-erf-by-tanh", QUANTIZED_ERF % "d", near_miss=QUANTIZED_ERF % "x"),
    unary("raise-opset", "float", "8", "Clip<min=0.0, max=6.0>(x)", opset=9),
    unary("drop-dropout", "float", "3", "Dropout(x)"),
    unary("gemm-to-matmul", "float", "2,2", "Gemm<alpha=0.5>(x, x)"),
    unary(
        "max-pool-by-gather",
        "float",
        "1,2,6,6",
        "MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)",
        result="float[1,2,4,4]",
        near_miss="(float[1,2,6,6] x) => (float[1,2,5,5] y) { y = MaxPool<kernel_shape=[2,2]>(x) }",
    ),
    htp(
        "unroll-loop",
        """(float[4] x) => (float[4] y) <int64 n = {3}, bool go = {1}> { y = Loop(n, go, x) <body = step
        (int64 i, bool c, float[4] a) => (bool d, float[4] b) { d = Identity(c)  b = Tanh(a) }> }""",
    ),
    htp(
        "quantize-fewer-axes",
        """(float[64] x) => (float[64] y) <int64[6] up = {2,2,2,2,2,2}, int64[1] down = {64},
        float s = {0.25}, uint8 z = {9}>
        { a = Reshape(x, up)  q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)  t = Transpose(d)
          y = Reshape(t, down) }""",
    ),
    htp("guard-masked-rows", GUARD.format("-inf"), near_miss=GUARD.format("-10000.0"), options=MASKED_ROW),
    unary(
        "compare-with-overflow",
        "float",
        "4",
        "Equal(x, k)",
        "float k = {-inf}",
        "bool[4]",
        options={"data": [{"x": np.float32([np.inf, -np.inf, -50000, 0])}]},
    ),
    everywhere(
        "transpose-fewer-axes",
        """(float[2,8,8,4] x) => (float[8,16,4] y) <int64[6] up = {2,2,4,2,4,4}, int64[3] down = {8,16,4}>
        { a = Reshape(x, up)  b = Transpose<perm=[0,1,3,2,4,5]>(a)  y = Reshape(b, down) }""",
    ),
    on_six_axes("transpose-fewer-axes", "", "b = Transpose(a)", 144, id="reversed"),
    on_six_axes(
        "skip-high-rank-reshape", "", "f = Flatten<axis=3>(a)  t = Relu(f)  u = Reshape(t, up)  b = Neg(u)", 144
    ),
    on_six_axes("broadcast-fewer-axes", ", float[3,1,2,1,2] w = {1,2,3,4,5,6,7,8,9,8,7,6}", "b = Mul(a, w)", 144),
    unary("broadcast-fewer-axes", "float", "2,3,2,3,2", "Tanh(x)", id="five"),
    on_six_axes("repeat-axis-by-axis", ", int64[6] r = {1,2,1,1,1,2}", "b = Tile(a, r)", 576),
    on_six_axes("merge-other-axes", "", "s = Softmax<axis=1>(a)  b = Concat<axis=-2>(s, a)", 288),
    on_six_axes("reduce-fewer-axes", ", int64[2] r = {1,4}", "b = ReduceMax(a, r)", 16),
    on_six_axes(
        "slice-axis-by-axis",
        ", int64[2] s = {1,0}, int64[2] e = {3,1}, int64[2] r = {1,5}",
        "b = Slice(a, s, e, r)",
        48,
    ),
    on_six_axes("merge-batch-axes", "", "t = Transpose<perm=[0,1,2,3,5,4]>(a)  b = MatMul(a, t)", 216),
    everywhere("fuse-norm", norm("Mul(d, d)", "n = Div(d, s)"), near_miss=norm("Mul(d, x)", "n = Div(d, s)"), **LARGE),
    htp("fuse-norm", norm("Mul(d, d)", "n = Div(d, s)", axis=1), id="channels", **LARGE),
    htp(
        "fuse-norm",
        norm("Pow(d, two)", "r = Div(one, s)  n = Mul(x, r)", centre="Cast<to=1>(x)"),
        near_miss=norm("Pow(d, two)", "r = Div(two, s)  n = Mul(x, r)", centre="Cast<to=1>(x)"),
        id="rms",
        **LARGE,
    ),
    htp("fuse-norm", norm("Mul(d, d)", "r = Pow(e, power)  n = Mul(r, d)", centre="Sub(m, x)"), id="negated", **LARGE),
    htp(
        "root-as-length",
        norm("Mul(d, d)", "r = Div(gain, s)  n = Mul(d, r)"),
        near_miss=norm("Mul(d, x)", "r = Div(gain, s)  n = Mul(d, r)"),
        **LARGE,
    ),
    htp(
        "root-as-length",
        """(float[40,3] x) => (float[3] y) <int64[1] a = {0}>
        { p = Mul(x, x)  s = ReduceSum<keepdims=0>(p, a)  y = Sqrt(s) }""",
        id="sum",
        **LARGE,
    ),
    unary("merge-norm-axes", "float", "2,3,2", "LayerNormalization<axis=1>(x, s)", "float[2] s = {1,2}"),
    unary("length-by-projection", "float", "3,16", "ReduceL2<axes=[1]>(x)", result="float[3,1]", **LARGE),
    everywhere(
        "erf-by-tanh",
        gelu("m = Mul(one, p)  y = Mul(m, half)"),
        near_miss=gelu("m = Mul(x, p)  y = Mul(m, half)"),
        options=within(-6, 6),
    ),
    unary(
        "is-inf-by-comparison",
        "float",
        "4",
        "IsInf<detect_positive=0>(x)",
        result="bool[4]",
        options={"data": [{"x": np.float32([np.inf, -np.inf, -60000, 0])}]},
    ),
    unary("mod-by-division", "int32", "64", "Mod(x, m)", "int32 m = {80}", **SIGNED),
    unary("mod-by-division", "int64", "64", "Mod(x, m)", "int64 m = {-7}", id="negative", **SIGNED),
    unary("mod-by-division", "int64", "64", "Mod<fmod=1>(x, m)", "int64 m = {7}", id="fmod", **SIGNED),
    unary("integer-sign-by-arithmetic", "int32", "8", "Neg(x)", **SIGNED),
    unary("integer-sign-by-arithmetic", "int64", "8", "Sign(x)", id="sign", **SIGNED),
    unary("cast-by-detour", "int32", "16", "Cast<to=9>(x)", result="bool[16]", options=within(-2, 2)),
    unary("cast-by-detour", "uint8", "3,4", "Cast<to=1>(x)", result="float[3,4]", id="uint8"),
    htp(
        "booleans-by-logic", "(bool[9] c, bool[9] a, bool[9] b) => (bool[9] y) { w = Where(c, a, b)  y = Equal(w, a) }"
    ),
    unary("drop-single-operand", "float", "3", "Sum(x)"),
    unary(
        "gather-nd-by-gather", "bool", "1,3", "GatherND(x, i)", "int64[1,1,1,3,2] i = {0,0,0,1,0,2}", "bool[1,1,1,3]"
    ),
    htp(
        "gather-nd-by-gather",
        "(float[2,4,3] x, int64[2,5,1] i) => (float[2,5,3] y) { y = GatherND<batch_dims=1>(x, i) }",
        id="batch",
        options={"value_ranges": {"i": (-4, 3)}},
    ),
    htp(
        "count-indices-from-start",
        "(float[2,4] x, int64[2,6] i) => (float[2,6] y) { y = GatherElements<axis=1>(x, i) }",
        options={"value_ranges": {"i": (-4, 3)}},
    ),
    unary("transpose-by-gather", "int64", "3,3", "Transpose(x)", **SIGNED),
    unary("trilu-by-where", "float", "2,3,4", "Trilu<upper=0>(x, k)", "int64 k = {1}"),
    htp("trilu-by-where", "(bool[4,3] x, int64 k) => (bool[4,3] y) { y = Trilu(x, k) }", id="bool"),
    unary("pad-axis-by-axis", "int32", "3,4", "Pad(x, p, c)", PADS + ", int32 c = {7}", "int32[4,5]"),
    unary(
        "pad-axis-by-axis",
        "float",
        "3,4",
        'Pad<mode="wrap">(x, p)',
        "int64[4] p = {1,1,0,2}",
        "float[4,7]",
        id="wrap",
        opset=19,
    ),
    unary("last-index-by-reversal", "int32", "3,9", "ArgMax<axis=1,select_last_index=1>(x)", result="int64[3,1]"),
    unary("plain-cumsum", "float", "3,4", "CumSum<exclusive=1,reverse=1>(x, a)", "int64 a = {-1}"),
    htp(
        "average-pool-by-conv",
        POOL.format("kernel_shape=[3,3], strides=[2,2], ceil_mode=1"),
        near_miss=POOL.format("kernel_shape=[2,2], strides=[2,2], ceil_mode=1"),
    ),
    htp("average-pool-by-conv", POOL.format('kernel_shape=[2,2], auto_pad="SAME_UPPER"'), id="same"),
    htp("resize-by-gather", RESIZE.format(3), near_miss=RESIZE.format(8)),
    htp(
        "einsum-to-matmul",
        '(float[1,3,4] a, float[1,4,5,5] b) => (float[1,3,5,5] y) { y = Einsum<equation="bqc,bchw->bqhw">(a, b) }',
    ),
    htp(
        "tensor-scatter-by-elements",
        "(float[2,1,6,2] x, float[2,1,2,2] u, int64[2] at) => (float[2,1,6,2] y) { y = TensorScatter(x, u, at) }",
        opset=24,
    ),
]
test_rule = rule_tests(CASES)
