"""The way to a device and back: .raw files out, and .raw files in."""

from pathlib import Path

import numpy as np
import pytest
from command import polygraphy, sanitize, saved

from polyfix.compare import compare

TEXT = """(float[2,3] "x.1", int64[2] ids) => (float[2,3] y, int64[2] next) <int64 one = {1}>
    { y = Neg("x.1")  next = Add(ids, one) }"""
X = np.float32([[1, -2, 3], [0.5, 0.25, 8]])
SAVE = ("run", "m.onnx", "--onnxrt", "--polyfix-save-raw", "device")
BACK = ("run", "m.onnx", "--onnxrt", "--load-inputs", "device/input_list.txt", "--polyfix-raw")


@pytest.fixture(autouse=True)
def model(fresh_command):
    saved(TEXT, "m.onnx")
    np.savez("in.npz", **{"x.1": X, "ids": np.array([30000, 7])})


def test_the_inputs_are_written_as_qnn_net_run_reads_them():
    assert polygraphy(*SAVE, "--load-inputs", "in.npz").status == 0
    assert Path("device/input_list.txt").read_text() == "x_1:=Input_0/x_1.raw ids:=Input_0/ids.raw\n"
    assert Path("device/Input_0/x_1.raw").read_bytes() == X.tobytes()
    assert np.fromfile("device/Input_0/ids.raw", np.float32).tolist() == [30000, 7]
    assert polygraphy(*BACK, "device/onnxrt").status == 0


def test_a_shorter_run_leaves_no_results_of_an_earlier_one():
    assert polygraphy(*SAVE, "--iterations", "3").status == 0
    assert "Passed: 3/3" in polygraphy(*BACK, "device/onnxrt").text
    in_turn = ["--sequential-runners"] * ("--sequential-runners" in polygraphy("run", "-h").text)  # not in 0.50
    assert polygraphy(*SAVE, "--seed", "5", "--warm-up", "2", *in_turn).status == 0
    assert [path.name for path in Path("device/onnxrt").iterdir()] == ["Result_0"]
    assert "Passed: 1/1" in polygraphy(*BACK, "device/onnxrt").text


@pytest.mark.parametrize(("floats", "integers"), [("float32", "float32"), ("float16", "int32")])
def test_outputs_are_read_in_the_types_that_qnn_net_run_writes(floats, integers):
    polygraphy(*SAVE, "--load-inputs", "in.npz")
    Path("output").mkdir()
    (-X).astype(floats).tofile("output/y.raw")
    np.array([30001, 8], integers).tofile("output/next.raw")
    flags = ["--polyfix-raw-type", floats] * (floats == "float16")
    assert polygraphy(*BACK, "output", *flags).status == 0
    np.array([30001, 9], integers).tofile("output/next.raw")
    assert polygraphy(*BACK, "output", *flags).status == 1


def test_what_cannot_be_saved_is_named():
    np.savez("big.npz", **{"x.1": X, "ids": np.array([2**24 + 1, 7])})
    polygraphy(*SAVE)
    for flags, message in {
        ("--load-inputs", "big.npz"): "holds 16777217",
        ("--load-inputs", "device/input_list.txt"): "would overwrite",
        ("--polyfix-save-raw", "m.onnx"): "is a file",
        ("--polyfix-save-raw", "m.onnx/inner"): "Cannot write",
    }.items():
        done = polygraphy(*SAVE, *flags)
        assert done.status == 1 and message in done.text


def test_an_empty_input_list_does_not_pass():
    polygraphy(*SAVE)
    Path("device/input_list.txt").write_text("\n")
    done = polygraphy(*BACK, "device/onnxrt")
    assert done.status == 1 and "is empty" in done.text


def test_fp16_data_that_was_read_as_fp32_is_named():
    halves = X.astype(np.float16).ravel()
    for got in (halves.view(np.float32), np.pad(halves, (0, 6)).view(np.float32).reshape(2, 3)):
        assert compare(X, got).causes[0].startswith("FP16 data")


def test_the_saved_context_runs_without_the_model():
    flags = ("--target", "qnn-htp", "--save-context")
    Path("out").mkdir()
    assert sanitize("m.onnx", "out/fixed.onnx", *flags).status == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["fixed.onnx", "fixed_ctx.onnx", "fixed_ctx_qnn.bin"]
    Path("out/fixed.onnx").unlink()
    Path("out").rename("moved")
    on_htp = ("run", "moved/fixed_ctx.onnx", "--qnn", "--load-inputs", "in.npz", "--polyfix-save-raw", "device")
    assert polygraphy(*on_htp).status == 0
    assert polygraphy(*BACK, "device/qnn").status == 0
    assert "--check none" in sanitize("m.onnx", "fixed.onnx", *flags, "--check", "none").text
    assert "is for --target qnn-htp" in sanitize("m.onnx", "fixed.onnx", "--target", "trt-rtx", "--save-context").text


class TestRoundingOfADeepModel:
    """Each value is off by about 1% of the usual one, as MiniLM's are on the HTP."""

    def compare(self, change, *flags):
        saved("(float[1,4096] x) => (float[1,4096] y) { y = Identity(x) }", "m.onnx")
        x, noise = np.random.default_rng(0).normal(size=(2, 1, 4096)).astype(np.float32)
        np.save("x.npy", x)
        change(x, noise).tofile("y.raw")
        return polygraphy("run", "m.onnx", "--onnxrt", "--load-inputs", "x.npy", "--polyfix-raw", "y.raw", *flags)

    def test_it_passes_as_fp16_and_that_is_the_advice(self):
        assert self.compare(lambda x, noise: x + noise / 100, "--polyfix-precision", "fp16").status == 0
        done = self.compare(lambda x, noise: x + noise / 100)
        assert done.status == 1 and "--polyfix-precision fp16 allows it" in done.text

    def test_a_tolerance_of_the_users_stands(self):
        flags = ("--polyfix-precision", "fp16", "--polyfix-tolerance", "0.01")
        assert self.compare(lambda x, noise: x + noise / 100, *flags).status == 1

    @pytest.mark.parametrize(
        "change",
        [lambda x, noise: x + noise / 40, lambda x, _: x + np.float32(np.arange(4096) == 7) / 2],
        ids=["all", "one"],
    )
    def test_more_than_the_check_allows_fails(self, change):
        done = self.compare(change, "--polyfix-precision", "fp16")
        assert done.status == 1 and "more than FP16's rounding" in done.text and "bf16" not in done.text


def test_a_number_in_place_of_a_nan_fails():
    saved("(float[2] x) => (float[2] y) { y = Sqrt(x) }", "m.onnx")
    np.save("x.npy", np.float32([-1, 4]))
    np.float32([0, 2]).tofile("y.raw")
    flags = ("--load-inputs", "x.npy", "--polyfix-raw", "y.raw", "--polyfix-precision", "fp16")
    assert polygraphy("run", "m.onnx", "--onnxrt", *flags).status == 1


def test_values_that_stray_as_in_ideal_fp16_pass_the_check_and_the_way_back():
    """FP16 has steps of 1/32 near 50, and only the last value gets the offset and the gain."""
    offsets, gains = ",".join(["0"] * 511 + ["50"]), ",".join(["1"] * 511 + ["12"])
    text = f"""(float[512] x) => (float[512] y) <float[512] offset = {{{offsets}}}, float[512] gain = {{{gains}}}>
        {{ a = Add(x, offset)  r = Abs(a)  b = Sub(r, offset)  y = Mul(b, gain) }}"""
    saved(text, "m.onnx")
    np.save("x.npy", np.float32([0.5] * 511 + [0.015]))
    assert sanitize("m.onnx", "fixed.onnx", "--target", "qnn-htp", "--load-inputs", "x.npy").status == 0
    assert (
        polygraphy("run", "fixed.onnx", "--qnn", "--load-inputs", "x.npy", "--polyfix-save-raw", "device").status == 0
    )
    done = polygraphy(*BACK, "device/qnn", "--polyfix-precision", "fp16")
    assert done.status == 0 and "Within the HTP's rounding" in done.text
