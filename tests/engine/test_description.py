"""What the summary and the reports say of the engine."""

import json

import numpy as np
import onnx
from command import sanitize
from dice import Dice
from harness import rtx_engine
from models.quantized import assembled

import polyfix
from polyfix.report import wording

DICE = Dice(0)
QUANTIZED = """(float[1,32,8,8] x) => (float[1,32,8,8] y) <float s = {0.01}, int8 z = {ZERO}> {
    v = DequantizeLinear(w, s)  q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  [down] c = Conv(d, v)
    r = QuantizeLinear(c, s, z)  e = DequantizeLinear(r, s, z)  [up] y = ConvTranspose(e, v) }"""


def quantized(zero):
    return assembled(QUANTIZED.replace("ZERO", str(zero)), {"w": DICE.codes(np.int8, [32, 32, 3, 3])})


def test_the_summary_and_the_reports_describe_the_engine(tmp_path):
    onnx.save(quantized(0), source := tmp_path / "in.onnx")
    reports = ("--report", tmp_path / "r.json", "--report", tmp_path / "r.html")
    done = sanitize(source, tmp_path / "out.onnx", "--target", "trt-rtx", *reports)
    assert done.status == 0, done.text
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["engine"]["convolutions"] == {"INT8": 1, "FP32": 1}
    assert report["engine"]["weights_memory"] >= 32 * 32 * 9 and report["engine"]["activation_memory"] > 0
    assert report["quantized_layers"]["in_floats"] == ["up"]  # the builder's own choice
    for text in (done.text, (tmp_path / "r.html").read_text()):
        assert "Convolutions: INT8 x1, FP32 x1" in text and "lost in 1 of 2 quantized layers" in text


def test_lost_kernels_are_counted_without_a_compiler():
    report = polyfix.fix(quantized(-3), target="trt10.3", verify=False).report
    assert report.engine is None
    assert "lost in 1 of 2 quantized layers. Quantize to symmetric INT8" in wording.verdict(report)


def test_each_kernel_counts_once_however_many_profiles_there_are():
    text = """(float16[B,256] x, float16[1,256] row) => (float16[B,256] y, float16[1,256] z)
        { y = MatMul(x, w)  z = MatMul(row, w) }"""
    model = assembled(text, {"w": np.float16(DICE.floats([256, 256]))})
    profiles = [{"x": [[2, 256], [size, 256], [size, 256]]} for size in (16, 64)]
    assert rtx_engine(model, profile=profiles).products == {"FP16": 2}
