import numpy as np
import pytest
from dice import Fixed, Static, check, declined, one_node

X = np.float32([[1, -2, 3], [0, 0, 0], [-4, -1, -7], [7, 2, 1]])
GAPS = np.where(X == 1, np.float32("nan"), X)
FORMS = [
    ("expand-scaler", "Scaler", [X], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 2.0, 3.0]}),
    ("expand-scaler", "Scaler", [X.astype("int64")], {"offset": [0.5], "scale": [0.25]}),
    *(("expand-normalizer", "Normalizer", [X], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("expand-binarizer", "Binarizer", [X], {"threshold": 1.0}),
    ("expand-imputer", "Imputer", [GAPS], {"imputed_value_floats": [5.0, 6.0, 7.0], "replaced_value_float": np.nan}),
    ("expand-imputer", "Imputer", [X.astype("int64")], {"imputed_value_int64s": [9], "replaced_value_int64": 1}),
    ("gather-features", "ArrayFeatureExtractor", [X, Fixed([2, 0])], {}),
    ("gather-features", "ArrayFeatureExtractor", [Fixed([4, 5, 6]), np.array([[2], [0]])], {}),
    ("concatenate-features", "FeatureVectorizer", [X, X, X], {"inputdimensions": [2, 3, 5]}),
    ("encode-one-hot", "OneHotEncoder", [X + 0.5], {"cats_int64s": [1, -3, 7]}),
    ("look-up-labels", "LabelEncoder", [GAPS], {"keys_floats": [7.0, -4.0, 0.0], "values_int64s": [4, 5, 6]}),
    ("look-up-labels", "LabelEncoder", [X.astype("int64")], {"keys_int64s": [3, 1], "values_floats": [0.5, 2.0]}),
]


def exported(name, inputs, **settings):
    inputs = [x if isinstance(x, Fixed) else Static(x, 1) for x in inputs]
    model, feed = one_node(f"ai.onnx.ml::{name}", inputs, opset=9, **settings)
    model.opset_import[1].version = 2
    model.graph.output[0].ClearField("type")  # it was inferred by version 1
    del model.graph.value_info[:]
    return model, feed


@pytest.mark.parametrize(("rule", "name", "inputs", "settings"), FORMS, ids=[form[1] for form in FORMS])
def test_it_gives_what_onnx_runtime_does(rule, name, inputs, settings):
    check(rule, *exported(name, inputs, **settings))


@pytest.mark.parametrize(
    ("name", "x", "settings", "reason"),
    [
        ("OneHotEncoder", np.array([["a"]], object), {"cats_strings": ["a"]}, "no target has strings"),
        ("LabelEncoder", X, {"keys_floats": [1.0], "values_strings": ["a"]}, "no target has strings"),
        ("LabelEncoder", X, {"keys_floats": [1.0, 1.0], "values_floats": [1.0, 2.0]}, "listed twice"),
        ("LabelEncoder", X, {"keys_floats": [np.nan], "values_floats": [1.0]}, "NaN as a key"),
        ("Imputer", X, {"imputed_value_floats": [1.0, 2.0]}, "each column"),
    ],
)
def test_what_has_no_form_is_left(name, x, settings, reason):
    assert reason in declined(exported(name, [x], **settings)[0])
