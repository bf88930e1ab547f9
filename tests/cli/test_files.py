"""External weights, links, odd names, and what must survive."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import FAST, sanitize, saved
from harness import assert_same_outputs, parse, rewrite
from onnx import helper, numpy_helper

FLAGS = ("--target", "trt8.6")
WEIGHTS = np.arange(32 * 32, dtype=np.float32).reshape(32, 32) / 1000


def with_weights(path, location="weights.bin"):
    model = parse("(float[B,32] x) => (float[B,32] y) { m = MatMul(x, w) r = Reshape(m, to) y = Mish(r) }")
    model.graph.initializer.extend(
        [numpy_helper.from_array(WEIGHTS, "w"), numpy_helper.from_array(np.array([-1, 32]), "to")]
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def relocated(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def assert_whole(path):
    model = onnx.load(path)
    assert "Mish" not in {node.op_type for node in model.graph.node}
    np.testing.assert_array_equal(numpy_helper.to_array(model.graph.initializer[0]), WEIGHTS)


def test_weights_follow_the_model_to_another_folder(tmp_path):
    source, out = with_weights(tmp_path / "模型" / "in.onnx"), tmp_path / "ausgäbe" / "öut.onnx"
    out.parent.mkdir()
    done = sanitize(source, out, "--target", "trt-rtx", "--check", "build")
    assert "built an engine" in done.text
    assert sanitize(source, out, *FLAGS).status == 0
    (source.parent / "weights.bin").unlink()
    assert_whole(out)
    assert len(list(out.parent.iterdir())) == 2


def test_the_output_may_be_the_input_and_a_repeat_adds_no_file(tmp_path):
    source = with_weights(tmp_path / "m.onnx", "m.onnx.data")
    for _ in range(3):
        done = sanitize(source, source, *FLAGS, *FAST)
        assert done.status == 0
        assert_whole(source)
        assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.1.data", "m.onnx.data"]
        assert f"Kept '{source}.data'" in done.text


@pytest.mark.parametrize("name", ["model.bak", "COPY.ONNX", "backup.onnx"])
@pytest.mark.parametrize("is_our_output", [False, True])
def test_weights_that_another_model_may_read_are_kept(tmp_path, name, is_our_output):
    source = with_weights(tmp_path / "m.onnx", "m.onnx.data")
    if is_our_output:
        assert sanitize(source, source, *FLAGS, *FAST).status == 0
    (backup := tmp_path / name).write_bytes(source.read_bytes())
    assert sanitize(source, source, *FLAGS, *FAST, "--fp16", "--val-range", "[0,1]").status == 0
    kept = onnx.load(backup, format="protobuf").graph.initializer[0]
    np.testing.assert_array_equal(numpy_helper.to_array(kept), WEIGHTS)


STALLING = """
import pathlib, time, polyfix.targets.target
def stall(*_):
    pathlib.Path({flag!r}).touch()
    time.sleep(100)
polyfix.targets.target.Target.confirm = stall
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "command",
    [
        "surgeon polyfix-sanitize models/m.onnx -o models/m.onnx --load stall.py",
        "surgeon polyfix-sanitize models -o models --load stall.py",
        "check polyfix models/m.onnx --load stall.py",
        "convert models/m.onnx -o models/out.onnx --polyfix --polyfix-load stall.py",
    ],
)
def test_a_signal_leaves_no_file_and_no_traceback(tmp_path, command, number):
    source, flag = with_weights(tmp_path / "models" / "m.onnx"), tmp_path / "written"
    (tmp_path / "stall.py").write_text(STALLING.format(flag=str(flag)))
    (temporary := tmp_path / "tmp").mkdir()
    before = {path: path.read_bytes() for path in source.parent.iterdir()}
    with subprocess.Popen(
        [Path(sys.executable).with_name("polygraphy"), *command.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        while not flag.exists() and process.poll() is None:
            time.sleep(0.05)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # a terminal signals the whole group
        printed = process.communicate(timeout=30)[0]
    assert process.returncode == 128 + number
    assert "Traceback" not in printed
    assert {path: path.read_bytes() for path in source.parent.iterdir()} == before
    assert not list(temporary.glob("polyfix-*"))


def test_the_hugging_face_cache_layout(tmp_path):
    real = with_weights(tmp_path / "blobs" / "m.onnx", "model.onnx_data")
    (snapshot := tmp_path / "snapshots" / "main" / "onnx").mkdir(parents=True)
    for name, blob, file in [("model.onnx", "aa", real), ("model.onnx_data", "bb", real.with_name("model.onnx_data"))]:
        file.rename(real.with_name(blob))
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    done = sanitize(snapshot / "model.onnx", tmp_path / "out.onnx", *FLAGS)
    assert "Outputs: passed" in done.text
    assert_whole(tmp_path / "out.onnx")


def test_weights_that_are_missing_short_or_elsewhere(tmp_path):
    source, out = with_weights(tmp_path / "model" / "m.onnx"), tmp_path / "out.onnx"
    weights = source.with_name("weights.bin")
    (outside := tmp_path / "other.bin").write_bytes(weights.read_bytes())
    source.with_name("link.bin").symlink_to(outside)
    assert "holds the model's weights" in sanitize(source, weights).text
    os.truncate(weights, 100)
    for location, cause in [
        ("weights.bin", "too short"),
        ("absent.bin", "is missing"),
        ("../other.bin", "outside the model's folder"),
        (str(outside), "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
    ]:
        done = sanitize(relocated(source, location), out)
        assert (done.status, out.exists()) == (1, False)
        assert cause in done.text


def test_a_model_over_2_gb_is_streamed(tmp_path):
    model = parse("(float[B,1] x) => (float[B,N] y) { m = MatMul(x, w) y = Mish(m) }")
    size = 2**31 + 4096
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[1, size // 4], data_location=1)
    tensor.external_data.add(key="location", value="w.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(size - 4)
        file.write(b"last")
    code = """if True:
        import sys, polyfix
        polyfix.fix(sys.argv[1], output=sys.argv[2], target="trt8.6", verify=False)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    peak = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.onnx", tmp_path / "out.onnx"])
    with (data := tmp_path / "out.onnx.data").open("rb") as file:
        file.seek(size - 4)
        assert file.read() == b"last"
    data.unlink()
    assert int(peak) < 400_000


def test_names_with_colons_slashes_and_control_codes(tmp_path):
    text = """(float[B] "in/put:0", int64 "a:b:1") => (float[B] y) {
        f = Cast<to=1>("a:b:1") m = Mish(f) y = Mul("in/put:0", m)
    }"""
    model = parse(text)
    model.graph.node[0].name = "\x1b[2Jcast"
    onnx.save(model, source := tmp_path / "m.onnx")
    shapes = ("--trt-min-shapes", "in/put:0:[1]", "--trt-max-shapes", "in/put:0:[3]")
    done = sanitize(source, source, *FLAGS, *shapes, "--freeze-input", "a:b:1:7")
    assert done.status == 0
    assert "\x1b[2J" not in done.text
    assert [port.name for port in onnx.load(source).graph.input] == ["in/put:0"]


def test_what_no_rule_touches_survives_whole(tmp_path):
    model = parse("""<ir_version: 10, opset_import: ["": 17, "acme": 3, "unused": 2, "fn": 1],
                      producer_name: "p", model_version: 4, doc_string: "about", metadata_props: ["key": "value"]>
        main (float[B,4] x, seq(float[N]) s) => (float[B,4] y, seq(float[N]) t) <float[4] w = {1,2,3,4}, float[B,4] a> {
            [scale] a = Mul(x, w)
            [call] b = fn.Twice<k=0.5>(a)
            [warp] y = acme.Warp<mode="fast", sizes=[1,2]>(b)
            t = Identity(s)
        }
        <domain: "fn", opset_import: ["": 17]> Twice <k> (v) => (r) { e = Elu<alpha: float = @k>(v) r = Add(e, e) }""")
    graph = model.graph
    for part in (graph, graph.node[0], graph.input[0], graph.value_info[0], graph.initializer[0], model.functions[0]):
        part.doc_string = "doc"
        part.metadata_props.add(key="k", value="v")
    onnx.save(model, source := tmp_path / "m.onnx")
    sanitize(source, source, "--target", "trt10.3", *FAST)
    after = onnx.load(source)
    assert onnx.printer.to_text(after) == onnx.printer.to_text(model)
    for name in ("initializer", "input", "value_info", "metadata_props", "doc_string"):
        assert getattr(after.graph, name) == getattr(graph, name)
    assert (after.graph.node[0].doc_string, after.graph.node[0].metadata_props) == ("doc", graph.node[0].metadata_props)
    assert (after.functions[0].doc_string, len(after.functions[0].metadata_props)) == ("doc", 1)


def test_a_sparse_initializer_becomes_dense():
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values, indices = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.array([[0, 1], [1, 2]])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    assert_same_outputs(model, rewrite(model).model, [{"x": np.ones((2, 3), np.float32)}])


@pytest.mark.parametrize("name", ["out.json", "out.txtpb", "out"])
def test_the_outputs_extension_does_not_choose_a_format(tmp_path, name):
    sanitize(saved("(float[2] x) => (float[2] y) { y = Neg(x) }", tmp_path / "m.onnx"), tmp_path / name, *FAST)
    assert onnx.ModelProto.FromString((tmp_path / name).read_bytes()).graph.node[0].op_type == "Neg"
