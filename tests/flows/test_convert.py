import ctypes
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import polygraphy, saved
from harness import parse
from polygraphy import config
from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.exception import PolygraphyException

from polyfix.extension.backend import FixedRunner, FixOnnx, select_tensorrt

needs_rtx = pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="TensorRT-RTX is not installed")

RTX = ("--polyfix", "--polyfix-target", "trt-rtx")
SPLIT = """(float[B,T,8] x) => (float[B,T,8] y) <int64 half={4}, int64 i0={0}, int64 i1={1}> {
    s = SplitToSequence<axis=-1>(x, half)
    a = SequenceAt(s, i0)
    b = SequenceAt(s, i1)
    n = Neg(b)
    y = Concat<axis=-1>(n, a)
}"""
MISH = "(float[B,8] x) => (float[B,8] y) { m = Mish(x) y = Neg(m) }"
SQUEEZE_IF = """(float[B,4] x) => (float[?,?] y) <int64 zero={0}, int64 one={1}, int64[1] axes={0}> {
    shape = Shape(x)
    size = Gather(shape, zero)
    single = Equal(size, one)
    z = If(single) <then_branch = a () => (float[4] s) { s = Squeeze(x, axes) },
                    else_branch = b () => (float[B,4] i) { i = Identity(x) }>
    y = Relu(z)
}"""


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def with_external_weights(path):
    model = parse("(float[B,32] x) => (float[B,32] y) { p = MatMul(x, w) y = Mish(p) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32) * 2, "w"))
    Path(path).parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


@needs_rtx
def test_an_engine_is_built_only_with_the_flag_and_needs_no_environment_variable():
    saved(SPLIT, "m.onnx")
    select_tensorrt(rtx=True)
    refused = polygraphy("convert", "m.onnx", "--convert-to", "trt", "-o", "m.engine")
    assert refused.status == 1 and "SplitToSequence" in refused.text and not Path("m.engine").exists()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POLYGRAPHY")}
    command = [Path(sys.executable).with_name("polygraphy"), "convert", "m.onnx", "--polyfix", "-o", "m.engine"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert Path("m.engine").stat().st_size > 1000


@needs_rtx
def test_the_profile_feeds_the_facts():
    saved(SQUEEZE_IF, "m.onnx")
    profile = ["--trt-min-shapes", "x:[2,4]", "--trt-opt-shapes", "x:[3,4]", "--trt-max-shapes", "x:[8,4]"]
    done = polygraphy("convert", "m.onnx", *RTX, *profile, "--compute-capabilities", "8.9", "-o", "m.engine")
    assert done.status == 0 and "exact within the profile" in done.text and "[(8, 9)]" in done.text
    assert "min=[2, 4], opt=[3, 4], max=[8, 4]" in done.text


@needs_rtx
def test_external_weights_reach_the_engine():
    model = with_external_weights("elsewhere/m.onnx")
    assert polygraphy("convert", model, *RTX, "-o", "m.engine").status == 0
    assert Path("m.engine").stat().st_size > 32 * 32 * 4


@pytest.mark.parametrize("flags", [(), ("--save-external-data", "own.bin"), ("--external-data-dir", "elsewhere")])
def test_an_onnx_file_is_written_with_its_weights(flags):
    model = with_external_weights("elsewhere/m.onnx")
    done = polygraphy("convert", model, "--polyfix", "--polyfix-target", "trt8.6", "-o", "new/fixed.onnx", *flags)
    assert done.status == 0 and "Mish" not in operators("new/fixed.onnx")
    assert Path("new/own.bin").exists() == ("own.bin" in flags)
    (y,) = onnxruntime.InferenceSession("new/fixed.onnx").run(None, {"x": np.ones((1, 32), np.float32)})
    np.testing.assert_allclose(y, 2 * np.tanh(np.log1p(np.exp(2))), rtol=1e-5)


def test_marked_outputs_are_those_of_the_fixed_file():
    flags = ("--polyfix", "--polyfix-target", "trt8.6", "--onnx-outputs", "m")
    assert polygraphy("convert", saved(MISH, "m.onnx"), *flags, "-o", "fixed.onnx").status == 0
    assert [output.name for output in onnx.load("fixed.onnx").graph.output] == ["m"]


def test_blockers_give_status_3_and_advice_under_the_prefixed_flags():
    flags = ("--polyfix", "--polyfix-target", "trt8.6")
    flags += ("--polyfix-no-verify", "--polyfix-report", "report.json")
    model = saved("(string[2] x) => (string[2] y) { y = StringNormalizer(x) }", "m.onnx")
    done = polygraphy("convert", model, *flags, "-o", "fixed.onnx")
    assert "StringNormalizer" in Path("report.json").read_text()
    assert done.status == 3 and Path("fixed.onnx").exists()
    assert "Not compared: --polyfix-no-verify" in done.text


def test_only_the_start_of_an_endless_data_loader_is_read():
    Path("data.py").write_text(
        "import numpy\ndef load_data():\n    while True:\n        yield {'x': numpy.ones((2, 8), 'float32')}\n"
    )
    flags = ("--polyfix", "--polyfix-target", "trt8.6", "--data-loader-script", "data.py")
    done = polygraphy("convert", saved(MISH, "m.onnx"), *flags, "-o", "fixed.onnx")
    assert done.status == 0 and "in 16 runs on the given data" in done.text


def test_without_the_flag_nothing_changes():
    was_rtx = config.USE_TENSORRT_RTX
    done = polygraphy("convert", saved(MISH, "m.onnx"), "-o", "copy.onnx")
    assert done.status == 0 and "Target" not in done.text
    assert Path("copy.onnx").read_bytes() == Path("m.onnx").read_bytes() and was_rtx == config.USE_TENSORRT_RTX


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.onnx", "--polyfix-fp16", "-o", "out.onnx"], "--polyfix-fp16 does nothing without --polyfix"),
        (["m.engine", "--polyfix", "-o", "out.engine"], "needs an ONNX model"),
        (["m.onnx", "--polyfix", "--polyfix-target", "qnn-htp", "-o", "out.engine"], "does not fit a TensorRT engine"),
        (["m.onnx", "--polyfix", "--polyfix-target", "trt9", "-o", "out.onnx"], "Unknown target"),
        ([".", "--polyfix", "-o", "out.onnx"], "For a folder: polygraphy surgeon polyfix-sanitize"),
        (["gone.onnx", "--polyfix", "-o", "out.onnx"], "No such file"),
        (["m.onnx", "--polyfix", "--plugins", "gone.so", "-o", "out.engine"], "library 'gone.so' does not exist"),
        (["m.onnx", "--polyfix", "--polyfix-load", "gone.py", "-o", "out.onnx"], "Cannot load the script 'gone.py'"),
        (["m.onnx", "--polyfix", "--input-shapes", "z:[1]", "-o", "out.onnx"], "'z', which is not an input"),
    ],
)
def test_bad_input_is_named(arguments, message):
    saved(MISH, "m.onnx")
    done = polygraphy("convert", *arguments)
    assert done.status == 1 and message in done.text and not list(Path().glob("out.*"))


def test_a_script_registers_a_rule_once():
    from polyfix.authoring import RULES

    Path("mine.py").write_text(
        "from polyfix.authoring import rule\n"
        "@rule('Neg')\n"
        "def negate_by_product(op, x):\n"
        "    '''-x = x * -1'''\n"
        "    return x * -1\n"
    )
    flags = ("--polyfix", "--polyfix-check", "none", "--polyfix-load", "mine.py", "--polyfix-load", "./mine.py")
    try:
        assert polygraphy("convert", saved(MISH, "m.onnx"), *flags, "-o", "fixed.onnx").status == 0
    finally:
        del RULES["negate-by-product"]
    assert operators("fixed.onnx")[-1] == "Mul"


def test_the_loader_is_lazy_runs_once_and_composes_with_polygraphy():
    loads = []

    def load():
        loads.append(1)
        return ModifyOutputs(OnnxFromPath("m.onnx"), outputs=["m"])()

    fixed = FixOnnx(load, target="trt8.6")
    runner = OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(fixed)))
    saved(MISH, "m.onnx")
    with runner:
        assert runner.infer({"x": np.full((1, 8), 30, np.float32)})["m"][0, 0] == 30
    path = Path(fixed.path())
    assert "Mish" not in operators(path) and fixed.report.ok and len(loads) == 1
    del fixed, runner
    assert not path.parent.exists()


def test_a_narrowed_model_takes_and_gives_the_original_types():
    fixed = FixOnnx(parse("(int64[2] x) => (int64[2] y) { y = Neg(x) }"), target="trt8.6")
    assert fixed().graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.INT32
    with FixedRunner(OnnxrtRunner(SessionFromOnnx(fixed.path)), fixed) as runner:
        y = runner.infer({"x": np.int64([1, -5])})["y"]
        assert y.dtype == np.int64 and y.tolist() == [-1, 5]
        with pytest.raises(PolygraphyException, match="does not fit int32"):
            runner.infer({"x": np.int64([1, 2**40])})


@needs_rtx
def test_plugin_libraries_reach_the_fix_and_its_report():
    library = Path(np._core._multiarray_umath.__file__)  # a library that loads, and holds no plugin
    flags = ("--plugins", library, "--polyfix-report", "r.html")
    done = polygraphy("convert", saved(MISH, "m.onnx"), *RTX, *flags, "-o", "m.engine")
    assert done.status == 0 and "Plugins: passed. The libraries load" in done.text
    assert "<th>Plugins</th>" in Path("r.html").read_text()
    short, versioned = (ctypes.CDLL(f"libtensorrt_rtx.so{suffix}").getPluginRegistry for suffix in ("", ".1"))
    assert short() == versioned()


@pytest.mark.parametrize(("shape", "status"), [("x:[1,4]", 0), ("x:[-1,4]", 3)])
def test_a_dynamic_dimension_of_input_shapes_is_no_fact_for_an_onnx_file(tmp_path, shape, status):
    flags = ("--polyfix", "--polyfix-no-verify", "--polyfix-check", "none", "--input-shapes", shape)
    done = polygraphy("convert", saved(SQUEEZE_IF, tmp_path / "m.onnx"), "-o", tmp_path / "o.onnx", *flags)
    assert done.status == status


def test_an_output_folder_that_cannot_be_made(tmp_path):
    model = saved(MISH, tmp_path / "m.onnx")
    done = polygraphy("convert", model, "--polyfix", "-o", model / "o.onnx")
    assert (done.status, "Cannot make the folder" in done.text) == (1, True)
