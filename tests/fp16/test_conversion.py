"""What stays in FP32, and why."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import scopes
from fp16.halving import halve, run_rounded, with_weights
from harness import parse, prepare, runner

from polyfix.passes.fp16.units import Layout, Reason
from polyfix.verify.fp16.examiner import BOUND
from polyfix.verify.fp16.scale import is_foreign
from polyfix.verify.sameness import agreement

RNG = np.random.default_rng(0)


def between(body, constants="", inputs="", opset=18, **options):
    """The body leads from `a` to `b`, between two products that are worth converting."""
    text = f"""(float[N,8] x {inputs}) => (float[N,8] y) {f"<{constants}>" * bool(constants)}
        {{ a = MatMul(x, v)  {body}  y = MatMul(b, w) }}"""
    return halve(with_weights(text, opset, v=0.4, w=0.4), **options)


def rows(count, scale=1.0):
    return {"x": (RNG.normal(size=(count, 8)) * scale).astype(np.float32)}


NORM = """m = ReduceMean(a, last)  d = Sub(a, m)  p = Mul(d, d)  s = ReduceMean(p, last)  e = Add(s, eps)
    r = Sqrt(e)  b = Div(d, r)"""
NORM_CONSTANTS = "int64[1] last = {-1}, float eps = {0.001}"


def test_a_plain_network_has_one_cast_at_each_end():
    result = between("r = Relu(a)  t = Transpose(r)  b = Transpose(t)")
    assert result.reasons == {}
    assert result.count("Cast") == 2
    assert {tensor.data_type for tensor in result.model.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert 0 < result.error(rows(5)) < 2e-3


@pytest.mark.parametrize("scope", scopes.WRAPPERS)
def test_a_written_out_norm_survives_larger_data_than_was_measured(scope):
    text = f"(float[4,8] x) => (float[4,8] y) <{NORM_CONSTANTS}> {{ a = MatMul(x, v) {NORM} y = MatMul(b, w) }}"
    result = halve(scopes.WRAPPERS[scope](with_weights(text, v=0.4, w=0.4)))
    assert [*result.reasons.values()].count(Reason.NORM) == 7
    assert "MatMul" not in {kept.operator for kept in result.report.kept_in_fp32}
    assert result.error(rows(4, 900) | {scopes.SWITCH: np.array(True)}) < 3e-3
    assert scope == "scan" or result.build() == []  # TensorRT-RTX refuses this Scan in FP32 too


def test_a_norm_with_fp32_statistics_is_converted_and_one_without_is_not():
    ones = "float[8] g = {1,1,1,1,1,1,1,1}"
    assert between("b = LayerNormalization(a, g)", ones).reasons == {}
    assert between("b = LpNormalization(a)").reasons == {"b": Reason.NORM}


def test_a_magnitude_holds_for_a_quiet_signal():
    result = between("i = Neg(a)  p = Mul(a, a)  q = Mul(i, i)  s = Add(p, q)  b = Sqrt(s)")
    assert result.error(rows(3, 3e-4)) < 3e-3


def test_a_mask_constant_stays_until_softmax_though_the_data_masks_nothing():
    result = between(
        "m = Where(pad, lowest, zero)  s = Add(a, m)  b = Softmax(s)",
        "float lowest = {-3.4e38}, float zero = {0}",
        ", bool[N,8] pad",
        data=[rows(3) | {"pad": np.zeros((3, 8), bool)}],
    )
    assert result.reasons == dict.fromkeys("msb", Reason.MASK)
    assert result.error(rows(2) | {"pad": np.array([[True] * 8, [False] * 5 + [True] * 3])}) < 3e-3


def test_a_mask_that_comes_as_an_input_stays_until_softmax():
    result = between("s = Add(a, bias)  b = Softmax(s)", inputs=", float[N,8] bias")
    assert result.error(rows(2) | {"bias": np.float32([[-3.4e38] * 8, [0] * 5 + [-3.4e38] * 3])}) < 3e-3


def test_a_bound_that_is_never_reached_does_not_spread():
    result = between("c = Min(a, top)  d = Add(c, a)  e = Relu(d)  b = Mul(e, a)", "float top = {3.4e38}")
    assert result.reasons["c"] == Reason.MASK
    assert Reason.MASK not in [result.reasons.get(name) for name in "deb"]


def test_an_epsilon_still_guards_its_division():
    result = between("s = Abs(a)  e = Add(s, eps)  b = Div(a, e)", "float eps = {1e-12}")
    assert result.reasons["e"] == result.reasons["b"] == Reason.TINY
    assert not run_rounded(result.model, rows(2, 0))[0].any()


def test_a_mean_over_a_dynamic_axis_holds_at_a_length_that_was_not_measured():
    result = between(
        """p = Abs(a)  s = ReduceSum(p, first)  size = Shape<end=1>(a)  n = Cast<to=1>(size)  m = Div(s, n)
        b = Add(a, m)""",
        "int64[1] first = {0}",
    )
    assert (result.reasons["s"], result.reasons["m"], result.reasons["n"]) == (Reason.SUM, Reason.SUM, Reason.POSITIONS)
    assert result.error(rows(200_000)) < 3e-3


def test_a_short_sum_is_converted():
    assert between("s = ReduceSum(a, last)  b = Add(a, s)", "int64[1] last = {-1}").reasons == {}


def test_positions_stay_exact_until_their_sine():
    result = between(
        """size = Shape<end=1>(a)  n = Squeeze(size)  i = Range(zero, n, one)  f = Cast<to=1>(i)
        column = Unsqueeze(f, last)  angle = MatMul(column, rates)  s = Sin(angle)  b = Mul(a, s)""",
        "int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, float[1,8] rates = {1,0.7,0.5,0.3,0.2,0.1,0.07,0.03}",
    )
    assert result.reasons == dict.fromkeys(["f", "column", "angle", "s"], Reason.POSITIONS)
    assert result.error(rows(5000)) < 3e-3


def test_resize_takes_fp16_data_and_fp32_scales_and_sizes():
    text = """(float[1,1,H,8] x) => (float[1,1,?,?] y, float[1,1,?,?] z)
        <float[4] scales = {1,1,1.7,1}, float[4] factors = {1,1,1.5,1}> {
        a = MatMul(x, v)  r = Resize<mode="linear">(a, , scales)  y = MatMul(r, w)
        shape = Shape(a)  f = Cast<to=1>(shape)  grown = Mul(f, factors)  sizes = Cast<to=7>(grown)
        s = Resize<mode="linear">(a, , , sizes)  z = MatMul(s, w) }"""
    result = halve(with_weights(text, v=0.4, w=0.4), profile={"x": [[1, 1, 2, 8], [1, 1, 4, 8], [1, 1, 8, 8]]})
    assert result.reasons == dict.fromkeys(["f", "grown", "sizes"], Reason.POSITIONS)
    assert result.error({"x": rows(2731)["x"][None, None]}) < 3e-3
    assert result.build() == []


def test_softplus_written_out_does_not_overflow():
    result = between("e = Exp(a)  s = Add(e, one)  b = Log(s)", "float one = {1}")
    assert result.reasons == dict.fromkeys("esb", Reason.EXPONENTIAL)
    assert result.error(rows(3, 15)) < 3e-3


def test_no_cast_comes_between_quantization_and_its_product():
    text = """(float[2,8] x) => (float[2,8] y) <float s = {0.02}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        vq = QuantizeLinear(v, s, z)  vd = DequantizeLinear(vq, s, z)  a = MatMul(d, vd)  y = MatMul(a, w) }"""
    result = halve(with_weights(text, v=0.4, w=0.4))
    assert result.reasons == dict.fromkeys(["q", "d", "vq", "vd", "a"], Reason.QUANTIZATION)
    assert result.build() == []


@pytest.mark.parametrize("scope", ["top", "if", "loop", "scan"])
@pytest.mark.parametrize(("scale", "reason"), [(1, None), (300, Reason.OVERFLOW), (1e-3, Reason.UNDERFLOW)])
def test_ranges_are_measured_in_every_scope(scope, scale, reason):
    text = "(float[4,8] x) => (float[4,8] y) { a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w) }"
    result = halve(scopes.WRAPPERS[scope](with_weights(text, u=scale, v=scale, w=1 / scale)))
    assert [result.reasons.get(name) for name in "aby"] == [None, reason, reason]
    assert result.trials == 1


def test_ranges_come_from_the_given_data():
    assert between("b = Mul(a, a)").reasons == {}
    assert between("b = Mul(a, a)", data=[rows(3), rows(3, 300)]).reasons["b"] == Reason.OVERFLOW


def test_a_branch_that_the_data_never_takes_stays():
    text = """(float[4,8] x, bool c) => (float[4,8] y) { y = If(c) <
        then_branch = t () => (float[4,8] taken) { taken = MatMul(x, v) },
        else_branch = e () => (float[4,8] other) { other = MatMul(x, w) }> }"""
    result = halve(with_weights(text, v=1, w=1), data=[rows(4) | {"c": np.array(True)}])
    assert result.reasons["other"] == Reason.UNREACHED
    assert "taken" not in result.reasons


def test_a_loop_carries_its_state_in_fp16_and_its_total_in_fp32():
    text = """(float[4,8] x, int64 n) => (float[4,8] h, float[4,8] total) <bool go = {1}> {
        h, total = Loop(n, go, x, x) <body = b (int64 i, bool c, float[4,8] state, float[4,8] sum)
            => (bool still, float[4,8] next, float[4,8] more) {
            still = Identity(c)  p = MatMul(state, v)  q = MatMul(x, w)  s = Add(p, q)  next = Tanh(s)
            more = Add(sum, next) }> }"""
    result = halve(with_weights(text, v=0.1, w=0.5))
    loop = next(node for node in result.model.graph.node if node.op_type == "Loop")
    state, total = (port.type.tensor_type.elem_type for port in loop.attribute[0].g.input[2:])
    assert (state, total) == (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
    assert result.error(rows(4) | {"n": np.array(5000)}) < 3e-3
    assert result.build() == []


def test_light_nodes_between_fp32_nodes_stay_to_save_casts():
    result = between("c = LpNormalization(a)  t = Transpose(c)  r = Neg(t)  u = Transpose(r)  b = LpNormalization(u)")
    assert [result.reasons[name] for name in "tru"] == [Reason.CASTS] * 3
    assert result.count("Cast") == 4


def test_a_constant_serves_both_types():
    result = between("c = Mul(a, k)  d = MatMul(c, v)  e = Exp(d)  b = Div(k, e)", "float k = {0.3}")
    assert result.count("Cast") == 4
    assert result.error(rows(3)) < 3e-3


CANCELLING = """up = Add(a, big)  lifted = MatMul(up, eye)  b = Sub(lifted, big)"""
CANCELLING_CONSTANTS = "float big = {3000}, float[8,8] eye = {" + ",".join(map(str, np.eye(8).ravel())) + "}"


def test_lost_accuracy_moves_only_the_nodes_at_fault_to_fp32():
    result = between(CANCELLING, CANCELLING_CONSTANTS)
    assert result.reasons.keys() == {"up", "lifted", "b"}
    assert result.reasons["lifted"] == Reason.ACCURACY
    assert result.error(rows(3)) < 3e-3


@pytest.mark.parametrize(("swollen", "expected"), [(16, True), (4, False)])
def test_a_backbone_that_passes_pixels_on_is_not_made_for_them(swollen, expected):
    """The layers behind it are more, as a transformer's are, and have fewer weights."""
    body = " ".join(f"h{i + 1} = MatMul(h{i}, {'w' if i < swollen else 'x'})" for i in range(40))
    layout = Layout(prepare(with_weights(f"(float[8,8] h0, float[8,8] x) => (float[8,8] h40) {{ {body} }}", w=1)).work)
    results = [unit.writes[0] for unit in layout.units]
    peaks = {value: 255 if at < swollen else 1 for at, value in enumerate(results)}
    assert is_foreign(layout, dict.fromkeys(results, 1), peaks) == expected


def test_a_user_can_mark_a_node():
    model = with_weights("(float[4,8] x) => (float[4,8] y) { a = MatMul(x, v)  y = MatMul(a, w) }", v=1, w=1)
    model.graph.node[0].metadata_props.add(key="polyfix.fp32", value="")
    assert halve(model).reasons == {"a": Reason.MARKED}


@pytest.mark.parametrize("step", ["Trilu(h)", "Add(h, h)", "Softsign(h)"])
def test_rounding_is_real_where_onnx_runtime_would_widen(step):
    model = parse(f"(float[1,3] x) => (float[1,3] y) {{ a = Abs(x) h = Cast<to=10>(a) s = {step} y = Cast<to=1>(s) }}")
    x = np.float32([[1e5, 1.0001, 1e-9]])
    with np.errstate(all="ignore"):
        h = x.astype(np.float16)
        want = {"Trilu(h)": h, "Add(h, h)": h + h, "Softsign(h)": h / (1 + h)}[step]
    np.testing.assert_array_equal(run_rounded(model, {"x": x})[0], want)


def test_an_overflow_between_two_fp16_nodes_shows():
    model = parse("(float16[1] x) => (float16[1] y) { p = Mul(x, x)  y = Sqrt(p) }")
    assert np.isinf(run_rounded(model, {"x": np.float16([300])})[0]).all()
    assert runner(model)({"x": np.float16([200])})[0] == run_rounded(model, {"x": np.float16([200])})[0]


def test_what_tensorrt_refuses_in_fp16_stays():
    def recurrent(lengths):
        text = f"""(float[3,2,8] x, int32[2] n) => (float[3,1,2,8] y) <int64[1] first = {{0}}> {{
            a = MatMul(x, u)  v3 = Unsqueeze(v, first)  w3 = Unsqueeze(w, first)
            y = RNN<hidden_size=8>(a, v3, w3 {lengths}) }}"""
        return halve(with_weights(text, u=0.4, v=0.4, w=0.2), value_ranges={"n": (1, 3), "x": (-1, 1)})

    assert recurrent("").reasons == {}
    padded = recurrent(", , n")
    assert padded.reasons == {"y": Reason.OPERATOR}
    assert padded.build() == []


def fault(want, got):
    return agreement(want, got, BOUND).fault


def test_one_wrong_row_among_many_counts():
    want = np.ones((4000, 32), np.float32)
    got = want.copy()
    got[7] += 0.1
    assert fault(want, want + 0.005) == ""
    assert "one row" in fault(want, got)
    assert fault(want * 1e-6, want * 2e-6)


def test_a_bfloat16_output_is_compared_as_floats():
    want = np.linspace(1, 2, 64).astype(ml_dtypes.bfloat16)
    assert fault(want, (want.astype(np.float32) * 1.004).astype(want.dtype)) == ""
