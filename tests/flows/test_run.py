"""`polygraphy run`. The HTP's simulator stands where an engine cannot run."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import polygraphy, saved
from polygraphy.comparator import RunResults
from polygraphy.json import save_json

needs_rtx = pytest.mark.skipif(not importlib.util.find_spec("tensorrt_rtx"), reason="TensorRT-RTX is not installed")
needs_qnn = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="onnxruntime-qnn is missing")
needs_gpu = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="running an engine needs an NVIDIA GPU")

BOTH = ("--qnn", "--onnxrt")
LARGE = ("--val-range", "[-900,900]")
LAYER_NORM = """(float[1,4,16] x) => (float[1,4,16] y) <float two={2}, float eps={0.000000000001}> {
    m = ReduceMean<axes=[-1]>(x)
    d = Sub(x, m)
    [square] p = Pow(d, two)
    v = ReduceMean<axes=[-1]>(p)
    e = Add(v, eps)
    s = Sqrt(e)
    y = Div(d, s)
}"""
WINDOWS = """(float[2,8,8,4] x) => (float[8,16,4] y) <int64[6] six={2,2,4,2,4,4}, int64[3] three={8,16,4}> {
    a = Reshape(x, six)
    [shuffle] t = Transpose<perm=[0,1,3,2,4,5]>(a)
    r = Reshape(t, three)
    y = Relu(r)
}"""
SWITCH = """(float[B,4] x, int64 sr) => (float[B,4] y) <int64 high={16000}> {
    wide = Equal(sr, high)
    y = If(wide) <then_branch = a () => (float[B,4] t) { t = Tanh(x) },
                  else_branch = b () => (float[B,4] n) { n = Neg(x) }>
}"""
RELU = "(float[B,4] x) => (float[B,4] y) { y = Relu(x) }"


def stored(path, *iterations):
    results = RunResults()
    results.add(iterations, runner_name="device")
    results.save(path)
    return path


@needs_qnn
def test_an_overflow_inside_the_model_is_named():
    model = saved(LAYER_NORM, "m.onnx", 13)
    done = polygraphy("run", model, *BOTH, *LARGE, "--compare", "polyfix")
    assert done.status == 1 and "Likely cause: FP16 overflow. Pow 'square'" in done.text.splitlines()[-2]
    assert polygraphy("run", model, *BOTH, "--compare", "polyfix").status == 0


@needs_qnn
@pytest.mark.parametrize("runners", [BOTH, BOTH[::-1]])
def test_the_layers_first_diverge_at_the_node_that_squares(runners):
    model = saved(LAYER_NORM, "m.onnx", 13)
    done = polygraphy("run", model, *runners, *LARGE, "--polyfix-layers")
    assert done.status == 1 and "first diverge at Pow 'square'" in done.text and "Its inputs ['d'] agree" in done.text
    assert "beyond FP16's 65504, and became 131008" in done.text
    done = polygraphy("run", model, *runners, "--polyfix-layers")
    assert done.status == 0 and "agree in all 7 tensors" in done.text


@needs_qnn
@pytest.mark.parametrize("flags", [(), (*LARGE, "--compare", "polyfix"), (*LARGE, "--polyfix-layers")])
@pytest.mark.parametrize("text", [LAYER_NORM, WINDOWS], ids=["layer_norm", "windows"])
def test_the_fixed_model_passes_on_the_htp(text, flags):
    done = polygraphy("run", saved(text, "m.onnx", 13), *BOTH, "--polyfix", *flags)
    assert done.status == 0, done.text


@needs_qnn
@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (WINDOWS, (), "Transpose shuffle:"),
        (RELU, (), "Give --polyfix and --input-shapes"),
        (LAYER_NORM, ("--qnn-soc", "999"), "'soc_model': '999'"),
    ],
)
def test_nothing_falls_back_to_the_cpu(text, flags, message):
    done = polygraphy("run", saved(text, "m.onnx", 13), "--qnn", *flags)
    assert done.status == 1 and message in done.text


@needs_qnn
def test_the_htp_is_compared_at_its_precision_unless_the_command_says_otherwise():
    command = ("run", saved(LAYER_NORM, "m.onnx", 13), *BOTH)
    assert polygraphy(*command).status == 0
    assert polygraphy(*command, "--compare", "simple").status == polygraphy(*command, "--atol", "1e-6").status == 1


@needs_qnn
def test_the_soc_and_precision_reach_the_simulator():
    flags = ("--qnn-soc", "30", "--qnn-arch", "68", "--qnn-precision", "fp32", "--polyfix-tolerance", "0.001")
    assert polygraphy("run", saved(LAYER_NORM, "m.onnx", 13), *BOTH, *LARGE, *flags).status == 0


@needs_qnn
@pytest.mark.parametrize("runners", [BOTH, BOTH[::-1]])
def test_the_original_is_fed_the_frozen_value(runners):
    flags = (
        "--polyfix",
        "--polyfix-freeze-input",
        "sr:16000",
        "--input-shapes",
        "x:[3,4]",
        "sr:[]",
        "--compare",
        "polyfix",
    )
    done = polygraphy("run", saved(SWITCH, "m.onnx"), *runners, *flags, "--save-outputs", "out.json")
    assert done.status == 0, done.text
    for (outputs,) in RunResults.load("out.json").values():
        assert outputs["y"].shape == (3, 4) and outputs["y"].min() >= 0


@needs_qnn
def test_a_generated_script_does_what_the_command_does():
    flags = ("--polyfix", "--polyfix-freeze-input", "sr:16000", "--input-shapes", "x:[3,4]", "--polyfix-layers")
    save_json([{"x": np.ones((3, 4), np.float32), "sr": np.array(16000)}] * 2, "in.json")
    made = polygraphy("run", saved(SWITCH, "it's {m}.onnx"), *BOTH, *flags, "--load-inputs", "in.json", "--gen", "s.py")
    assert made.status == 0 and "Target" not in made.text
    printed = subprocess.run([sys.executable, "s.py"], capture_output=True, text=True, check=True).stdout
    assert "on the given data" in printed and "Passed: 2/2" in printed


@needs_rtx
@pytest.mark.parametrize(("flags", "outputs"), [((), ["y"]), (("--polyfix-layers",), ["y", "r"])])
def test_tensorrt_gets_the_fixed_model_and_onnx_runtime_the_original(flags, outputs):
    text = SWITCH.replace("y = If", "r = If").removesuffix("}") + "y = Sqrt(r) }"
    fix = ("--polyfix", "--polyfix-target", "trt-rtx", "--polyfix-freeze-input", "sr:16000")
    fix += ("--input-shapes", "x:[3,4]", "sr:[]")
    assert polygraphy("run", saved(text, "m.onnx"), "--trt", "--onnxrt", *fix, *flags, "--gen", "s.py").status == 0
    script = {}
    exec(Path("s.py").read_text().partition("# Runner Execution")[0], script)
    _, network, _ = script["parse_network_from_onnx"]()
    assert [network.get_output(index).name for index in range(network.num_outputs)] == outputs
    assert network.num_inputs == 1 and script["build_engine"]().nbytes > 1000
    assert [value.name for value in script["build_onnxrt_session"]().get_inputs()] == ["x", "sr"]


@needs_gpu
@needs_rtx
@pytest.mark.parametrize("flags", [(), ("--polyfix-layers",)])
def test_an_engine_of_the_fixed_model_matches_the_original(flags):
    fix = ("--polyfix", "--polyfix-freeze-input", "sr:16000", "--input-shapes", "x:[3,4]", "--compare", "polyfix")
    done = polygraphy("run", saved(SWITCH, "m.onnx"), "--trt", "--onnxrt", *fix, *flags)
    assert done.status == 0 and "All 12 values agree" in done.text


def test_without_polyfix_flags_the_script_is_polygraphy_s_own():
    assert polygraphy("run", saved(RELU, "m.onnx"), "--trt", "--onnxrt", "--gen", "s.py").status == 0
    code = [line for line in Path("s.py").read_text().splitlines() if not line.startswith("#")]
    assert not [line for line in code if "polyfix." in line or "Fix" in line or "rtx" in line.lower()]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--onnxrt", "--polyfix"], "neither is selected"),
        (["--qnn", "--onnxrt", "--polyfix", "--polyfix-fixed-outputs", "9"], "changes the outputs' shapes"),
        (["--trt", "--polyfix-target", "trt8.6"], "--polyfix-target does nothing without --polyfix"),
        (["--trt", "--polyfix", "--polyfix-target", "qnn-htp"], "does nothing without --qnn"),
        (["--onnxrt", "--qnn-soc", "57"], "--qnn-soc does nothing without --qnn"),
        (["--onnxrt", "--onnxrt", "--compare", "simple", "--polyfix-mask", "x"], "without --compare polyfix."),
        (["--onnxrt", "--polyfix-layers"], "needs two runs"),
        (["--onnxrt", "--onnxrt", "--polyfix-mask", "z"], "The mask 'z' is not an input"),
        (["--onnxrt", "--onnxrt", "--polyfix-tolerance", "z:1"], "'z', which is not an output"),
        (["--onnxrt", "--onnxrt", "--polyfix-tolerance", "loose"], "write 0.01"),
        (["--onnxrt", "--onnxrt", "--polyfix-iou", "2"], "0 < IoU <= 1"),
    ],
)
def test_no_flag_is_silently_ignored(flags, message):
    done = polygraphy("run", saved(RELU, "m.onnx"), *flags)
    assert done.status != 0 and message in done.text


@pytest.mark.parametrize("flags", [(), ("--warm-up", "2")])
def test_each_iteration_is_compared_under_its_own_mask(flags):
    if flags and "--sequential-runners" in polygraphy("run", "--help").text:
        flags = (*flags, "--sequential-runners")
    model = saved("(float[B,T,2] x, int64[B,T] mask) => (float[B,T,2] y) { y = Relu(x) }", "m.onnx")
    x, masks = np.ones((1, 3, 2), np.float32), [np.int64([[1, 1, 0]]), np.int64([[0, 1, 1]])]
    save_json([{"x": x, "mask": mask} for mask in masks], "in.json")
    stored("device.json", *({"y": np.where(mask[..., None], x, 7)} for mask in masks))
    command = ("run", model, "--onnxrt", "--load-inputs", "in.json", "--load-outputs", "device.json", *flags)
    assert polygraphy(*command, "--compare", "polyfix").status == 1
    done = polygraphy(*command, "--polyfix-mask", "mask")
    assert done.status == 0 and done.text.count("The mask leaves out 2.") == 2


@pytest.mark.parametrize(
    ("body", "precision"),
    [
        ("y = Relu(x)", "fp32"),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", "fp16"),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", "int8"),
    ],
)
def test_the_tolerance_suits_the_model(body, precision):
    command = ("run", saved(f"(float[4] x) => (float[4] y) {{ {body} }}", "m.onnx"), "--onnxrt", "--onnxrt")
    assert f"agree ({precision}:" in polygraphy(*command, "--compare", "polyfix").text
    assert "agree (fp32:" in polygraphy(*command, "--polyfix-precision", "fp32").text


@pytest.mark.parametrize(
    ("errors", "status", "said"),
    [
        ({"a": 1e-3}, 0, "Drift: a few values are a little past the tolerance in 1 tensor, from 'a' on."),
        ({"a": 1e-3, "b": 1, "y": 1}, 1, "first diverge at Abs 'b'"),
        ({"a": 1e-3, "b": np.nan}, 1, "first diverge at Abs 'b'"),
        ({"a": 1e-3, "y": 1e-3}, 1, "first diverge at Relu 'a'"),
    ],
)
def test_drift_does_not_hide_the_node_at_fault(errors, status, said):
    model = saved("(float[20] x) => (float[20] y) { a = Relu(x) b = Abs(a) y = Relu(b) }", "m.onnx")
    x = np.ones(20, np.float32)
    save_json([{"x": x}], "in.json")
    stored("device.json", {name: np.float32([1 + errors.get(name, 0), *x[1:]]) for name in "aby"})
    files = ("--load-inputs", "in.json", "--load-outputs", "device.json")
    done = polygraphy("run", model, "--onnxrt", *files, "--polyfix-layers")
    assert done.status == status and said in done.text


def test_top_k_ties_are_checked_against_the_data():
    text = "(float[1,4] x) => (float[1,2] v, int64[1,2] i) <int64[1] k={2}> { n = Neg(x) v, i = TopK(n, k) }"
    save_json([{"x": np.float32([[1, 2, 2, 9]])}], "in.json")
    command = ("run", saved(text, "m.onnx"), "--onnxrt", "--load-inputs", "in.json", "--compare", "polyfix-unordered")
    for indices, status in [([2, 0], 0), ([3, 0], 1)]:
        stored("device.json", {"v": np.float32([[-2, -1]]), "i": np.int32([indices])})
        assert polygraphy(*command, "--load-outputs", "device.json").status == status


@pytest.mark.parametrize(("choice", "status"), [("polyfix", 1), ("polyfix-unordered", 0), ("polyfix-boxes", 0)])
def test_saved_detections_are_compared_without_a_model(choice, status):
    outputs = {"boxes": np.float32([[0, 0, 9, 9], [20, 20, 50, 50]]), "scores": np.float32([0.9, 0.5])}
    first, second = stored("a.json", outputs), stored("b.json", {name: x[::-1].copy() for name, x in outputs.items()})
    assert polygraphy("run", "--load-outputs", first, second, "--compare", choice).status == status


class TestRawFiles:
    TEXT = """(float[B,2,3,4] x) => (float[B,2,3,4] y, int64[4,N] "/at:0") { y = Neg(x) "/at:0" = NonZero(x) }"""
    X = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)

    @pytest.fixture(autouse=True)
    def device_run(self, fresh_command):
        saved(self.TEXT, "m.onnx")
        feeds = [self.X + run for run in range(11)]
        save_json([{"x": x} for x in feeds], "in.json")
        for run, x in enumerate(feeds):
            (folder := Path(f"output/Result_{run}")).mkdir(parents=True)
            (-x).tofile(folder / "y.raw")
            np.array(x.nonzero()).tofile(folder / "_at_0.raw")

    def run(self, *flags):
        return polygraphy("run", "m.onnx", "--onnxrt", "--load-inputs", "in.json", "--polyfix-raw", *flags)

    def test_a_folder_of_runs_takes_shapes_and_types_from_the_model(self):
        done = self.run("output")
        assert done.status == 0 and "Passed: 11/11" in done.text

    def test_channels_last_data_is_recognized(self):
        (-self.X).transpose(0, 2, 3, 1).tofile("output/Result_0/y.raw")
        done = self.run("output")
        assert done.status == 1 and "NHWC where NCHW was expected" in done.text

    def test_a_permutation_is_recognized_behind_a_devices_rounding(self):
        noise = np.random.default_rng(0).normal(1, 0.02, self.X.shape).astype(np.float32)
        (-self.X * noise).transpose(0, 2, 3, 1).tofile("output/Result_0/y.raw")
        done = self.run("output")
        assert done.status == 1 and "NHWC where NCHW was expected" in done.text

    def test_two_sets_are_compared_in_all_their_runs(self):
        shutil.copytree("output", "other")
        sets = ("run", "m.onnx", "--input-shapes", "x:[2,2,3,4]", "--polyfix-raw", "output", "--polyfix-raw", "other")
        assert "Passed: 11/11" in polygraphy(*sets).text
        self.X.tofile("other/Result_10/y.raw")
        done = polygraphy(*sets)
        assert done.status == 1 and "Passed: 10/11" in done.text

    def test_a_wrong_size_is_explained(self):
        save_json([{"x": self.X}], "in.json")
        (-self.X).astype(np.float16).tofile("half.raw")
        done = self.run("y:half.raw")
        assert done.status == 1 and "has 96 bytes, and float32 [2, 2, 3, 4] needs 192" in done.text
        assert "It is an FP16 file" in done.text
        assert self.run("y:half.raw", "--polyfix-raw-type", "float16").status == 0

    @pytest.mark.parametrize(
        ("path", "message"),
        [
            ("gone", "no such file or folder"),
            ("in.json", "not named after an output"),
            (".", "has no .raw file for the outputs"),
            ("output/Result_0", "more inputs than runs"),
            ("/at:0:m.onnx", "needs a multiple of 32"),
        ],
    )
    def test_bad_files_are_named(self, path, message):
        done = self.run(path)
        assert done.status == 1 and message in done.text


def test_a_bad_file_is_named_whichever_runner_comes_first(tmp_path):
    (model := tmp_path / "m.onnx").touch()
    done = polygraphy("run", model, "--onnxrt", "--qnn", "--polyfix")
    assert (done.status, "is empty" in done.text) == (1, True)
