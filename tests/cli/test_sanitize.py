"""The main job from end to end: exit status, summary and checks."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import FAST, sanitize, saved, shell
from polygraphy.json import save_json

import polyfix
from polyfix.authoring import RULES, Site, Tensor, rule

EXAMPLE = (Path(__file__).parents[2] / "examples" / "squeeze_if.onnxtxt").read_text()
PROFILE = ("--trt-min-shapes", "x:[2,4,3]", "--trt-opt-shapes", "x:[3,5,3]", "--trt-max-shapes", "x:[8,16,3]")
MISH = "(float[B,4] x) => (float[B,4] y) { a = Mish(x) b = Elu(a) c = Mish(b) y = Neg(c) }"
QUICK = ("--check", "none")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.fixture
def model(tmp_path):
    return lambda text, **options: saved(text, tmp_path / "in.onnx", **options)


def test_a_refused_model_is_fixed_verified_and_built(model, out):
    done = sanitize(model(EXAMPLE), out, "--target", "trt-rtx", *PROFILE)
    assert done.status == 0
    for said in (
        "inline-if x1 (exact within the profile)",
        "Outputs: passed",
        "--trt-max-shapes 'x:[8,16,3]'",
        "built an engine",
    ):
        assert said in done.text
    fixed = onnx.load(out)
    assert "If" not in {node.op_type for node in fixed.graph.node}
    assert fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    (stored,) = fixed.metadata_props
    assert json.loads(stored.value) == {"version": 1, "profiles": [{"x": [[2, 4, 3], [3, 5, 3], [8, 16, 3]]}]}


def test_the_compiler_reports_what_the_tables_were_not_allowed_to_fix(model, out):
    done = sanitize(model(EXAMPLE), out, "--target", "trt-rtx", *PROFILE, "--disable", "inline-if")
    assert done.status == 3
    assert "Compiler: FAILED" in done.text
    assert out.exists()


def test_a_second_run_changes_nothing_and_keeps_to_the_stored_profile(model, out):
    sanitize(model(EXAMPLE), out, *PROFILE, *FAST)
    first = out.read_bytes()
    again = sanitize(out, out, *QUICK)
    assert (again.status, out.read_bytes()) == (0, first)
    assert "No fix was needed" in again.text
    wider = sanitize(out, out, "--trt-min-shapes", "x:[1,4,3]", "--trt-max-shapes", "x:[8,16,3]")
    assert wider.status == 1
    assert "was fixed for 'x' from [2, 4, 3] to [8, 16, 3]" in wider.text


def test_several_profiles_are_all_respected(model, out):
    single = ("--trt-min-shapes", "x:[1,4,3]", "--trt-opt-shapes", "x:[1,4,3]", "--trt-max-shapes", "x:[1,4,3]")
    assert sanitize(model(EXAMPLE), out, *PROFILE, *single, *FAST).status == 3


def test_every_blocker_is_listed_in_one_run(model, out):
    text = """<ir_version: 10, opset_import: ["": 18, "acme": 1]>
    main (float[B,4] x, int64[1] axes) => (float[B,4] a, float[B,4] b, float[P,Q] c) {
        [first] a = acme.Warp(x)
        [second] b = acme.Warp(a)
        [third] c = ReduceSum(x, axes)
    }"""
    done = sanitize(model(text), out, "--target", "trt10.3")
    assert done.status == 3
    for said in ("3 blockers left", "'first'", "'second'", "--freeze-input axes:VALUE", "Outputs: NOT RUN"):
        assert said in done.text
    assert "Not confirmed: TensorRT 10.3 is not installed" in done.text


def test_the_default_target_is_printed(model, out):
    assert "Target: TensorRT-RTX" in sanitize(model(MISH), out, *FAST).text


def test_parsing_is_not_reported_as_building(model, out):
    assert "no engine was built" in sanitize(model(MISH), out, "--check", "parse", "--no-verify").text


def test_a_compiler_past_its_time_limit_confirms_nothing(model, out):
    done = sanitize(model(MISH), out, "--no-verify", "--timeout", "0.001")
    assert "time limit of 0.001 s" in done.text
    assert "built an engine" not in done.text


def test_without_a_profile_several_sizes_are_compared(model, out):
    done = sanitize(model(MISH), out, "--target", "trt8.6", "-v", *QUICK)
    assert "x:[1,4]; x:[2,4]; x:[3,4]" in done.text


def test_sizes_are_raised_until_the_model_runs(model, out):
    text = "(float[B,1,T] x) => (float[B,1,U] y) { y = MaxPool<kernel_shape=[20]>(x) }"
    done = sanitize(model(text), out, "--target", "trt-rtx")
    assert done.status == 0, done.text


def test_static_shapes_reach_the_outputs(model, out):
    assert sanitize(model(MISH), out, "--override-input-shapes", "x:[5,4]", *QUICK).status == 0
    assert [dim.dim_value for dim in onnx.load(out).graph.output[0].type.tensor_type.shape.dim] == [5, 4]


def test_a_broken_export_is_reported_as_one(model, out):
    text = "(float[2,3] x) => (float[7] y) <int64[1] to = {7}> { y = Reshape(x, to) }"
    done = sanitize(model(text), out)
    assert (done.status, out.exists()) == (1, False)
    assert "The original model is broken" in done.text
    done = sanitize(model("(float[2] x) => (float[2] y) { y = Add(x, nowhere) }"), out)
    assert (done.status, out.exists()) == (1, False)
    assert "onnx.checker" in done.text


def test_the_users_data_is_used(model, out, tmp_path):
    save_json([{"x": np.ones((11, 4), np.float32)}], data := str(tmp_path / "inputs.json"))
    assert "1 run on the given data: x:[11,4]" in sanitize(model(MISH), out, "--load-inputs", data, "-v", *QUICK).text
    done = sanitize(
        model(MISH), out, "--load-inputs", data, "--trt-min-shapes", "x:[1,4]", "--trt-max-shapes", "x:[2,4]"
    )
    assert done.status == 1
    assert "outside the profile" in done.text


def test_random_outputs_are_compared_by_shape_and_that_is_said(model, out):
    text = "(float[B] x) => (float[B] y, float[B] z) { h = Sigmoid(x) y = Bernoulli(h) z = Mish(x) }"
    done = sanitize(model(text), out, "--target", "trt8.6")
    assert done.status == 0
    assert "Only shapes were compared for the random outputs ['y']" in done.text


@pytest.fixture
def faulty_rule():
    @rule("Elu")
    def elu_as_relu(op: Site, x: Tensor) -> Tensor:
        """Wrong below zero."""
        return op.Relu(x)

    yield
    del RULES["elu-as-relu"]


@pytest.mark.usefixtures("faulty_rule")
def test_changed_outputs_name_the_rule_and_write_nothing(model, out):
    out.write_bytes(b"older")
    done = sanitize(source := model(MISH), out, "--target", "trt8.6")
    assert done.status == 1
    assert "The rule 'elu-as-relu' changed the outputs at Elu 'b'" in done.text
    assert out.read_bytes() == b"older"
    assert set(out.parent.iterdir()) == {out, source}


def test_the_api_leaves_its_argument_alone():
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> main {MISH}')
    before = proto.SerializeToString()
    result = polyfix.fix(proto, target="trt8.6")
    assert result.report.ok
    assert "Mish" not in {node.op_type for node in result.model.graph.node}
    assert proto.SerializeToString() == before


def test_the_installed_command_loads_nothing_heavy_for_help():
    code = """if True:
        import sys
        from polygraphy.tools._main import main
        try:
            main(["surgeon", "--help"])
        except SystemExit:
            print(sorted({"numpy", "onnx", "onnx_ir", "onnxruntime"} & sys.modules.keys()))
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "polyfix-sanitize" in printed
    assert printed.endswith("[]\n")


def test_freezing_an_input_that_has_a_default(tmp_path):
    source = saved("(float[2] x, float k) => (float[2] y) <float k = {2}> { y = Mul(x, k) }", tmp_path / "m.onnx")
    done = sanitize(source, source, "--freeze-input", "k:3", "--check", "none")
    assert "Outputs: passed" in done.text


def test_a_malformed_node_is_named(tmp_path):
    source = saved("(float[2] x) => (float[1,2] y) <float[1] a = {0}> { y = Unsqueeze(x, a) }", tmp_path / "m.onnx")
    done = sanitize(source, source, "--check", "none", "--no-verify")
    assert (done.status, "Cannot handle Unsqueeze 'y'" in done.text) == (1, True)


def test_sympy_is_imported_only_for_a_formula_of_dimensions(tmp_path):
    saved('(float[n] a, float["n + 1"] b) => (float[?] y) { y = Concat<axis=0>(a, b) }', tmp_path / "m.onnx")
    command = "PYTHONPROFILEIMPORTTIME=1 polygraphy surgeon polyfix-sanitize m.onnx -o o.onnx --no-verify --check none"
    plain, with_formula = shell(command, tmp_path), shell(f"{command} --dim n=3", tmp_path)
    assert plain.returncode == 0 and "sympy.core" not in plain.stdout
    assert "input 'b' is now [4]" in with_formula.stdout and "sympy.core" in with_formula.stdout
