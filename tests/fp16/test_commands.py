"""`--fp16` from the command line and from Python."""

import json
import shlex

import numpy as np
import onnx
import pytest
from command import polygraphy, sanitize, shell
from fp16.halving import run_rounded
from harness import parse, runner

import polyfix

TEXT = """(float[2,64] x) => (float[2,64] y) <float big = {1e5}> {
    a = MatMul(x, v)  up = Mul(a, big)  b = LpNormalization(up)  y = MatMul(b, w) }"""


@pytest.fixture
def model():
    proto, rng = parse(TEXT), np.random.default_rng(0)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(rng.normal(size=(64, 64))), n) for n in "vw")
    proto.graph.node[1].name = "<b>up</b>"
    return proto


def weight_types(proto):
    return {tensor.data_type for tensor in proto.graph.initializer if tensor.name in "vw"}


def test_each_report_lists_what_stays_and_external_weights_stay_external(model, tmp_path):
    feed = {"x": np.ones((2, 64), np.float32)}
    (want,) = runner(model)(feed)
    onnx.save(model, source := tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    reports = ("--report", tmp_path / "r.json", "--report", tmp_path / "r.html")
    done = sanitize(
        source, tmp_path / "out.onnx", "--fp16", "--target", "trt-rtx", "--val-range", "[-1,1]", "-v", *reports
    )
    assert done.status == 0, done.text
    assert "2 nodes kept in FP32" in done.text and "Mul '<b>up</b>': 'big' holds 1e+05." in done.text
    assert "FP16: passed" in done.text and "built an engine" in done.text
    assert [(k["node"], k["reason"]) for k in json.loads((tmp_path / "r.json").read_text())["kept_in_fp32"]] == [
        ("<b>up</b>", "a constant too large for FP16"),
        ("b", "normalization"),
    ]
    page = (tmp_path / "r.html").read_text()
    assert "a constant too large for FP16" in page and "&lt;b&gt;up" in page and "<b>up" not in page
    assert {p.name for p in tmp_path.iterdir()} == {
        "in.onnx",
        "in.data",
        "out.onnx",
        "out.onnx.data",
        "r.json",
        "r.html",
    }
    assert (tmp_path / "out.onnx.data").stat().st_size == 2 * 64 * 64 * 2
    np.testing.assert_allclose(run_rounded(onnx.load(tmp_path / "out.onnx"), feed)[0], want, atol=5e-3)


def test_without_verification_ranges_are_measured_and_no_comparison_is_claimed(model):
    data = [{"x": np.full((2, 64), 5e4, np.float32)}]
    report = polyfix.fix(model, fp16=True, verify=False, check="none", data=data).report
    assert {kept.node: kept.reason for kept in report.kept_in_fp32}["a"] == "measured values too large"
    assert [check.outcome for check in report.checks if check.name == "fp16"] == ["not run"]


def test_a_model_that_cannot_run_is_converted_by_patterns_only_without_verification(model):
    model.graph.node[2].op_type, model.graph.node[2].domain = "Mystery", "custom"
    model.opset_import.add(domain="custom", version=1)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [2, 64]))
    result = polyfix.fix(model, fp16=True, check="none")
    assert weight_types(result.model) == {onnx.TensorProto.FLOAT}
    assert "--no-verify" in result.report.blockers[-1].advice
    result = polyfix.fix(model, fp16=True, check="none", verify=False)
    assert weight_types(result.model) == {onnx.TensorProto.FLOAT16}
    assert {kept.node: kept.reason for kept in result.report.kept_in_fp32}["b"] == "no FP16 form"
    assert any("NOT measured" in check.detail for check in result.report.checks)


def test_the_rule_can_be_switched_off(model):
    result = polyfix.fix(model, fp16=True, disable=["convert-to-fp16"], verify=False, check="none")
    assert weight_types(result.model) == {onnx.TensorProto.FLOAT}


@pytest.mark.parametrize("flag", ["--polyfix-fp16", "--fp16", "--polyfix-fp16-io"])
def test_convert_takes_the_flag(model, tmp_path, flag):
    onnx.save(model, source := tmp_path / "in.onnx")
    done = polygraphy("convert", source, "--polyfix", flag, "--val-range", "[-1,1]", "-o", tmp_path / "out.onnx")
    assert done.status == 0, done.text
    assert weight_types(onnx.load(tmp_path / "out.onnx")) == {onnx.TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("flags", "converts"),
    [
        (["--polyfix-target", "trt11.0"], True),
        (["--polyfix-target", "trt10.3", "--strongly-typed"], True),
        (["--polyfix-target", "trt10.3"], False),
    ],
)
def test_polygraphys_own_flag_converts_where_the_builder_would_not(model, tmp_path, flags, converts):
    onnx.save(model, source := tmp_path / "in.onnx")
    command = ["run", source, "--trt", "--polyfix", "--fp16", *flags, "--gen-script", tmp_path / "run.py"]
    done = shell("POLYGRAPHY_USE_TENSORRT_RTX=0 polygraphy " + shlex.join(map(str, command)), tmp_path)
    assert done.returncode == 0, done.stdout
    (line,) = (line for line in (tmp_path / "run.py").read_text().splitlines() if "fp16=True" in line)
    assert ("FixOnnx(" if converts else "CreateTrtConfig(") in line


def test_polygraphys_own_flag_gives_an_engine_of_half_the_weights(model, tmp_path):
    onnx.save(model, tmp_path / "in.onnx")
    flags = "--polyfix --polyfix-target trt-rtx --compute-capabilities 8.9 --val-range [-1,1] --polyfix-report r.json"
    done = shell(f"polygraphy convert in.onnx {flags} --fp16 --polyfix-check build -o half.engine", tmp_path)
    assert done.returncode == 0, done.stdout
    assert json.loads((tmp_path / "r.json").read_text())["engine"]["products"] == {"FP16": 2}
    assert (tmp_path / "half.engine").exists()


def test_ports_are_named_on_the_command_line(model, tmp_path):
    onnx.save(model, source := tmp_path / "in.onnx")
    done = sanitize(source, tmp_path / "out.onnx", "--fp16-io", "--val-range", "[-1,1]", "--check", "none")
    assert done.status == 0 and "input 'x' is now FLOAT16" in done.text and "output 'y' is now FLOAT16" in done.text
    done = sanitize(source, tmp_path / "other.onnx", "--fp16-io", "y", "past*")
    assert done.status == 1 and "'past*' fits no input or output of floats. The model has 'x', 'y'." in done.text
    assert "Running the original" not in done.text
