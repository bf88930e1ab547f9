"""The search for coarse kernels, on the real simulator."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from harness import parse, prepare, runner

import polyfix
from polyfix.targets.qnn.search import Search
from polyfix.verify.child import ChildTimeout
from polyfix.verify.ideal import distance, ideal_fp16

# The first SiLU works in the negative tail, where the fused kernel is coarse. The second hardly reaches the output.
TWO = parse("""(float[1,2,8,8] x) => (float[1,2,8,8] y) <float[2,2,1,1] w = {1,0,0,1}, float[2,2,1,1] v = {0,1,1,0},
    float faint = {1e-4}> { a = Conv(x, w)  [tail] s = Sigmoid(a)  m = Mul(a, s)
    b = Conv(x, v)  [faint] t = Sigmoid(b)  n = Mul(b, t)  f = Mul(n, faint)  y = Add(m, f) }""")


def fix(model, low, high, **options):
    return polyfix.fix(model, target="qnn-htp", value_ranges={"": (low, high)}, **options)


def refined(report):
    return [fix.node for fix in report.fixes if not fix.tidying]


def test_only_the_kernel_at_fault_gets_the_accurate_form():
    fixed = fix(TWO, -8, -2)
    assert fixed.report.ok
    assert refined(fixed.report) == ["tail"]
    assert "Sigmoid behind Conv moves the outputs by" in fixed.report.fixes[0].detail
    assert fixed.report.simulated_outputs[0].max_error < 1e-3
    assert [node.op_type for node in fixed.model.graph.node].count("Sigmoid") == 1
    assert refined(fix(fixed.model, -8, -2).report) == []


def test_a_kernel_that_is_good_enough_stays():
    assert refined(fix(TWO, 8, 20).report) == []


def test_a_kernel_without_its_remedy_is_named_and_the_model_is_not_blamed():
    with pytest.raises(polyfix.PolyfixError, match=r"goes wrong at Sigmoid 'tail'.*kernel is at fault"):
        fix(TWO, -8, -3, disable=["spell-out-activation"])


def test_refining_keeps_one_file_of_weights(tmp_path):
    model = parse("(float[4,32] x) => (float[4,32] y) { m = MatMul(x, w)  y = Sigmoid(m) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32), "w"))
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    assert refined(fix(tmp_path / "in.onnx", -8, -4, output=tmp_path / "out.onnx").report)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.data", "in.onnx", "out.onnx", "out.onnx.data"]
    assert "Sigmoid" not in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}


def test_an_lstm_is_unrolled_where_its_cell_is_too_coarse():
    model = parse("(float[3,1,64] x) => (float[3,1,1,64] y) { y = LSTM<hidden_size=64>(x, w, w, b) }")
    weights = np.random.default_rng(0).uniform(-0.4, 0.4, [1, 256, 64]).astype(np.float32)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (weights, weights.reshape(-1, 512)[:1]), "wb"))
    assert "unroll-coarse-recurrence" in polyfix.fix(model, target="qnn-htp").report.rules


def test_a_large_angle_loses_its_whole_turns():
    assert refined(fix(parse("(float[64] x) => (float[64] y) { [wave] y = Cos(x) }"), 200, 400).report) == ["wave"]


@pytest.mark.parametrize(("stop", "told"), [(KeyboardInterrupt, "interrupted"), (ChildTimeout, "time limit")])
def test_a_search_that_is_cut_short_keeps_its_best(monkeypatch, stop, told):
    try_version = Search._try

    def cut_short(search, suspects):
        try_version(search, suspects)
        raise stop

    monkeypatch.setattr(Search, "_try", cut_short)
    report = fix(TWO, -8, -2).report
    assert (report.ok, refined(report)) == (True, ["tail"])
    assert told in report.checks[-1].detail


@pytest.mark.parametrize(("call", "x"), [("Sqrt(x)", [4, -1]), ("Softmax(x)", [10001, 10003])], ids=["nan", "rounded"])
def test_given_data_counts_as_it_is(call, x):
    with pytest.raises(polyfix.PolyfixError, match="FP16 itself"):
        polyfix.fix(
            parse(f"(float[2] x) => (float[2] y) {{ y = {call} }}"), target="qnn-htp", data={"x": np.float32(x)}
        )


def test_the_yardstick_of_a_quantized_model_is_its_own_rounding():
    """Weights with steps of 0.1 are each off by 0.1 / sqrt(12), which is 10% of the 0.3 that they all are."""
    model = parse(
        """(float[4,64] x) => (float[4,8] y) <float s = {0.001}, uint16 z = {32768}, float step = {0.1}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(codes, step)
        y = MatMul(d, w) }""",
        21,
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full([64, 8], 3, np.int8), "codes"))
    work, feed = prepare(model, "qnn-htp").work, {"x": np.random.default_rng(0).uniform(-1, 1, [4, 64]).astype("f")}
    ideal = ir.to_proto(ideal_fp16(work.facts, work.target))
    assert 0.05 < distance(runner(model)(feed), runner(ideal)(feed)).relative < 0.3


def test_a_gelu_is_measured_as_it_is_fused_between_two_layers():
    model = parse(
        """(float[1,8,32] x) => (float[1,8,32] y)
        { m = MatMul(x, w)  a = Add(m, b)  g = Gelu(a)  y = MatMul(g, w) }""",
        20,
    )
    model.graph.initializer.extend(
        map(onnx.numpy_helper.from_array, (np.eye(32, dtype="f"), np.full(32, 0.1, "f")), "wb")
    )
    report = fix(model, -6, -2).report
    (before,) = re.findall(r"It was (\S+) before", report.checks[-1].detail)
    (blamed,) = re.findall(r"moves the outputs by (\S+)\.", report.fixes[0].detail)
    assert float(blamed) == pytest.approx(float(before), rel=0.2)
