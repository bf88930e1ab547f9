"""Property tests of a rule: a model of one node with drawn attributes, shapes and types.

POLYFIX_TEST_EXAMPLES=300 draws more of them, and POLYFIX_TEST_BUILDS=1 has TensorRT-RTX build each result.
"""

import os

import numpy as np
import onnx
import pytest
from harness import prepare, rewrite, rtx_errors, runner
from onnx import helper, numpy_helper

from polyfix.authoring import RULES
from polyfix.verify.sameness import difference
from polyfix.verify.samples import Sampler

TARGETS = ("trt-rtx", "trt8.6", "trt10.3")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


class Dice:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def floats(self, shape, low=-2, high=2, dtype="float32"):
        return np.asarray(self.rng.uniform(low, high, shape)).astype(dtype)

    def integers(self, shape, low, high, dtype="int64"):
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))


def drawn(examples):
    """Runs a test, which takes `dice`, once for each of this many seeds."""
    seeds = range(int(os.environ.get("POLYFIX_TEST_EXAMPLES", examples)))
    return pytest.mark.parametrize("dice", list(map(Dice, seeds)), ids=list(map(str, seeds)))


class Fixed:
    """An input that is an initializer."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


class Static:
    """A fed input with static dimensions, or with only the first `dynamic` of them dynamic."""

    def __init__(self, array, dynamic=0):
        self.array, self.dynamic = array, dynamic


def one_node(operator, inputs, *, opset=22, outputs=1, **attributes):
    """The model and its feed. A plain array among the inputs is fed, and all its dimensions are dynamic."""
    names, ports, constants, feed = [], [], [], {}
    for index, item in enumerate(inputs):
        names.append(name := "" if item is None else f"x{index}")
        if isinstance(item, Fixed):
            constants.append(numpy_helper.from_array(item.array, name))
        elif item is not None:
            item = item if isinstance(item, Static) else Static(item, item.ndim)
            feed[name] = array = item.array
            shape = [None] * item.dynamic + list(array.shape[item.dynamic :])
            ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(operator, names, results, **attributes)
    graph = helper.make_graph([node], "main", ports, list(map(helper.make_empty_tensor_value_info, results)), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model), feed


def profile_around(model, feed):
    """From at most 1 up to the feed's size, on each dynamic axis."""
    profile = {}
    for port in model.graph.input:
        shape, dims = feed[port.name].shape, port.type.tensor_type.shape.dim
        if not all(dim.HasField("dim_value") for dim in dims):
            profile[port.name] = [[d.dim_value or min(n, 1) for d, n in zip(dims, shape, strict=True)], shape, shape]
    return profile


def check(rule, model, feed, *, target="trt-rtx", expected=None, reference=False, exact=False, **options):
    """The rule fires, nothing is left, and the outputs are the expected ones: by default, the original's."""
    options.setdefault("profile", profile_around(model, feed))
    result = rewrite(model, target, **options)
    assert not result.blockers, result.blockers
    assert rule in result.rules, result.rules
    outputs = runner(result.model)(feed)
    for want, got in zip(expected or runner(model, reference)(feed), outputs, strict=True):
        assert not (fault := difference(want, got, RULES[rule].tolerance)), fault
        assert not exact or np.array_equal(want, got.astype(want.dtype), equal_nan=True)
    if os.environ.get("POLYFIX_TEST_BUILDS"):
        pinned = {name: [array.shape] * 3 for name, array in feed.items() if name in options["profile"]}
        work = prepare(result.model, target, profile=pinned).work
        assert not (errors := rtx_errors(result.model, work, Sampler(work), [feed])), errors
    return outputs


def declined(model, target="trt-rtx", **options):
    """The reasons for which the model's one node is still a blocker."""
    return " ".join(reason for blocker in rewrite(model, target, **options).blockers for reason in blocker.declined)
