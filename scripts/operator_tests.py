"""ONNX's operator tests, as both scoreboards take them.

Tests with tensors in and out count, less the `_expanded` twins, strings and training. As in exported
models, every input but the first becomes an initializer if its rank is 0 or 1.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests


@dataclass
class Test:
    name: str
    model: onnx.ModelProto
    feed: dict[str, np.ndarray]
    expected: list[np.ndarray]


def array(value: object) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def operator_tests(pattern: str) -> Iterator[Test]:
    """Those whose name matches the regular expression."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = load_model_tests(kind="node")
    for test in found:
        graph, name = test.model.graph, test.name.removeprefix("test_")
        types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
        if re.search("expanded|training", name) or not re.search(pattern, name) or types & {0, onnx.TensorProto.STRING}:
            continue
        if graph.input and not any(node.domain for node in graph.node):
            given, expected = ([array(value) for value in values] for values in test.data_sets[0])
            feed = {port.name: value for port, value in zip(graph.input, given, strict=False)}
            for port in [port for port in graph.input[1:] if feed[port.name].ndim < 2]:
                graph.input.remove(port)
                graph.initializer.append(onnx.numpy_helper.from_array(feed.pop(port.name), port.name))
            test.model.ir_version = max(test.model.ir_version, 4)
            yield Test(name, test.model, feed, expected)
