"""What the property tests of types, opsets and function bodies share."""

import os

import onnx
from harness import RULES, assert_same_outputs, prepare, rewrite, rtx_errors, sample_feeds
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

# POLYFIX_TEST_DRAWS=10 draws ten times as many examples.
_FACTOR = int(os.environ.get("POLYFIX_TEST_DRAWS", 1))
TARGETS = st.sampled_from(["trt-rtx", "trt8.6", "trt10.3", "trt11.0"])


def examples(count):
    return settings(
        derandomize=True,
        deadline=None,
        max_examples=count * _FACTOR,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


def assert_fixed(model, target, *, build=False, reference=False, tolerance=0, **options):
    """No blocker is left, the values stay, a second run changes nothing and, if asked, TensorRT-RTX builds it."""
    sampler, feeds = sample_feeds(prepare(model, target, **options).work)
    result = rewrite(model, target, **options)
    assert result.blockers == [], result.blockers
    onnx.checker.check_model(result.model)
    tolerance = max([tolerance, *(RULES[name].tolerance for name in result.rules)])
    assert_same_outputs(model, result.model, feeds, tolerance, reference)
    assert not (again := rewrite(result.model, target, **options).fixes), again
    if build:
        assert not (errors := rtx_errors(result.model, result.work, sampler, feeds)), errors
    return result


def port_types(model):
    return [
        onnx.TensorProto.DataType.Name(v.type.tensor_type.elem_type) for v in (*model.graph.input, *model.graph.output)
    ]
