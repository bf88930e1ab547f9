"""`--split`: the two files, run one after the other, against the original."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import FAST, sanitize, saved
from harness import parse

import polyfix

BOXES = onnx.parser.parse_model((Path(__file__).parents[2] / "examples/best_boxes.onnxtxt").read_text())
WEIGHTS = "float[4,4] w = {1,0.5,0,-1, 0,1,0.25,0, -0.5,0,1,0.5, 0.25,-1,0,1}"


def split(model, folder, **options):
    model = parse(model, 17) if isinstance(model, str) else model
    options = {"target": "qnn-htp", "check": "none", "split": True} | options
    return polyfix.fix(model, output=folder / "m.onnx", **options).report


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def run(model, values):
    session = onnxruntime.InferenceSession(model if isinstance(model, Path) else model.SerializeToString())
    outputs = session.run(None, {port.name: values[port.name] for port in session.get_inputs()})
    return values | {port.name: array for port, array in zip(session.get_outputs(), outputs, strict=True)}


def chain(folder, feed):
    return run(folder / "m.cpu.onnx", run(folder / "m.onnx", feed))


def test_the_threshold_and_the_selection_go_to_the_cpu(tmp_path):
    onnx.save(BOXES, tmp_path / "in.onnx")
    flags = ("--target", "qnn-htp", "--split", "--report", tmp_path / "r.json", "--report", tmp_path / "r.html")
    assert sanitize(tmp_path / "in.onnx", tmp_path / "m.onnx", *flags).status == 0
    assert operators(tmp_path / "m.onnx") == ["Conv", "Relu"]
    feed = {"image": np.random.default_rng(0).uniform(-1, 1, (1, 3, 8, 8)).astype(np.float32)}
    wanted = run(BOXES, feed)["boxes"]
    assert len(wanted) > 3
    np.testing.assert_allclose(chain(tmp_path, feed)["boxes"], wanted, atol=1e-6)
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["cpu_model"] == str(tmp_path / "m.cpu.onnx")
    assert {check["name"]: check["outcome"] for check in report["checks"]}["chain"] == "passed"
    assert not list(tmp_path.glob(".polyfix*"))


def test_each_part_gets_the_inputs_outputs_and_options_that_are_its_own(tmp_path):
    text = f"""(float[B,4] x, float[1] limit, float[1] gain) => (float[B,4] h, int64[2,N] at, float[B,4] x)
        <{WEIGHTS}> {{ m = MatMul(x, w)  h = Mul(m, gain)  g = Greater(h, limit)  at = NonZero(g) }}"""
    data = {"x": np.float32([[1, -1, 0.5, 2]]), "limit": np.float32([0.3])}
    assert split(text, tmp_path, input_shapes={"x": [1, 4]}, freeze={"gain": 2}, data=iter([data])).ok
    head, tail = (onnx.load(tmp_path / name).graph for name in ("m.onnx", "m.cpu.onnx"))
    ports = [[port.name for port in each] for each in (head.input, head.output, tail.input, tail.output)]
    assert ports == [["x"], ["h", "x"], ["limit", "h"], ["at"]]
    assert chain(tmp_path, data)["at"].tolist() == [[0, 0, 0], [0, 2, 3]]


def test_the_tail_takes_a_tensor_in_the_type_that_the_fixed_head_gives(tmp_path):
    text = (
        "(double[8] x) => (double[N] y) <double zero = {0}> { r = Mul(x, x)  g = Greater(x, zero)  y = Compress(r, g) }"
    )
    assert split(text, tmp_path).ok
    types = {port.name: port.type.tensor_type.elem_type for port in onnx.load(tmp_path / "m.cpu.onnx").graph.input}
    assert types == {"x": onnx.TensorProto.DOUBLE, "r": onnx.TensorProto.FLOAT}


def test_a_node_that_only_the_compiler_refuses_moves_too(tmp_path):
    text = f"""(float[1,4] x) => (float[1,4] y) <{WEIGHTS}, float low = {{2}}, float high = {{1}}>
        {{ m = MatMul(x, w)  y = Clip(m, low, high) }}"""
    assert split(text, tmp_path, check="parse").ok
    assert (operators(tmp_path / "m.onnx"), operators(tmp_path / "m.cpu.onnx")) == (["MatMul"], ["Clip"])


def test_a_tail_that_amplifies_the_simulators_rounding_writes_nothing(tmp_path):
    text = """(float[8] x) => (float[8] y) <float one = {1}, float gain = {1e-4}>
        { s = Mul(x, gain)  n = Sub(one, s)  y = Acos(n) }"""
    with pytest.raises(polyfix.PolyfixError, match="behind the simulator"):
        split(text, tmp_path, check="build", value_ranges={"x": (0.1, 1)})
    assert not list(tmp_path.iterdir())


def test_both_sides_of_a_comparison_are_rounded_alike(tmp_path):
    text = """(float[1,1,16,16] x) => (int64[4,N] at, float[1,1,16,16] t) { t = Tanh(x)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)  e = Equal(x, p)  at = NonZero(e) }"""
    assert split(text, tmp_path).ok
    assert operators(tmp_path / "m.cpu.onnx") == ["MaxPool", "Equal", "NonZero"]


def test_a_selection_that_fp16_empties_writes_nothing(tmp_path):
    text = """(float[512] x) => (int64[1,N] at) <float big = {2048}>
        { s = Add(x, big)  g = Less(s, big)  at = NonZero(g) }"""
    with pytest.raises(polyfix.PolyfixError, match="'at' has 0 values other than 0"):
        split(text, tmp_path, check="build", value_ranges={"x": (-0.4, 0.4)})


def test_layers_on_the_cpu_are_counted(tmp_path):
    text = f"""(float[1,4] x) => (float[1,4] y) <{WEIGHTS}>
        {{ m = MatMul(x, w)  t = Tanh(m)  a = Acos(t)  y = MatMul(a, w) }}"""
    (fix,) = (fix for fix in split(text, tmp_path).fixes if fix.rule == "split")
    assert fix.cost == "The CPU runs 1 of the model's 2 layers."


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("(float[1,4] x) => (float[1,4] y) { y = Erf(x) }", []),
        ("(float[B,4] x) => (float[B,4] y) { r = Tanh(x)  y = Acos(r) }", ["dynamic-input", "missing-operator"]),
        (
            f"(float[1,4] x) => (float[1,4] y) <{WEIGHTS}> {{ t = Tanh(x)  a = Acos(t)  y = MatMul(a, w) }}",
            ["missing-operator"],
        ),
    ],
    ids=["all runs", "dynamic", "no layer ahead"],
)
def test_a_model_stays_whole_where_two_parts_are_of_no_use(tmp_path, text, limits):
    report = split(text, tmp_path)
    assert [blocker.limit.removeprefix("htp-") for blocker in report.blockers] == limits
    assert (report.cpu_model, [path.name for path in tmp_path.iterdir()]) == ("", ["m.onnx"])


def test_external_weights_go_with_their_part(tmp_path):
    model = parse("(float[1,32] x) => (float[1,32] y) { m = MatMul(x, a)  t = Tanh(m)  c = Acos(t)  y = MatMul(c, b) }")
    for name, array in zip("ab", np.random.default_rng(0).normal(0, 0.1, (2, 32, 32)).astype(np.float32), strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    wanted = run(model, feed := {"x": np.ones((1, 32), np.float32)})["y"]
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    assert split(tmp_path / "in.onnx", tmp_path).ok
    (tmp_path / "in.data").unlink()
    np.testing.assert_allclose(chain(tmp_path, feed)["y"], wanted, atol=1e-5)


def test_bad_requests_are_named(tmp_path):
    model = saved("(float[4] x) => (float[4] y) { r = Tanh(x)  y = Acos(r) }", tmp_path / "m.cpu.onnx")
    for target, message in {"trt-rtx": "is for --target qnn-htp", "qnn-htp": "that is the model's file"}.items():
        done = sanitize(model, tmp_path / "m.onnx", "--split", "--target", target, *FAST)
        assert done.status == 1 and message in done.text
    with pytest.raises(polyfix.PolyfixError, match="no --fixed-outputs"):
        split(BOXES, tmp_path, fixed_outputs=10)
    with pytest.raises(polyfix.PolyfixError, match="no --fp16-io"):
        split(BOXES, tmp_path, fp16_io=True)
    with pytest.raises(polyfix.PolyfixError, match="needs `output`"):
        polyfix.fix(model, target="qnn-htp", split=True)


@pytest.mark.parametrize("failing", [1, 2])
def test_the_model_stays_unless_both_parts_are_on_disk(tmp_path, monkeypatch, failing):
    onnx.save(BOXES, tmp_path / "m.onnx")
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) == failing:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(polyfix.PolyfixError, match="No space"):
        split(tmp_path / "m.onnx", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"] and onnx.load(tmp_path / "m.onnx") == BOXES


def test_a_second_split_in_place_keeps_the_first_tail(tmp_path):
    text = f"""(float[1,4] x) => (int64[2,N] at) <{WEIGHTS}, float low = {{2}}, float high = {{1}}>
        {{ m = MatMul(x, w)  y = Clip(m, low, high)  at = NonZero(y) }}"""
    assert split(text, tmp_path).ok
    with pytest.raises(polyfix.PolyfixError, match="from an earlier --split"):
        split(tmp_path / "m.onnx", tmp_path, check="parse")  # the compiler refuses the Clip too
    assert chain(tmp_path, {"x": np.ones((1, 4), np.float32)})["at"].shape == (2, 4)
