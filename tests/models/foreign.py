"""Models of one operator that no runtime has, checked against outputs that the test computes."""

import numpy as np
from dice import check, one_node, profile_around
from facts.soundness import Witness
from harness import prepare, runner


def standard(operator, inputs, **attributes):
    """The first output of a standard operator, by onnx.reference."""
    model, feed = one_node(operator, inputs, **attributes)
    return runner(model, reference=True)(feed)[0]


def lowers(rule, operator, inputs, expected, /, *, target="trt-rtx", builds=False, opset=11, **attributes):
    """Also holds what is known of the operator's outputs before the rewrite to the expected ones."""
    model, feed = one_node(operator, inputs, opset=opset, outputs=len(expected), **attributes)
    work, witness = prepare(model, target, profile=profile_around(model, feed)).work, Witness(feed)
    for value, array in zip(work.model.graph.outputs, expected, strict=True):
        witness.check(value.name, work.facts[value], array)
    result = check(rule, model, feed, target=target, expected=expected, tolerance=1e-4, builds=builds)
    assert [got.dtype for got in result.outputs] == [want.dtype for want in expected]
    return result


def bilinear(image, y, x):
    """image[:, y, x] between its pixels, with zeros outside."""
    total = np.zeros(len(image), np.float32)
    for row in (int(np.floor(y)), int(np.floor(y)) + 1):
        for column in (int(np.floor(x)), int(np.floor(x)) + 1):
            if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
                total += image[:, row, column] * (1 - abs(y - row)) * (1 - abs(x - column))
    return total
