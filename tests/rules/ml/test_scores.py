import numpy as np
import onnx
import pytest
from dice import Dice, Static, check, declined, one_node
from harness import runner

import polyfix

X = Static(Dice(0).floats([9, 4]), 1)


def weights(count):
    dice = Dice(1)
    return {"coefficients": dice.floats([count * 4]).tolist(), "intercepts": dice.floats([count]).tolist()}


@pytest.mark.parametrize(("count", "transform"), [(1, "NONE"), (3, "NONE"), (3, "SOFTMAX")])
def test_regression(count, transform):
    settings = {"targets": count, "post_transform": transform, **weights(count)}
    check("expand-linear-regressor", *one_node("ai.onnx.ml::LinearRegressor", [X], opset=9, **settings))


def classifier(count, transform):
    settings = {"classlabels_ints": [7, 3, 5][: max(count, 2)], "post_transform": transform, **weights(count)}
    return one_node("ai.onnx.ml::LinearClassifier", [X], opset=9, outputs=2, **settings)


@pytest.mark.parametrize(("count", "transform"), [(1, "NONE"), (1, "LOGISTIC"), (2, "LOGISTIC"), (3, "SOFTMAX")])
def test_classification(count, transform):
    check("expand-linear-classifier", *classifier(count, transform), target="trt8.6")


@pytest.mark.parametrize(("count", "transform"), [(1, "SOFTMAX"), (3, "PROBIT")])
def test_a_transform_without_a_form_is_left(count, transform):
    assert "expand-linear-classifier" in declined(classifier(count, transform)[0])


def test_dictionaries_become_a_matrix():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["ai.onnx.ml": 1]>
    main (float[N,2] x) => (seq(map(int64, float[])) y) {
        p = ai.onnx.ml.Normalizer<norm="L1">(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[7,3]>(p)
    }""")
    fixed = polyfix.fix(model, target="trt10.3")
    assert fixed.report.ok
    (change,) = [fix for fix in fixed.report.fixes if fix.rule == "drop-zip-map"]
    assert (change.grade, change.detail.endswith("the classes 7, 3")) == ("changes the interface", True)
    assert [check.outcome for check in fixed.report.checks if check.name == "outputs"] == ["passed"]
    assert runner(fixed.model)({"x": np.float32([[1, 3]])})[0].tolist() == [[0.25, 0.75]]
