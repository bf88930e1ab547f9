"""The checker catches faults that are seeded into fixed models, and holds each output to its own bound."""

import numpy as np
import onnx
import pytest
from command import sanitize, saved
from harness import parse

import polyfix
from polyfix.authoring import RULES, Grade, rule
from polyfix.verify.sameness import Bound, agreement

FLOAT_FAULTS = {
    "zeroed": lambda op, x: x * 0,
    "swapped axis": lambda op, x: op.Transpose(x, perm=[1, 0]),
    "1% of scale": lambda op, x: x * 1.01,
    "one wrong row": lambda op, x: op.Gather(x, [*range(63), 0]),
    "index off by one": lambda op, x: op.Gather(x, [*range(1, 64), 63], axis=1),
}
# Neg is the node that gets the fault, and Abs the one that gets a loose bound.
TWO_OUTPUTS = (
    """(float[64,64] x, bool c) => (float[64,64] rough, float[64,64] y) <float k = {{{scale}}}> {{ {body} }}"""
)
PLAIN = "rough = Abs(x)  s = Mul(x, k)  y = Neg(s)"
IN_A_BRANCH = """rough, y = If(c) <
    then_branch = t () => (float[64,64] a, float[64,64] b) { a = Abs(x)  s = Mul(x, k)  b = Neg(s) },
    else_branch = e () => (float[64,64] p, float[64,64] q) { p = Relu(x)  q = Relu(x) }>"""


@pytest.fixture
def faults():
    """By operator, a function that spoils its result."""
    by_operator = {}

    @rule("Abs", grade=Grade.ROUNDING, tolerance=0.05)
    def loosely(op, x):
        """3% off, within its bound."""
        return op.Max(x, 0 - x) * 1.03

    @rule("Neg")
    def wrongly(op, x):
        """Right, but for the fault."""
        return by_operator.get("Neg", lambda op, x: x)(op, 0 - x)

    yield by_operator
    del RULES["loosely"], RULES["wrongly"]


def fix(text, **options):
    return polyfix.fix(parse(text), **{"target": "trt-rtx", "check": "none"} | options)


@pytest.mark.parametrize("fault", FLOAT_FAULTS)
@pytest.mark.parametrize(("scale", "body"), [(1, PLAIN), (1e-7, PLAIN), (1e6, PLAIN), (1, IN_A_BRANCH)])
def test_each_fault_is_caught_at_any_scale_beside_a_loose_rule(faults, fault, scale, body):
    faults["Neg"] = FLOAT_FAULTS[fault]
    with pytest.raises(polyfix.VerificationError, match=r"'wrongly' changed the outputs.*for the output 'y'"):
        fix(TWO_OUTPUTS.format(scale=scale, body=body))


@pytest.mark.parametrize("body", [PLAIN, IN_A_BRANCH])
def test_a_loose_bound_serves_the_outputs_behind_it(faults, body):
    report = fix(TWO_OUTPUTS.format(scale=1e-7, body=body)).report
    assert report.ok
    assert report.checks[2].detail.startswith("Within a relative error of 0.05 for ['rough'], and else equal")


def test_one_index_that_is_off_by_one_is_caught(faults):
    faults["Neg"] = lambda op, x: x + np.eye(1, 200, dtype=np.int64)[0]
    with pytest.raises(polyfix.VerificationError, match="1 of 200 values differ"):
        fix("(float[200,8] x) => (int64[200] y) { a = Abs(x) i = ArgMax<axis=1, keepdims=0>(a) y = Neg(i) }")


def test_an_output_that_is_only_rounding_noise_may_differ_by_that(faults):
    faults["Neg"] = lambda op, x: x / 3 * 3
    text = """(float[8,50] x) => (float[8,1] y) <int64[1] last = {1}> {
        m = ReduceMean(x, last)  d = Sub(x, m)  n = Neg(d)  y = ReduceMean(n, last) }"""
    report = fix(text).report
    assert report.ok and report.outputs[0].max_error > 1e-3 * report.outputs[0].max_value


@pytest.mark.parametrize("scale", [1, 1e-7])
def test_faults_are_caught_in_fp16_too(scale):
    want, bound = np.random.default_rng(0).normal(0, scale, (64, 64)), Bound(half=0.01, row=0.03)
    assert not agreement(want, want * 1.002, bound).fault
    for got in (want * 0, want.T, want * 1.02, want[[*range(63), 0]], np.roll(want, 1, 1)):
        assert agreement(want, got, bound).fault


def test_only_indices_behind_a_near_tie_may_differ_in_fp16():
    want = np.arange(200)
    got = want + (want == 7)
    assert agreement(want, got, Bound(half=0.01)).fault
    assert not agreement(want, got, Bound(half=0.01, has_steps=True)).fault


def test_the_htp_may_not_give_zeros_for_a_tiny_output():
    with pytest.raises(polyfix.VerificationError, match="On the HTP simulator"):
        fix("(float[64] x) => (float[64] y) <float k = {1e-9}> { y = Mul(x, k) }", target="qnn-htp", check="build")


DEPARTURES = {
    "MaxPool": 'MaxPool<kernel_shape=[3,3], dilations=[2,2], auto_pad="SAME_UPPER">(r)',
    "AveragePool": """AveragePool<kernel_shape=[3,3], strides=[2,2], dilations=[2,2], pads=[1,1,1,1], ceil_mode=1,
        count_include_pad=1>(r)""",
    "Resize": """Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=9.0>
        (r, roi, , sizes)""",
}
AROUND = """(float[1,2,8,8] x) => (float[?,?,?,?] y, float[1,2,8,8] z)
    <float[8] roi = {{0, 0, 0.2, 0.3, 1, 1, 0.7, 0.8}}, int64[4] sizes = {{1, 2, 8, 8}}>
    {{ r = Tanh(x)  [odd] p = {}  y = Neg(p)  z = Mish(r) }}"""


@pytest.mark.parametrize("operator", DEPARTURES)
@pytest.mark.parametrize("flags", [(), ("--fp16",)])
def test_a_departure_of_onnx_runtime_is_named_with_its_output(tmp_path, operator, flags):
    model = saved(AROUND.format(DEPARTURES[operator]), tmp_path / "m.onnx", 19)
    done = sanitize(model, tmp_path / "out.onnx", "--target", "trt8.6", *flags)
    assert done.status == 3, done.text
    assert f"{operator} 'odd': Beside ONNX Runtime's result" in done.text
    assert "That changes the output 'y'." in done.text and "Equal in" not in done.text
    assert operator not in {node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}


def test_a_departure_does_not_excuse_a_faulty_rule(faults):
    faults["Neg"] = FLOAT_FAULTS["1% of scale"]
    with pytest.raises(polyfix.VerificationError, match="'wrongly' changed the outputs"):
        polyfix.fix(parse(AROUND.format(DEPARTURES["MaxPool"]), 19), target="trt-rtx", check="none")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hardmax-by-comparison", "(float[2,4] x) => (float[2,4] y) { y = Hardmax(x) }"),
        ("unique-by-comparison", "(float[6] x) => (float[N] y) { y = Unique(x) }"),
        (
            "quantize-in-float",
            """(float[6] x) => (float[6] y) <float s = {0.1}, uint8 z = {3}>
            { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }""",
        ),
    ],
)
def test_a_rule_that_differs_on_nan_is_not_called_exact(name, text):
    made = next(each for each in fix(text, target="trt8.6", verify=False).report.fixes if each.rule == name)
    assert (made.grade, "Assumes finite values." in made.detail) == (Grade.ASSUMPTION, True)


def test_an_output_of_8_bit_floats_is_compared_by_value():
    assert polyfix.fix(parse("(float[9] x) => (float8e4m3fn[9] y) { y = Cast<to=17>(x) }", 19), check="none").report.ok
