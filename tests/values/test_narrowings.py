"""Exit 0 holds on the values that users bring. Else a blocker names the node, the input and the flag."""

import json

import numpy as np
import onnx
import pytest
from command import polygraphy, sanitize, saved
from fp16.halving import run_rounded
from harness import htp_errors, parse, runner
from onnx import TensorProto

import polyfix
from polyfix.verify.runs import Verifier

AGE = "(double[N] now, double[N] then) => (float[N] age) { [gap] d = Sub(now, then) age = Cast<to=1>(d) }"
SCALED = "(int64[4] {0}) => (int64[4] y) <int64 k = {{100000}}> {{ a = Abs({0}) [times] b = Mul(a, k) y = Div(b, k) }}"
NOW = 1_700_000_000
RNG = np.random.default_rng(0)


def fix(text, target, **options):
    return polyfix.fix(parse(text) if isinstance(text, str) else text, target=target, check="none", **options)


def question(result):
    (blocker,) = result.report.blockers
    assert (blocker.limit, result.report.ok) == ("values-unknown", False)
    return blocker


def input_types(model):
    return {port.type.tensor_type.elem_type for port in model.graph.input}


@pytest.mark.parametrize("target", ["trt8.6", "trt10.8", "trt-rtx"])
def test_a_difference_of_doubles_asks_and_stays_in_double(target):
    blocker = question(result := fix(AGE, target))
    assert (blocker.operator, blocker.node) == ("Sub", "gap")
    assert "--val-range 'now:[LOW,HIGH]' 'then:[LOW,HIGH]'" in blocker.advice
    assert input_types(result.model) == {TensorProto.DOUBLE}


@pytest.mark.parametrize(
    "options",
    [
        {"value_ranges": {"": (NOW, NOW + 60)}},
        {"value_ranges": {"": (0, 2e9)}},
        {"data": [{"now": np.float64([NOW + 7, NOW + 30]), "then": np.float64([NOW, NOW])}]},
    ],
)
def test_values_that_are_known_not_to_fit_are_a_blocker_and_no_question(options):
    (blocker,) = fix(AGE, "trt10.8", **options).report.blockers
    assert (blocker.limit, blocker.node) == ("values-do-not-fit", "gap")
    assert "--val-range" not in blocker.advice


@pytest.mark.parametrize(("offset", "gain", "asks"), [(1.5e9, 1, True), (48.8583701, 111320, True), (48.8, 20, False)])
def test_doubles_are_tried_near_the_constant_that_they_meet(offset, gain, asks):
    text = f"""(double[N] x) => (double[N] y) <double a = {{{offset}}}, double k = {{{gain}}}>
        {{ d = Sub(x, a)  y = Mul(d, k) }}"""
    assert ["near the constant" in each.detail for each in fix(text, "trt10.8").report.blockers] == [True] * asks


def test_the_time_of_day_asks():
    assert question(fix("(double[4] x) => (double[4] y) <double day = {86400}> { y = Mod<fmod=1>(x, day) }", "trt10.8"))


@pytest.mark.parametrize(("dtype", "a", "b"), [("double", "valid_to", "valid_from"), ("int64", "end", "start")])
def test_a_name_does_not_excuse_a_difference_in_double(dtype, a, b):
    text = f"""({dtype}[4] {a}, {dtype}[4] {b}) => (double[4] y)
        {{ p = Cast<to=11>({a})  q = Cast<to=11>({b})  y = Sub(p, q) }}"""
    assert question(fix(text, "trt10.8"))


@pytest.mark.parametrize("branches", [("Mul(token, k)", "Neg(token)"), ("Neg(token)", "Mul(token, k)")])
def test_each_branch_is_tried(branches):
    text = """(int64[4] token, bool c) => (int64[4] y) <int64 k = {{1000003}}> {{ y = If(c) <
        then_branch = t () => (int64[4] a) {{ a = {} }}, else_branch = e () => (int64[4] b) {{ b = {} }}> }}"""
    assert question(fix(text.format(*branches), "trt8.6")).operator == "Mul"


@pytest.mark.parametrize(("dtype", "term"), [("int16", "Abs(w)"), ("uint8", "Mul(w, w)")])
def test_a_sum_along_a_dynamic_axis_needs_the_sizes(dtype, term):
    text = f"({dtype}[1,N] x) => (int64[1,1] y) {{ w = Cast<to=7>(x)  a = {term}  y = ReduceSum(a) }}"
    assert "--trt-max-shapes" in question(fix(text, "trt8.6")).advice
    assert fix(text, "trt8.6", profile={"x": [[1, 1], [1, 512], [1, 512]]}).report.ok
    assert question(fix(text, "trt8.6", profile={"x": [[1, 1], [1, 512], [1, 160000]]})).node == "y"


def test_no_large_value_is_fed_to_what_sets_a_size(monkeypatch):
    fed, on = [], Verifier.on
    monkeypatch.setattr(Verifier, "on", lambda self, feeds: fed.extend(feeds) or on(self, []))
    text = """(int64[1] x, bool c) => (float[N] y) { n = If(c) <then_branch = t () => (int64[1] a) { a = Add(x, x) },
        else_branch = e () => (int64[1] b) { b = Abs(x) }>  y = ConstantOfShape(n) }"""
    assert fix(text, "trt8.6").report.ok and not fed


def test_the_range_is_in_the_summary_the_reports_and_the_model(tmp_path):
    model, out = saved(AGE, tmp_path / "m.onnx"), tmp_path / "out.onnx"
    reports = "--report", tmp_path / "r.json", "--report", tmp_path / "r.html"
    assert sanitize(model, out, "--target", "trt10.8").status == 3
    done = sanitize(model, out, "--target", "trt10.8", "--val-range", "[0,3600]", *reports)
    assert done.status == 0
    assert "'now' within [0,3600], for DOUBLE as FLOAT" in done.text
    assert "within [0,3600]" in (tmp_path / "r.html").read_text()
    ranges = json.loads((tmp_path / "r.json").read_text())["ranges"]
    assert [(r["input"], r["low"], r["high"], r["basis"]) for r in ranges] == [
        (name, 0, 3600, "stated") for name in ("now", "then")
    ]
    (entry,) = onnx.load(out).metadata_props
    assert (entry.key, json.loads(entry.value)) == ("polyfix.ranges", {"version": 1, "ranges": ranges})
    before = out.read_bytes()
    assert sanitize(out, out, "--target", "trt10.8").status == 0
    assert out.read_bytes() == before
    wider = sanitize(out, out, "--target", "trt10.8", "--val-range", f"[0,{NOW}]")
    assert wider.status == 1 and "Run polyfix on the original" in wider.text


def test_a_question_stops_an_engine_and_shows_in_a_diagnosis(tmp_path):
    model = saved(AGE, tmp_path / "m.onnx")
    done = polygraphy("convert", model, "--polyfix", "-o", tmp_path / "m.engine")
    assert done.status == 1 and "--val-range" in done.text and not (tmp_path / "m.engine").exists()
    done = polygraphy("check", "polyfix", model, "--target", "trt-rtx", "--check", "none")
    assert done.status == 3 and "values-unknown" in done.text


@pytest.mark.parametrize("target", ["trt8.6", "qnn-htp"])
@pytest.mark.parametrize("name", ["token", "x"])
def test_a_product_that_may_pass_32_bits_asks_until_a_range_settles_it(target, name):
    blocker = question(result := fix(SCALED.format(name), target))
    assert (blocker.node, f"'{name}:[LOW,HIGH]'" in blocker.advice) == ("times", True)
    assert input_types(result.model) == {TensorProto.INT64}
    assert fix(SCALED.format(name), target, value_ranges={name: (0, 100)}).report.ok
    (blocker,) = fix(SCALED.format(name), target, value_ranges={name: (0, 21475)}).report.blockers
    assert blocker.limit == "values-do-not-fit"
    assert fix(SCALED.format(name), "trt10.3").report.ok


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("(int64[2] a, int64[2] b) => (int64[2] y) { y = Sub(a, b) }", "y"),
        ("(int64[2] start_time) => (float[2] y) { y = Cast<to=1>(start_time) }", "y"),
        ("(int64[2] x) => (int64[2] y) <int64 hour = {3600000}> { y = Div(x, hour) }", "y"),
        ("(double[2] x) => (int64[2] y) <double k = {1000}> { m = Mul(x, k) y = Cast<to=7>(m) }", "y"),
        ("(int64[4] x) => (bool[4] m, int64[4] y) <int64 k = {1000003}> { m = Cast<to=9>(x) y = Mul(x, k) }", "y"),
        (
            """(int64 pos) => (int64[N] y) <int64 one = {1}, int64 k = {1000003}> {
                end = Add(pos, one)  r = Range(pos, end, one)  y = Mul(r, k) }""",
            "y",
        ),
        (
            """(int64[1] ids) => (float[1] e, int64[1] y) <int64 k = {43000}, int64[1] n = {50000}> {
                table = ConstantOfShape(n)  e = Gather(table, ids)  y = Mul(ids, k) }""",
            "y",
        ),
        (
            """(int64[2] token) => (int64[2] y) <int64 n = {3}, bool go = {1}, int64 k = {31}> {
                y = Loop(n, go, token) <body = b (int64 i, bool c, int64[2] h) => (bool d, int64[2] next) {
                    d = Identity(c)  next = Mul(h, k) }> }""",
            "next",
        ),
    ],
)
def test_other_integers_that_pass_32_bits(text, node):
    assert question(fix(text, "trt8.6")).node == node


@pytest.mark.parametrize(
    "text",
    [
        "(int64[4] x) => (int64[4] y) <int64 one = {1}> { y = Add(x, one) }",
        "(int64[4] src_ids) => (bool[4] y) <int64 pad = {0}> { y = Equal(src_ids, pad) }",
        "(double[4] x) => (double[4] y) { y = Softmax(x) }",
        "(int64[4] lengths) => (int64[4] y) <int64 hop = {160}> { y = Mul(lengths, hop) }",
        "(int64[2,4] attention_mask) => (int64[2,4] y) <int64 a = {1}> { y = CumSum(attention_mask, a) }",
        "(int64 x) => (int64[N] y) <int64 zero = {0}, int64 two = {2}> { n = Mul(x, two) y = Range(zero, n, two) }",
        "(int64[4] pos, float[64] t) => (float[4] y) <int64 a = {2}> { p = Add(pos, a) y = Gather(t, p) }",
        "(double[B,2] x) => (double[B,2] y) <double[2,2] w = {0.1, 0.2, 0.3, 0.4}> { m = MatMul(x, w) y = Relu(m) }",
    ],
)
def test_ordinary_models_do_not_ask(text):
    assert fix(text, "trt8.6").report.ok


def test_a_model_that_cannot_run_needs_a_proof_or_the_users_word():
    text = """<ir_version: 10, opset_import: ["": 17]> main (int64[4] token) => (float[4] y) <int64 k = {100000}> {
        m = Mul(token, k)  y = SomePlugin(m) }"""

    def limits(**options):
        return {blocker.limit for blocker in fix(text, "trt8.6", **options).report.blockers}

    assert "values-unknown" in limits()
    assert "values-unknown" not in limits(value_ranges={"token": (0, 9)}) | limits(verify=False)


@pytest.mark.parametrize("dtype", ["int32", "int64", "int16"])
def test_a_label_map_is_resized_exactly_on_the_htp(dtype):
    model = parse(
        f"""({dtype}[1,1,2,2] labels) => ({dtype}[1,1,4,4] y) <float[4] s = {{1, 1, 2, 2}}>
        {{ y = Resize<mode="nearest">(labels, , s) }}"""
    )
    result, labels = fix(model, "qnn-htp"), np.array([[[[26001, 26002], [-26003, 24005]]]], dtype)
    assert result.report.ok
    assert ("resize-int64-as-int32" in result.report.rules) == (dtype == "int64")
    (resized,) = runner(result.model)({"labels": labels})
    np.testing.assert_array_equal(resized, labels.repeat(2, 2).repeat(2, 3))
    assert htp_errors(result.model, result.model, [{"labels": labels}]) == []


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("(float[1,3,4,4] image) => (float[1,3,4,4] y) { s = Mul(image, image) y = Mul(s, image) }", "y"),
        ("(float[1,64] audio) => (float[1,64] y) { p = Mul(audio, audio) y = Sqrt(p) }", "p"),
        ("(float[1] t) => (float[2] y) <float[2] f = {0.93, 0.31}> { a = Mul(t, f) y = Sin(a) }", "a"),
        ("(int32[4] token) => (float[4] y) { y = Cast<to=1>(token) }", "y"),
        ("(int32[4] pos) => (bool[4] y) <float end = {4097}> { f = Cast<to=1>(pos) y = Equal(f, end) }", "f"),
        ("(int32[8] x) => (int64[1] y) { y = ArgMax(x) }", "y"),
    ],
)
def test_the_htp_asks_where_its_bits_are_too_few(text, node):
    assert question(fix(text, "qnn-htp")).node == node
    assert fix(text, "qnn-htp", value_ranges={"": (0, 4)}).report.ok


def layers(head, width, count, ports, constants="", gain=1.0):
    """`head` leads to `h0`, and products with weights follow."""
    lines = " ".join(f"m{i} = MatMul(h{i}, w{i})  h{i + 1} = Relu(m{i})" for i in range(count))
    model = parse(f"({ports}) => (float[?,?] y) {constants} {{ {head} {lines} y = Flatten(h{count}) }}")
    for i in range(count):
        weights = np.float32(RNG.normal(0, gain * (2 / width) ** 0.5, (width, width)))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{i}"))
    return model


def error_in_fp16(model, result, feed):
    (want,), (got,) = runner(model)(feed), run_rounded(result.model, feed)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def half_weights(result):
    return sum(tensor.data_type == TensorProto.FLOAT16 for tensor in result.model.graph.initializer)


FREQUENCIES = ",".join(str(10000 ** -(i / 16)) for i in range(16))


@pytest.mark.parametrize(
    ("ports", "head", "constants", "values"),
    [
        ("float[4,1] t", "a = Mul(t, f) h0 = Sin(a)", f"<float[16] f = {{{FREQUENCIES}}}>", (900, 999)),
        ("float[4,16] x", "d = Sub(x, m) h0 = Div(d, s)", "<float m = {9000}, float s = {3}>", (8995, 9005)),
        ("float[4,16] x", "h0 = Div(x, s)", "<float s = {9000}>", (0, 70000)),
        ("float[1,3,4,16] image", "h0 = Div(image, s)", "<float s = {255}>", (0, 255)),
    ],
)
def test_fp16_holds_with_no_flag_where_the_model_scales_its_input(ports, head, constants, values):
    model = layers(head, 16, 2, ports, constants)
    result = fix(model, "trt-rtx", fp16=True)
    assert result.report.ok and half_weights(result) == 2
    (port,) = model.graph.input
    shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
    assert error_in_fp16(model, result, {port.name: np.float32(RNG.uniform(*values, shape))}) < 3e-3


def test_fp16_asks_about_unscaled_features_and_then_holds_for_them():
    model = layers("h0 = Identity(x)", 16, 2, "float[4,16] x")
    blocker = question(result := fix(model, "trt-rtx", fp16=True))
    assert "'x:[LOW,HIGH]'" in blocker.advice and blocker.node
    assert half_weights(result) == 0
    assert half_weights(fix(model, "trt-rtx", fp16=True, value_ranges={"x": (-3, 3)})) == 2
    result = fix(model, "trt-rtx", fp16=True, value_ranges={"x": (0, 1e5)})
    assert result.report.ok
    assert error_in_fp16(model, result, {"x": np.float32(RNG.uniform(0, 1e5, (4, 16)))}) < 3e-3


@pytest.mark.parametrize(("gain", "high"), [(1, 255), (3, 1)])
def test_a_network_for_scaled_images_does_not_ask_and_claims_pixels_only_if_they_hold(gain, high):
    result = fix(layers("h0 = Identity(x)", 32, 7, "float[1,3,4,32] x", gain=gain), "trt-rtx", fp16=True)
    assert result.report.ok and half_weights(result) == 7
    assert [each.high for each in result.report.ranges] == [high]


@pytest.mark.parametrize("ports", ["float[4,400] x", "float[1,1,400] audio"])
def test_many_weights_in_few_layers_excuse_nothing(ports):
    name = ports.split()[1]
    assert question(fix(layers(f"h0 = Identity({name})", 400, 2, ports), "trt-rtx", fp16=True))


def test_a_gram_matrix_over_a_dynamic_axis_stays_in_fp32():
    text = """(float[N,4] x) => (float[4,4] y) { t = Transpose(x)  y = MatMul(t, x) }"""
    result = fix(text, "trt-rtx", fp16=True, value_ranges={"x": (0, 1)})
    assert {kept.node: kept.reason for kept in result.report.kept_in_fp32}["y"] == "a long sum"
