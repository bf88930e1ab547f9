"""What the user is told where no rule helps, and what a speech model needs of the checks."""

import numpy as np
import pytest
from dice import Static, one_node, with_weights
from harness import parse, prepare, rewrite

import polyfix
from polyfix.files import load_model
from polyfix.targets.tensorrt.errors import named_node, on_one_line
from polyfix.verify.samples import Sampler

TAIL = " ".join(f"u{i + 1} = Tanh(u{i})" for i in range(40))
# The length of `y` is a sum of durations, which a speed divides and noise lengthens.
SPEAKER = """(float[4,T] x, float[1] speed) => (float[?] y) <int64 zero = {0}, int64 one = {1}, float many = {9}> {
    n = RandomNormalLike(x) e = Add(x, n) m = Mul(e, many) a = Abs(m) d = Div(a, speed) total = ReduceSum<keepdims=0>(d)
    count = Cast<to=7>(total) frames = Range(zero, count, one) f = Cast<to=1>(frames) y = Div(f, total) }"""
CHAIN = """(float[2] x) => (float[2] y) {
    ["/a/Relu"] r = Relu(x) [node] n = Neg(r) ["/b/Resize"] "/b/out" = Abs(n) [last] y = Exp("/b/out") }"""


@pytest.mark.parametrize(
    ("message", "name"),
    [
        ("Myelin (Error during shape inference of\n/b/out : f32[1] = resize(r), name=/a/Relu)", "/b/Resize"),
        ("Error Code 4: Internal Error (/a/Relu: volume exceeds /b/Resize)", "/a/Relu"),
        ("Could not find any implementation for node {ForeignNode[/a/Relu.../b/Resize]}.", None),
    ],
)
def test_the_node_that_an_error_names(message, name):
    node = named_node(load_model(parse(CHAIN)).graph, None, "", message)
    assert (node and node.name) == name


def test_a_long_error_is_kept_whole_without_the_line_on_the_missing_driver():
    driver = "[checkMacros.cpp::catchCudaError::250] (cudaError 35: CUDA driver version is insufficient)"
    assert on_one_line("long " * 200 + f"\nreason\n{driver}") == "long " * 200 + "reason"


def test_narrowing_starts_at_the_node_that_the_parser_names(no_tables):
    text = f"(float[2,2] x) => (float u40) {{ r = Relu(x) [culprit] u0 = Det(r) {TAIL} }}"
    diagnosis = polyfix.diagnose(parse(text), target="trt-rtx", verify=False).diagnosis
    assert (diagnosis.reproducer.nodes, diagnosis.reproducer.trials) == ([("Det", "culprit")], 1)


def test_an_input_that_the_compiler_wants_on_the_host_is_advised_frozen(no_tables):
    text = """(float[1,4,T] x, float[1] speed, float[4,4,1] w) => (int64[?] y) <int64 zero = {0}, int64 one = {1}> {
        c = Conv(x, w) e = Mul(c, speed) total = ReduceSum<keepdims=0>(e)
        n = Cast<to=7>(total) y = Range(zero, n, one) }"""
    (blocker,) = polyfix.fix(parse(text), target="trt-rtx", verify=False).report.blockers
    assert "--freeze-input speed:VALUE" in blocker.advice


def test_a_rule_that_is_off_is_advised_only_if_it_would_take_the_node():
    text = "(float[B,%s] x) => (float[B] y) { y = Det(x) }"
    (rule,) = rewrite(parse(text % "2,2")).rules - {"remove-dead-nodes", "fold-constants", "merge-duplicates"}
    assert f"Leave out --disable {rule}" in rewrite(parse(text % "2,2"), disable={rule}).blockers[0].advice
    assert "--disable" not in rewrite(parse(text % "N,N"), disable={rule}).blockers[0].advice


def test_a_length_that_follows_noise_is_compared_and_its_cost_is_told():
    report = polyfix.fix(parse(SPEAKER), target="trt-rtx", profile={"x": [[4, 1], [4, 2], [4, 9]]}).report
    checks = {check.name: check for check in report.checks}
    assert report.ok and checks["compiler"].outcome == "passed"
    assert checks["outputs"].outcome == "passed" and "Only shapes" not in checks["outputs"].detail
    assert "the same numbers in every run" in checks["original"].detail
    assert [fix.rule for fix in report.fixes if "read a size back" in fix.cost] == ["compute-size-on-device"]


def test_a_size_that_polyfix_leaves_alone_has_no_such_cost():
    text = "(float[N] x) => (int64[1,?] y) { m = Mish(x) y = NonZero(m) }"
    fixes = rewrite(parse(text, 18), "trt8.6").fixes
    assert fixes and not [fix for fix in fixes if fix.cost]


def test_a_made_up_speed_is_near_one():
    sampler = Sampler(prepare(parse(SPEAKER)).work)
    feeds = [sampler.draw(plan) for plan in sampler.plans()[:6]]
    assert all(0.75 <= feed["speed"] <= 1 for feed in feeds)
    assert min(np.min(feed["x"]) for feed in feeds) < 0


def test_an_opt_in_rule_is_advised_in_place_of_a_plugin():
    codes, scale = np.ones([1, 2, 8], np.int8), np.ones([1], np.float32)
    inputs = [Static(np.ones([3, 1, 2], np.float32)), codes, codes, *[None] * 5, *[scale, np.zeros([1], np.int8)] * 2]
    model, _ = with_weights("com.microsoft::DynamicQuantizeLSTM", inputs, hidden_size=2)
    (blocker,) = rewrite(model).blockers
    assert blocker.advice.startswith("Give --enable expand-dynamic-quantize-lstm")
    assert "plugin" not in blocker.detail


@pytest.mark.parametrize(
    ("operator", "target", "advice"),
    [
        ("acme::Halve", "trt10.3", "TensorRT needs a plugin of this name."),
        ("acme::Halve", "trt-rtx1.4", "Export the model without this operator, or use TensorRT-RTX 1.7 with a plugin."),
        ("acme::Relu", "trt10.3", "Give the node a type that ONNX does not have, and load a plugin of that name."),
    ],
)
def test_a_plugin_is_advised_only_in_a_way_that_can_work(operator, target, advice):
    model, _ = one_node(operator, [np.ones(2, np.float32)])
    assert [blocker.advice for blocker in rewrite(model, target).blockers] == [advice]


def test_a_size_that_is_computed_from_an_earlier_one_is_not_read_back():
    text = """(float[T,1,2] x, float[1,8,2] w, int64[T] picks) => (float[1,2,?] y)
        <int64[1] one = {1}, int64[1] zero = {0}, float[3] by = {1, 1, 0.3}> {
        sums = CumSum(picks, zero) end = Slice(sums, zero, one) part = Slice(x, zero, end, zero)
        h = LSTM<hidden_size=2>(part, w, w) s = Squeeze(h, one) t = Transpose<perm=[1,2,0]>(s) y = Resize(t, , by) }"""
    assert [(fix.rule, fix.cost) for fix in rewrite(parse(text)).fixes if not fix.tidying] == [
        ("resize-with-more-axes", "")
    ]


def test_a_rewritten_non_zero_reads_its_count_back():
    fixes = rewrite(parse("(float[9] x) => (int64[1,?] y) { y = NonZero(x) }")).fixes
    assert any("read a size back" in fix.cost for fix in fixes)
