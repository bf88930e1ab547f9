"""Property tests of rules: `drawn` hands a test seeded `Dice`, `one_node` builds a model, and `check` fixes it.

POLYFIX_TEST_EXAMPLES=300 draws more of them, and POLYFIX_TEST_BUILDS=1 has TensorRT-RTX build each result.
"""

import functools
import os
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import pytest
from facts.soundness import Witness
from harness import Rewritten, prepare, rewrite, rtx_errors, runner, sample_feeds
from onnx import helper, numpy_helper

from polyfix.authoring import RULES
from polyfix.verify import checker
from polyfix.verify.sameness import difference
from polyfix.verify.samples import Sampler

TARGETS = ("trt-rtx", "trt8.6", "trt10.3")
ALL_TARGETS = (*TARGETS, "trt11.0")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


class Dice:
    """`dtype` is the type of the floats that it draws, unless a call names another."""

    def __init__(self, seed):
        self.seed, self.rng, self.dtype = seed, np.random.default_rng(seed), "float32"

    def flip(self):
        return bool(self.number(0, 1))

    def number(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def floats(self, shape, low=-2, high=2, dtype=None):
        return np.asarray(self.rng.uniform(low, high, shape)).astype(dtype or self.dtype)

    def scales(self, shape=()):
        return self.floats(shape, 0.005, 0.02)

    def codes(self, dtype, shape=()):
        """From the whole range of a quantized type."""
        info = ml_dtypes.iinfo(dtype)
        return self.integers(shape, int(info.min), int(info.max)).astype(dtype)

    def integers(self, shape, low, high, dtype="int64"):
        return np.asarray(self.rng.integers(low, high, shape, dtype, endpoint=True))


def drawn(examples):
    """Runs a test, which takes `dice`, once for each of this many seeds."""
    seeds = range(int(os.environ.get("POLYFIX_TEST_EXAMPLES", examples)))

    def decorate(test):
        @functools.wraps(test)
        def seeded(dice, **arguments):
            return test(dice=Dice(dice), **arguments)

        return pytest.mark.parametrize("dice", seeds)(seeded)

    return decorate


class Fixed:
    """An input that is an initializer."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


class Static:
    """A fed input with static dimensions, but for `dynamic`: a number of leading axes, or a list of axes."""

    def __init__(self, array, dynamic=0):
        self.array, self.dynamic = array, range(dynamic) if isinstance(dynamic, int) else dynamic


def one_node(operator, inputs, /, *, opset=22, outputs=1, plain=None, **attributes):
    """The model and its feed. `operator` may be "com.microsoft::Gelu", and `outputs` a count or a flag for each.

    A plain array among the inputs is fed, and all its dimensions are dynamic. With `plain=Fixed` it is a constant.
    """
    names, ports, constants, feed = [], [], [], {}
    for index, item in enumerate(inputs):
        names.append(name := "" if item is None else f"x{index}")
        if not isinstance(item, Fixed | Static | None):
            item = plain(item) if plain else Static(item, item.ndim)
        if isinstance(item, Fixed):
            constants.append(numpy_helper.from_array(item.array, name))
        elif item is not None:
            feed[name] = array = item.array
            shape = [None if axis in item.dynamic else size for axis, size in enumerate(array.shape)]
            ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape))
    while names and not names[-1]:
        names.pop()
    results = [f"y{at}" * used for at, used in enumerate([True] * outputs if isinstance(outputs, int) else outputs)]
    domain, _, op_type = operator.rpartition("::")
    node = helper.make_node(op_type, names, results, domain=domain or None, **attributes)
    graph = helper.make_graph([node], "main", ports, [onnx.ValueInfoProto(name=n) for n in results if n], constants)
    opsets = [helper.make_opsetid("", opset), *[helper.make_opsetid(domain, 1)] * bool(domain)]
    return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10)), feed


def profile_around(model, feed):
    """From at most 1 up to the feed's size, on each dynamic axis."""
    profile = {}
    for port in model.graph.input:
        shape, dims = feed[port.name].shape, port.type.tensor_type.shape.dim
        if not all(dim.HasField("dim_value") for dim in dims):
            profile[port.name] = [[d.dim_value or min(n, 1) for d, n in zip(dims, shape, strict=True)], shape, shape]
    return profile


@dataclass
class Checked(Rewritten):
    """It unpacks as the fixed model's outputs for the last feed."""

    outputs: list

    def __getitem__(self, index):
        return self.outputs[index]


def _declare_outputs(model, arrays):
    """Where shape inference could not, as for an operator of ONNX Runtime."""
    for port, array in zip(model.graph.output, arrays, strict=True):
        if not port.type.tensor_type.HasField("shape"):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, [None] * array.ndim))


def _assert_true_facts(work, feed, arrays):
    witness = Witness(feed)
    for value, array in zip(work.model.graph.outputs, arrays, strict=True):
        witness.check(value.name, work.facts[value], array)


def _assert_valid(result):
    """onnx.checker has no way to accept an operator that ONNX Runtime has put into the standard domain."""
    if all(node.domain or onnx.defs.has(node.op_type) for node in result.model.graph.node):
        onnx.checker.check_model(result.model)
    assert checker.complaint(result.work.model, None) is None


def check(
    rule,
    model,
    feed=None,
    *,
    target="trt-rtx",
    expected=None,
    reference=False,
    exact=False,
    steps=None,
    tolerance=None,
    builds=False,
    **options,
):
    """The rule (unless None) fires, nothing is left, the values stay, and a second run changes nothing.

    feed: by default, samples at three sizes. A given feed also sets the profile, unless the options have one.
    expected: the outputs. By default they are the original's, and the facts about the original must agree with them.
    exact, steps, tolerance: values may differ not at all, by this much, or as verification lets them at this
        tolerance. The default is the rule's own, or without a rule the widest of those that fired.
    builds: TensorRT-RTX must build the result.
    """
    if feed is None:
        sampler, feeds = sample_feeds(prepare(model, target, **options).work)
    else:
        sampler, feeds = None, [feed]
        options.setdefault("profile", profile_around(model, feed))
    wanted = [expected] if expected else list(map(runner(model, reference), feeds))
    _declare_outputs(model, wanted[0])
    if not expected and "freeze" not in options:
        start = prepare(model, target, **options).work
        for each, arrays in zip(feeds, wanted, strict=True):
            _assert_true_facts(start, each, arrays)
        assert feed is None or all(start.facts[value].shape is not None for value in start.model.graph.outputs)

    result = rewrite(model, target, **options)
    assert not result.blockers, result.blockers
    assert rule is None or rule in result.rules, result.rules
    _assert_valid(result)
    again = rewrite(result.model, target, **{key: value for key, value in options.items() if key != "freeze"})
    assert not again.fixes, again.fixes

    if tolerance is None:
        tolerance = max((RULES[name].tolerance for name in ([rule] if rule else result.rules)), default=0)
    for arrays, outputs in zip(wanted, map(runner(result.model), feeds), strict=True):
        for want, got in zip(arrays, outputs, strict=True):
            if steps is None:
                assert not (fault := difference(want, got, tolerance)), fault
            else:
                np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=0, atol=steps)
            assert not exact or np.array_equal(want, got.astype(want.dtype), equal_nan=True)

    if builds or (os.environ.get("POLYFIX_TEST_BUILDS") and target != "qnn-htp"):
        pinned = {name: [array.shape] * 3 for name, array in (feed or {}).items() if name in options["profile"]}
        work = prepare(result.model, target, profile=pinned).work if pinned else result.work
        assert not (errors := rtx_errors(result.model, work, sampler or Sampler(work), feeds)), errors
    return Checked(**vars(result), outputs=outputs)


# For quantized operators and those of ONNX Runtime: weights are constants, and no profile bounds a size.
with_weights = functools.partial(one_node, opset=18, plain=Fixed)
check_unbounded = functools.partial(check, profile={}, tolerance=0)


def port_types(model):
    ports = (*model.graph.input, *model.graph.output)
    return [onnx.TensorProto.DataType.Name(port.type.tensor_type.elem_type) for port in ports]


def declined(model, target="trt-rtx", **options):
    """The reasons for which the model's one node is still a blocker."""
    return " ".join(reason for blocker in rewrite(model, target, **options).blockers for reason in blocker.declined)
