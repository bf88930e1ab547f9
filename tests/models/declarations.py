"""The check for a pass that repairs what a model declares."""

import onnx
from harness import rewrite


def repaired(model, rule, **options):
    result = rewrite(model, **options)
    assert rule in result.rules
    onnx.checker.check_model(result.model)
    assert rewrite(result.model, **options).fixes == []
    return result
