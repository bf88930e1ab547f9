"""Models whose operators no runtime has are compared all the same."""

import onnx
import pytest

import polyfix
from polyfix.verify import own_operators

SAMPLER = """<ir_version: 8, opset_import: ["": 11, "mmcv": 1]>
main (float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] y) { y = mmcv.grid_sampler(x, g) }"""
KEPT = """<ir_version: 8, opset_import: ["": 17]>
main (float[1,9,4] boxes, float[1,9,2] scores) => (int32[1,1] n, float[1,3,4] b, float[1,3] y, int32[1,3] c) {
    n, b, s, c = EfficientNMS_TRT<max_output_boxes=3>(boxes, scores)
    y = Hardmax(s)
}"""


@pytest.mark.parametrize(("text", "operator"), [(SAMPLER, "mmcv::grid_sampler"), (KEPT, "EfficientNMS_TRT")])
def test_the_original_runs_in_standard_form(text, operator):
    report = polyfix.fix(onnx.parser.parse_model(text), target="trt8.6").report
    checks = {check.name: check for check in report.checks}
    assert report.ok and report.fixes
    assert checks["outputs"].outcome == "passed"
    assert f"a standard form in place of {operator}." in checks["original"].detail


def test_the_users_own_implementation_is_the_yardstick(monkeypatch):
    monkeypatch.setattr(own_operators, "NUMPY_OPERATORS", {})
    monkeypatch.setattr("polyfix.verify.standard_forms.IMPLEMENTED", implemented := set())
    monkeypatch.setattr(own_operators, "IMPLEMENTED", implemented)
    polyfix.register_operator("mmcv::grid_sampler", numpy=eval("lambda x, g: x[:, :, :3, :3]", {}))
    with pytest.raises(polyfix.PolyfixError, match="changed the outputs"):
        polyfix.fix(onnx.parser.parse_model(SAMPLER), target="trt10.3")
