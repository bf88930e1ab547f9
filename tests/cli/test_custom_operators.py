from pathlib import Path

import onnx
import onnx_ir as ir
import pytest
from command import sanitize, saved
from harness import parse

import polyfix
from polyfix.facts.transfer import TRANSFERS
from polyfix.files import load_model
from polyfix.targets.catalog import choose_target
from polyfix.targets.tensorrt.plugins import Plugin, Registry
from polyfix.verify import own_operators

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_operator.py"
MODEL = """<ir_version: 10, opset_import: ["": 18, "acme": 1]>
main (float[B,2,T] x) => (float[B,T] y) <int64[1] one = {1}> {
    h = acme.Halve<axis=1, plugin_version="2">(x)
    s = Shape(h)
    d = Gather(s, one)
    c = Equal(d, one)
    y = If(c) <then_branch = a () => (p) { p = Squeeze(h, one) }, else_branch = b () => (q) { q = Identity(h) }>
}"""


@pytest.fixture(autouse=True)
def forget_operators():
    yield
    own_operators.NUMPY_OPERATORS.clear()
    TRANSFERS.pop("acme::Halve", None)


def test_facts_and_verification_continue_past_a_described_operator(tmp_path):
    source, out = saved(MODEL, tmp_path / "m.onnx"), tmp_path / "out.onnx"
    blind = sanitize(source, out, "--check", "none")
    assert "Outputs: NOT RUN" in blind.text
    assert "If" in {node.op_type for node in onnx.load(out).graph.node}

    told = sanitize(source, out, "--check", "none", "--load", EXAMPLE)
    assert "Outputs: passed" in told.text
    assert [node.op_type for node in onnx.load(out).graph.node] == ["Halve", "Squeeze"]
    assert told.status == 3
    assert "the plugin 'Halve' (version '2', namespace '')" in told.text


@pytest.mark.parametrize("part", ["outputs", "numpy"])
def test_an_error_in_the_users_function_is_named(part):
    polyfix.register_operator("acme::Halve", **{part: lambda x, axis: 1 / 0})
    with pytest.raises(polyfix.PolyfixError, match=f"`{part}` function of acme::Halve failed: ZeroDivisionError"):
        polyfix.fix(parse(MODEL), check="none")


def test_a_standard_operator_cannot_be_redefined():
    with pytest.raises(polyfix.PolyfixError, match="standard ONNX operator"):
        polyfix.register_operator("Relu", numpy=abs)


@pytest.mark.parametrize(
    ("target", "loaded", "matches"),
    [
        ("trt10.3", Plugin("Halve", "2"), True),
        ("trt10.3", Plugin("Halve", "1"), False),
        ("trt10.3", Plugin("Halve", "2", "acme"), False),
        ("trt10.10", Plugin("Halve", "2", "acme"), True),
        ("trt11.0", Plugin("Halve", "2", "other"), False),
    ],
)
def test_a_plugin_matches_by_name_version_and_namespace(target, loaded, matches):
    model, plugins = load_model(parse(MODEL)), Registry(choose_target(target), [loaded])
    node = model.graph[0]
    assert (plugins.match(node, model) == loaded) is matches
    assert matches or f"what is loaded is {loaded}" in plugins.why_not(node)


@pytest.mark.parametrize(
    ("target", "marked", "over_function", "over_standard"),
    [
        ("trt10.6", True, False, False),
        ("trt10.7", False, True, False),
        ("trt10.15", False, False, False),
        ("trt10.15", True, True, True),
        ("trt-rtx", False, False, False),
        ("trt-rtx", True, True, True),
    ],
)
def test_when_a_plugin_takes_precedence(target, marked, over_function, over_standard):
    attributes = [ir.AttrString("plugin_namespace", "")] * marked
    plugins = Registry(choose_target(target), [Plugin("Halve"), Plugin("Relu")])
    function = ir.Function("acme", "Halve", graph=ir.Graph([], [], nodes=[]), attributes=[])
    model = ir.Model(ir.Graph([], [], nodes=[]), ir_version=9, functions=[function])
    assert bool(plugins.match(ir.Node("acme", "Halve", [], attributes), model)) is over_function
    assert bool(plugins.match(ir.Node("acme", "Relu", [], attributes), model)) is over_standard
