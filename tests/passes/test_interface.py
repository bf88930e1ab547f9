import pytest
from harness import parse, rewrite
from models.declarations import repaired

from polyfix import PolyfixError


def test_an_input_with_a_default_is_no_constant_until_asked():
    model = parse("(float[4] x, float k) => (float[4] y) <float k = {2}> { n = Neg(k) y = Mul(x, n) }")
    assert rewrite(model).fixes == []
    assert rewrite(model, enable=["freeze-default-inputs"]).operators == ["Mul"]


def test_weights_of_ir_version_3_are_constants():
    model = parse("""<ir_version: 3, opset_import: ["": 9]>
        main (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { n = Neg(w) y = Add(x, n) }""")
    result = repaired(model, "raise-ir-version")
    assert (result.operators, len(result.model.graph.input)) == (["Add"], 1)


def with_stored_profile():
    model = parse("(float[B,1] x) => (float[B,1] y) { y = Relu(x) }")
    model.metadata_props.add(key="polyfix.profile", value='{"profiles": [{"x": [[2, 1], [3, 1], [5, 1]]}]}')
    return model


def test_a_stored_profile_follows_an_overridden_shape():
    repaired(with_stored_profile(), "override-input-shapes", input_shapes={"x": [3, 1]})


def test_a_frozen_value_keeps_to_the_stored_profile():
    assert "freeze-input" in rewrite(with_stored_profile(), freeze={"x": [[1], [2]]}).rules
    with pytest.raises(PolyfixError, match="wrong outside"):
        rewrite(with_stored_profile(), freeze={"x": [[1]]})
