"""Holds the rewrite of one node, and the facts about it, to a run of that node."""

from dataclasses import dataclass

import harness
import ml_dtypes
import numpy as np
import onnx
from facts.soundness import Witness
from hypothesis import Phase, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from polyfix.verify import checker
from polyfix.verify.sameness import difference

TARGETS = st.sampled_from(["trt-rtx", "trt8.6", "trt10.3"])
OPSETS = st.sampled_from([11, 14, 18, 23])
SEEDS = st.integers(0, 10**6)


class Draws:
    def __init__(self, seed, dtype=np.float32):
        self.rng, self.dtype = np.random.default_rng(seed), dtype

    def size(self, high=3, low=1):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *choices):
        return choices[self.size(len(choices)) - 1]

    def floats(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(self.dtype)

    def codes(self, dtype, *shape):
        info = ml_dtypes.iinfo(dtype)
        return np.asarray(self.rng.integers(info.min, info.max, shape, endpoint=True)).astype(dtype)

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.005, 0.02, shape), self.dtype)


def seeded(examples):
    return settings(derandomize=True, phases=[Phase.generate], deadline=None, database=None, max_examples=examples)


@dataclass
class Live:
    """An input of the model. `dynamic` lists the axes that it leaves open."""

    array: np.ndarray
    dynamic: tuple = (0,)


def model_of(operator, inputs, outputs=1, opset=18, /, **attributes):
    """`inputs` are `Live`, constant arrays or None. `outputs` is a count, or a flag for each. Gives the feed too."""
    names = ["" if item is None else f"i{index}" for index, item in enumerate(inputs)]
    feed = {name: item.array for name, item in zip(names, inputs, strict=True) if isinstance(item, Live)}
    ports, constants = [], []
    for name, item in zip(names, inputs, strict=True):
        if isinstance(item, Live):
            dims = [None if axis in item.dynamic else size for axis, size in enumerate(item.array.shape)]
            ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(item.array.dtype), dims))
        elif item is not None:
            constants.append(numpy_helper.from_array(np.asarray(item), name))
    while not names[-1]:
        names.pop()
    results = [f"o{i}" * used for i, used in enumerate([True] * outputs if isinstance(outputs, int) else outputs)]
    domain, _, op_type = operator.rpartition("::")
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "main", ports, [onnx.ValueInfoProto(name=n) for n in results if n], constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def check_node(*node, rule=None, target="trt-rtx", steps=None, reference=False, builds=False, **settings):
    """`steps` is how far a value may be off; by default as far as verification lets it."""
    model, feed = model_of(*node, **settings)
    expected = harness.runner(model, reference)(feed)
    for port, array in zip(model.graph.output, expected, strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, [None] * array.ndim))
    start, witness = harness.prepare(model, target).work, Witness(feed)
    for value, array in zip(start.model.graph.outputs, expected, strict=True):
        assert start.facts[value].shape is not None
        witness.check(value.name, start.facts[value], array)
    result = harness.rewrite(model, target)
    assert result.blockers == []
    assert rule is None or rule in result.rules
    assert checker.complaint(result.work.model, None) is None
    for want, got in zip(expected, harness.runner(result.model)(feed), strict=True):
        if steps is None:
            assert difference(want, got) is None, (difference(want, got), onnx.printer.to_text(model.graph.node[0]))
        else:
            np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=0, atol=steps)
    if builds:
        assert harness.rtx_errors(result.model, result.work, harness.Sampler(result.work), [feed]) == []
    return result


def reasons(*node, target="trt-rtx", **settings):
    """Why the node is left as a blocker."""
    (blocker,) = harness.rewrite(model_of(*node, **settings)[0], target).blockers
    return " ".join(blocker.declined)
