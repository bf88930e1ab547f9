"""What the summary says where a comparison of the outputs is not the whole story."""

import numpy as np
import pytest
from command import FAST, polygraphy, sanitize, saved
from harness import parse

import polyfix
from polyfix.authoring import RULES, Site, Tensor, rule

QUANTIZED = """(float[B] x) => (float[B] y) <float s = {1}, int8 z = {0}> {
    a = Abs(x) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) y = Neg(d)
}"""
TIES = {"target": "trt-rtx", "check": "none", "data": [{"x": np.float32([0.5, 2.5, 7])}]}
DOUBLE = "(double[B] x) => (double[B] y) { y = Sqrt(x) }"


@pytest.fixture
def errors():
    """The relative error that a rule adds to each operator."""
    by_operator = {}

    @rule("Abs", "Neg")
    def roughly(op: Site, x: Tensor) -> Tensor:
        """Right for positive numbers, but for the error."""
        return x * ((1 + by_operator.get(op.node.op_type, 0)) * (1 if op.node.op_type == "Abs" else -1))

    yield by_operator
    del RULES["roughly"]


def test_a_last_bit_that_a_quantizer_amplifies_fails_and_blames_no_rule(errors):
    errors["Abs"] = 2e-7
    with pytest.raises(polyfix.VerificationError, match=r"(?s)differs by up to 1 .*No rule is at fault.*--no-verify"):
        polyfix.fix(parse(QUANTIZED), **TIES)


@pytest.mark.parametrize("operator", ["Abs", "Neg"])
def test_a_fault_on_either_side_of_a_quantizer_is_found(errors, operator):
    errors.update({"Abs": 2e-7, operator: 1e-3})
    with pytest.raises(polyfix.VerificationError, match=f"'roughly' changed the outputs at {operator}"):
        polyfix.fix(parse(QUANTIZED), **TIES)


def test_the_summary_says_that_rtx_narrows_double(tmp_path):
    model, flags = saved(DOUBLE, tmp_path / "m.onnx"), ("--target", "trt-rtx", *FAST)
    said = "takes and gives 'x', 'y' as FLOAT"
    assert said in (done := sanitize(model, tmp_path / "o.onnx", *flags)).text
    assert done.status == 0
    assert said in polygraphy("check", "polyfix", model, *flags).text
    assert said not in sanitize(model, tmp_path / "o.onnx", *flags, "--enable", "narrow-double").text
