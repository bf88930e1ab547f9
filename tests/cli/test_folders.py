"""Both commands on a folder."""

import json

import onnx
import pytest
from command import FAST, polygraphy, sanitize, saved

MISH = "(float[B,4] x) => (float[B,4] y) { y = Mish(x) }"
STUCK = '<ir_version: 10, opset_import: ["": 17, "acme": 1]> main (float[4] x) => (float[4] y) { y = acme.Odd(x) }'
DYING_RULE = """
import multiprocessing, os, polyfix
if multiprocessing.parent_process():
    @polyfix.rule("Elu")
    def die(op):
        os._exit(9)
"""


@pytest.fixture
def models(tmp_path):
    (tmp_path / "models" / "deep").mkdir(parents=True)
    saved(MISH, tmp_path / "models" / "deep" / "good.onnx")
    return tmp_path / "models"


def statuses(path):
    return {report["model"]: report["status"] for report in json.loads(path.read_text())["reports"]}


def test_neither_a_bad_model_nor_a_crash_stops_the_rest(models, tmp_path):
    (models / "bad.onnx").write_text("no model")
    saved("(float[4] x) => (float[4] y) { y = Elu(x) }", models / "crash.onnx")
    saved(STUCK, models / "stuck.onnx")
    (script := tmp_path / "die.py").write_text(DYING_RULE)
    reports = "--report", tmp_path / "r.json", "--report", tmp_path / "r.html"
    done = sanitize(models, out := tmp_path / "out", "--target=trt8.6", "--load", script, "--jobs=2", *reports, *FAST)
    assert done.status == 1
    for said in ("4/4", "is not an ONNX model", "crashed or was killed", "1 blocker left"):
        assert said in done.text
    assert statuses(tmp_path / "r.json") == {
        "bad.onnx": "failed",
        "crash.onnx": "failed",
        "deep/good.onnx": "ok",
        "stuck.onnx": "blocked",
    }
    assert "Softplus" in (tmp_path / "r.html").read_text()
    assert sorted(path.name for path in out.rglob("*.onnx")) == ["good.onnx", "stuck.onnx"]
    assert onnx.load(out / "deep" / "good.onnx").graph.node[0].op_type == "Softplus"


def test_what_an_earlier_run_wrote_is_no_input(models, tmp_path):
    (models / "fixed").mkdir()
    for name in ("fixed/old.onnx", "m.reproducer.onnx", ".draft.onnx"):
        saved(MISH, models / name)
    assert sanitize(models, models / "fixed", "--report", tmp_path / "r.json", *FAST).status == 0
    assert statuses(tmp_path / "r.json") == {"deep/good.onnx": "ok"}


def test_check_ends_with_a_table_and_the_worst_status(models):
    saved("(float[4] x) => (float[4] y) { y = Relu(x) }", models / "clean.onnx", opset=17)
    done = polygraphy("check", "polyfix", models, "--target=trt8.6", *FAST)
    assert done.status == 3
    assert "clean.onnx      ok       No blocker found." in done.text
    assert "deep/good.onnx  blocked  1 blocker; polyfix fixes it." in done.text


@pytest.mark.parametrize(
    ("folder", "output", "flag", "said"),
    [
        ("models", "models/deep/good.onnx", "--jobs=1", "must be one too"),
        ("models", "out", "--jobs=0", "at least 1"),
        ("models", "out", "--target=trt9", "Unknown target"),
        ("models", "out", "--netron", "one model"),
        ("empty", "out", "--jobs=1", "no .onnx file"),
    ],
)
def test_bad_input_fails_once(folder, output, flag, said, models, tmp_path):
    (tmp_path / "empty").mkdir()
    done = sanitize(tmp_path / folder, tmp_path / output, flag)
    assert (done.status, done.text.count(said), (tmp_path / "out").exists()) == (1, 1, False)


@pytest.mark.parametrize(("flag", "name"), [("--split", "good.cpu.onnx"), ("--save-context", "good_ctx.onnx")])
def test_a_second_file_takes_no_other_models_place(flag, name, models):
    before = saved(MISH, models / "deep" / name).read_bytes()
    done = sanitize(models, models, "--target=qnn-htp", flag)
    assert done.status == 1 and name in done.text and flag in done.text
    assert (models / "deep" / name).read_bytes() == before
