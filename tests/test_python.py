"""The public Python names, and the examples."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
import pytest
from command import saved
from harness import parse

import polyfix
from polyfix.options import Options

ROOT = Path(__file__).parents[1]
MISH = "(float[B,4] x) => (float[B,4] y) { y = Mish(x) }"
QUICK = {"target": "trt8.6", "check": "none", "verify": False}
FIXED = ["Softplus", "Tanh", "Mul"]


def test_a_path_gives_a_proto_or_the_output(tmp_path):
    path = saved(MISH, tmp_path / "m.onnx")
    assert [node.op_type for node in polyfix.fix(str(path), **QUICK).model.graph.node] == FIXED
    written = polyfix.fix(path, output=tmp_path / "o.onnx", **QUICK).model
    assert [node.op_type for node in onnx.load(written).graph.node] == FIXED


def test_a_proto_gives_a_new_proto():
    model = parse(MISH)
    assert [node.op_type for node in polyfix.fix(model, **QUICK).model.graph.node] == FIXED
    assert model == parse(MISH)


def test_a_graph_gives_a_new_graph():
    graph = gs.import_onnx(parse(MISH))
    fixed = polyfix.fix(graph, **QUICK).model
    assert ([node.op for node in fixed.nodes], fixed.inputs[0].shape) == (FIXED, ["B", 4])
    assert [node.op for node in graph.nodes] == ["Mish"]
    assert not polyfix.diagnose(graph, **QUICK).diagnosis.clean


def test_what_is_no_model_is_refused():
    with pytest.raises(polyfix.PolyfixError, match="is a bytes"):
        polyfix.fix(parse(MISH).SerializeToString())


def test_each_public_name_and_option_is_documented():
    documented = set(re.findall(r"`(?:polyfix\.)?(\w+)", (ROOT / "docs" / "python.md").read_text()))
    assert all(getattr(polyfix, name) for name in polyfix.__all__)
    assert {*polyfix.__all__, *(field.name for field in dataclasses.fields(Options))} <= documented


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("own_rule.py", "['Mul', 'Tanh', 'Mul']\nchecker: passed\noriginal: passed\noutputs: passed"),
        ("graphsurgeon.py", f"{FIXED}\ndecompose-mish at Mish 'activation': exact"),
    ],
)
def test_example(name, said, tmp_path):
    done = subprocess.run([sys.executable, ROOT / "examples" / name], cwd=tmp_path, capture_output=True, text=True)
    assert said in done.stdout, done.stderr
