"""Narrowing, against failures of the real TensorRT-RTX."""

import math

import numpy as np
import onnx
import pytest
from command import polygraphy, saved
from harness import parse, runner
from hypothesis import given, settings
from hypothesis import strategies as st

import polyfix
from polyfix.authoring import RULES
from polyfix.diagnosis.extraction import Extractor
from polyfix.diagnosis.reduction import minimize, same_failure
from polyfix.files import Draft, load_model
from polyfix.report import Blocker, Check, Outcome
from polyfix.verify.compiler import Verdict

HALF = "float16[batch,2,8,16]"
PROFILE = {"x": [[1, 2, 8, 16], [2, 2, 8, 16], [3, 2, 8, 16]]}


def chain(size, middle):
    steps = [f"t{i + 1} = {('Tanh', 'Neg', 'Sigmoid')[i % 3]}(t{i})" for i in range(size)]
    steps[size // 2] = f"[culprit] t{size // 2 + 1} = " + middle.replace("#", f"t{size // 2}")
    return f"({HALF} t0) => ({HALF} t{size}) {{ {' '.join(steps)} }}".replace("t0", "x")


def test_a_crash_among_200_nodes_is_narrowed_to_its_node(tmp_path):
    model = saved(chain(200, "Attention(#, #, #)"), tmp_path / "m.onnx", opset=23)
    shapes = [f"--trt-{end}-shapes=x:{shape}" for end, shape in zip(("min", "opt", "max"), PROFILE["x"], strict=True)]
    off = [f"--disable={name}" for name in RULES]
    done = polygraphy("check", "polyfix", model, "--target=trt-rtx", "--reproducer-dir", tmp_path, *shapes, *off)
    assert done.status == 3
    assert "Narrowed to 1 node" in done.text
    reproducer = tmp_path / "m.reproducer.onnx"
    onnx.checker.check_model(reproducer)
    assert [node.name for node in onnx.load(reproducer).graph.node] == ["culprit"]
    again = polyfix.diagnose(reproducer, target="trt-rtx", disable=RULES, narrow=False, verify=False)
    assert "crashed" in again.diagnosis.compiler.detail


def test_a_crash_that_no_table_knows_is_found_inside_a_function(no_tables):
    text = f"""<ir_version: 11, opset_import: ["": 23, "local": 1]> main {chain(2, "local.Block(#)")}
    <domain: "local", opset_import: ["": 23]> Block (i) => (o) {{ a = Tanh(i) [attend] o = Attention(a, a, a) }}"""
    diagnosis = polyfix.diagnose(parse(text), target="trt-rtx", profile=PROFILE, verify=False).diagnosis
    assert diagnosis.reproducer.nodes == [("Attention", "culprit/attend")]
    assert list(diagnosis.reproducer.shapes.values()) == [PROFILE["x"]]
    assert [(each.blocker.node, each.fixed) for each in diagnosis.problems] == [("culprit/attend", False)]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.integers(1, 300).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=5)))
)
def test_exactly_the_needed_items_are_kept(case):
    size, needed = case
    trials = []
    found = minimize(range(size), lambda items: trials.append(items) or needed <= set(items))
    assert sorted(found) == sorted(needed)
    assert len(trials) <= len(needed) * (math.log2(size) + 2)


def failure(message, **how):
    return Verdict(Check("compiler", Outcome.FAILED, message), [Blocker("compiler", "", "", detail=message)], **how)


def test_only_the_same_failure_counts():
    text = "Error Code 10: Internal Error (Could not find any implementation for node {ForeignNode[%s]}.)"
    whole = failure(text % "/stem/Conv.../head/Gemm")
    assert same_failure(whole, failure(text % "single + other"))
    assert not same_failure(whole, failure("Error Code 4: API Usage Error (Network must have at least one output)"))
    assert not same_failure(whole, failure("crashed", crashed=True))
    assert not same_failure(whole, Verdict(Check("compiler", Outcome.PASSED, "")))


BRANCHING = """(float[batch,2] x, bool c) => (float[?,?] y) <float[2,2] w = {1, 2, 3, 4}> {
    [a] a = Relu(x)
    [b] b = MatMul(a, w)
    [shape] s = Shape(b)
    [n] n = Neg(b)
    [reshape] r = Reshape(n, s)
    [if] i = If(c) <then_branch = t () => (float[?,2] p) { [inner] p = Add(r, a) },
                    else_branch = e () => (float[?,2] q) { q = Abs(r) }>
    [found] f = NonZero(i)
    [cast] y = Cast <to = 1> (f)
}"""


@pytest.mark.parametrize(
    ("chosen", "nodes", "inputs"),
    [
        ("b", {"b"}, {"a"}),
        ("reshape", {"reshape", "shape"}, {"n", "b"}),
        ("if", {"if"}, {"c", "r", "a"}),
        ("inner", {"inner"}, {"r", "a"}),
        ("cast", {"cast", "found"}, {"i"}),
    ],
)
def test_a_part_is_a_model_that_runs_at_the_sizes_of_the_whole(chosen, nodes, inputs, tmp_path):
    model = load_model(parse(BRANCHING))
    ranges = {"x": ([[1, 2], [2, 2], [5, 2]], None), "c": ([[], [], []], None)}
    part = Extractor(model, ranges).extract([node for node in model.graph.all_nodes() if node.name == chosen])
    assert {node.name for node in part.nodes} == nodes
    assert part.profile == dict.fromkeys(inputs - {"c"}, ((1, 2), (2, 2), (5, 2)))
    with Draft(part.model, tmp_path / "part.onnx") as draft:
        proto = onnx.load(draft.path)
    onnx.checker.check_model(proto, full_check=True)
    assert {value.name for value in proto.graph.input} == inputs
    assert all(isinstance(runner(proto)(feed)[0], np.ndarray) for feed in part.feeds())
