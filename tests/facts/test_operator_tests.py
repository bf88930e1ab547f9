"""The facts against the expected outputs of ONNX's own operator tests."""

import warnings

import numpy as np
import onnx
from facts.soundness import Witness
from onnx.backend.test.loader import load_model_tests

from polyfix.facts import Inference
from polyfix.files import load_model


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def refutation(test, dynamic):
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    inputs, outputs = test.data_sets[0]
    feed = {port.name: as_array(value) for port, value in zip(model.graph.input, inputs, strict=False)}
    for port in list(model.graph.input)[1:]:
        if feed[port.name].ndim <= 1:
            model.graph.initializer.append(onnx.numpy_helper.from_array(feed[port.name], port.name))
            model.graph.input.remove(port)
    for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim if dynamic):
        dim.dim_param = "D"
    loaded, witness = load_model(model), Witness(feed)
    facts = Inference(loaded)
    try:
        for value, expected in zip(loaded.graph.outputs, outputs, strict=True):
            witness.check(value.name, facts[value], as_array(expected))
    except AssertionError as error:
        return f"{test.name}: {error}"


def test_no_expected_output_refutes_a_fact():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    tests = [
        test
        for test in tests
        if "expanded" not in test.name
        and all(port.type.HasField("tensor_type") for port in (*test.model.graph.input, *test.model.graph.output))
    ]
    assert len(tests) > 1000
    assert [found for test in tests for dynamic in (False, True) if (found := refutation(test, dynamic))] == []
