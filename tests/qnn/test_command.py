"""The QNN HTP target from the command line, with the real simulator."""

import contextlib

import numpy as np
import onnx
import pytest
from command import FAST, polygraphy, sanitize, saved
from harness import parse

import polyfix

HTP = ("--target", "qnn-htp")
DYNAMIC = "(float[B,4] x) => (float[B,4] y) { y = Relu(x) }"
LAYER_NORM = """(float[1,4,16] x) => (float[1,4,16] y) <float two = {2}, float eps = {1e-12}> {
    m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)
    e = Add(v, eps)  s = Sqrt(e)  y = Div(d, s) }"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def test_a_dynamic_dimension_names_the_flag(tmp_path, out):
    model = saved(DYNAMIC, tmp_path / "in.onnx")
    finished = sanitize(model, out, *HTP, *FAST)
    assert finished.status == 3
    assert "--override-input-shapes 'x:[N,4]'" in " ".join(finished.text.split())
    finished = sanitize(model, out, *HTP, "--override-input-shapes", "x:[2,4]")
    assert finished.status == 0
    assert "the simulator gave a relative error" in " ".join(finished.text.split())


def test_a_refusal_that_no_table_knows_names_its_node(tmp_path, out):
    text = """(float[4] x) => (float[4] y) <float low = {2}, float high = {1}>
        { r = Relu(x)  [upside_down] y = Clip(r, low, high) }"""
    finished = sanitize(saved(text, tmp_path / "in.onnx"), out, *HTP)
    assert finished.status == 3
    assert "upside_down" in finished.text


def test_wrong_numbers_on_the_simulator_write_nothing(tmp_path, out):
    text = "(float[8] x) => (float[8] y) { [square] s = Mul(x, x)  y = Sqrt(s) }"
    finished = sanitize(saved(text, tmp_path / "in.onnx"), out, *HTP, "--val-range", "[500,900]")
    assert (finished.status, out.exists()) == (1, False)
    assert "On the HTP simulator" in " ".join(finished.text.split())


def test_run_passes_only_with_polyfix(tmp_path):
    command = ("run", saved(LAYER_NORM, tmp_path / "in.onnx", 13), "--qnn", "--onnxrt", "--val-range", "[-900,900]")
    assert polygraphy(*command, "--compare", "polyfix").status == 1
    assert polygraphy(*command, "--polyfix").status == 0


def test_types_that_the_htp_lacks_are_widened(tmp_path, out):
    text = "(uint8[2,3] x, double[2] w) => (double[3,2] y) { t = Transpose(x)  d = Cast<to=11>(t)  y = Mul(d, w) }"
    assert sanitize(saved(text, tmp_path / "in.onnx"), out, *HTP).status == 0
    types = [port.type.tensor_type.elem_type for port in onnx.load(out).graph.input]
    assert types == [onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT]


@pytest.mark.parametrize(("gain", "fails"), [(10, False), (20, True)])
def test_rounding_that_the_model_amplifies_passes_only_while_it_is_small(gain, fails):
    """FP16 has steps of 1/32 near 50, and the last value is the only one that gets the offset and the gain."""
    offsets, gains = ",".join(["0"] * 511 + ["50"]), ",".join(["1"] * 511 + [str(gain)])
    text = f"""(float[512] x) => (float[512] y) <float[512] offset = {{{offsets}}}, float[512] gain = {{{gains}}}>
        {{ a = Add(x, offset)  r = Abs(a)  b = Sub(r, offset)  y = Mul(b, gain) }}"""
    data = [{"x": np.float32([0.5] * 511 + [0.015])}]
    with pytest.raises(polyfix.PolyfixError, match="FP16 itself") if fails else contextlib.nullcontext():
        assert (
            "Ideal FP16 gives 1.3e-02" in polyfix.fix(parse(text), target="qnn-htp", data=data).report.checks[-1].detail
        )


def test_the_advice_on_shapes_is_quoted_for_the_shell():
    model = parse("""(float[B] "x; $(reboot)") => (float[B] y) { y = Relu("x; $(reboot)") }""")
    (blocker,) = polyfix.fix(model, target="qnn-htp", check="none").report.blockers
    assert blocker.advice.endswith("--override-input-shapes 'x; $(reboot):[N]'")


def test_layers_are_compared_around_a_gelu(tmp_path):
    text = """(float[1,8] x) => (float[1,8] y) <float root = {1.41421356}, float one = {1}, float half = {0.5}>
        { a = Add(x, one)  d = Div(a, root)  e = Erf(d)  p = Add(e, one)  m = Mul(a, p)
          g = Mul(m, half)  y = Neg(g) }"""
    finished = polygraphy("run", saved(text, tmp_path / "in.onnx"), "--qnn", "--onnxrt", "--polyfix-layers")
    assert finished.status == 0
    assert "agree in all 2 tensors" in " ".join(finished.text.split())


def test_the_page_of_a_failed_run_charts_the_simulators_error(tmp_path, out):
    text = "(float[8] x) => (float[8] y) { s = Mul(x, x)  y = Sqrt(s) }"
    page, flags = tmp_path / "report.html", ("--val-range", "[500,900]")
    assert sanitize(saved(text, tmp_path / "in.onnx"), out, *HTP, *flags, "--report", page).status == 1
    assert "on the simulator</h2>" in page.read_text()
    assert 'class="differs"' in page.read_text()
