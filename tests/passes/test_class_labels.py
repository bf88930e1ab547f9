import numpy as np
import onnx
import pytest
from harness import rewrite, runner

import polyfix

CLASSIFIER = """l, p = ai.onnx.ml.LinearClassifier
    <classlabels_strings=["cat","dog"], coefficients=[1.0,0.0,0.0,1.0], intercepts=[0.0,0.0]>(x)"""
LOOK_UP = "i = ArgMax<axis=1>(x) e = ai.onnx.ml.ArrayFeatureExtractor(names, i) l = Reshape(e, flat)"


def model(nodes):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13, "ai.onnx.ml": 1]>
    main (float[N,2] x) => (string[N] y) <string[2] names = {{"cat","dog"}}, int64[1] flat = {{-1}}> {{ {nodes} }}""")


@pytest.mark.parametrize("nodes", [CLASSIFIER, LOOK_UP])
def test_named_classes_are_numbered(nodes):
    fixed = polyfix.fix(model(f"{nodes} y = Identity(l)"), target="trt10.3")
    assert fixed.report.ok
    (change,) = [fix for fix in fixed.report.fixes if fix.rule == "number-class-labels"]
    assert change.detail.endswith("'cat', 'dog'")
    assert runner(fixed.model)({"x": np.float32([[1, 3], [2, 0]])})[0].tolist() == [1, 0]


def test_labels_that_are_computed_with_stay():
    result = rewrite(model(f"{CLASSIFIER} y = Concat<axis=0>(l, names)"))
    assert "number-class-labels" not in result.rules
    assert result.blockers
