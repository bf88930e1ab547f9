"""Models whose operators no runtime has are compared all the same."""

import numpy as np
import onnx
import pytest

import polyfix
from polyfix.verify import own_operators

SAMPLER = """<ir_version: 8, opset_import: ["": 11, "mmcv": 1]>
main (float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] y) { y = mmcv.grid_sampler(x, g) }"""
KEPT = """<ir_version: 8, opset_import: ["": 17]>
main (float[1,9,4] boxes, float[1,9,2] scores) => (int32[1,1] n, float[1,3,4] b, float[1,3] y, int32[1,3] c) {
    n, b, s, c = EfficientNMS_TRT<max_output_boxes=3, %s>(boxes, scores)
    y = Hardmax(s)
}"""
SETTINGS = "background_class=-1, box_coding=1, iou_threshold=0.5, score_activation=0, score_threshold=0.5"


@pytest.mark.parametrize(("text", "operator"), [(SAMPLER, "mmcv::grid_sampler"), (KEPT % SETTINGS, "EfficientNMS_TRT")])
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


@pytest.mark.parametrize("target", ["trt10.3", "trt-rtx"])
def test_near_ties_in_a_detectors_plugin_do_not_keep_its_network_in_fp32(target):
    text = """<ir_version: 8, opset_import: ["": 17]>
    main (float[1,400,64] x) => (int32[1,1] n, float[1,40,4] b, float[1,40] s, int32[1,40] c) {
        h = MatMul(x, u) sides = MatMul(h, w) boxes = Sigmoid(sides) logits = MatMul(h, v) scores = Sigmoid(logits)
        n, b, s, c = EfficientNMS_TRT<max_output_boxes=40, %s>(boxes, scores)
    }"""
    model = onnx.parser.parse_model(text % SETTINGS)
    for name, width in {"u": 64, "w": 4, "v": 8}.items():
        weights = np.random.default_rng(width).normal(0, 0.2, (64, width)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    report = polyfix.fix(model, target=target, fp16=True, value_ranges={"x": (-1, 1)}, check="none").report
    assert report.ok
    assert "MatMul" not in {kept.operator for kept in report.kept_in_fp32}
