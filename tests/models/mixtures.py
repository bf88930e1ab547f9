"""Random graphs that mix the operators which polyfix rewrites, on dynamic shapes.

Each step adds a few nodes behind an earlier tensor. Floats hold multiples of 1/4 until a step rounds them, and a step
whose result jumps, such as a comparison, never takes rounded ones. So a correct rewrite always gives the same outputs.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from harness import runner
from onnx import helper, numpy_helper

T = onnx.TensorProto
NUMBERS, FLOATS, INTEGERS = "fiu", "f", "iu"
STEPS = []


@dataclass
class Item:
    """A tensor of the graph, with its value at the smallest and at the largest input."""

    name: str
    values: list
    is_rounded: bool = False

    @property
    def dtype(self):
        return self.values[0].dtype

    @property
    def rank(self):
        return self.values[0].ndim


def step(kinds, least_rank=0, *, rounds=False, jumps=False):
    def register(build):
        STEPS.append((build, kinds, least_rank, rounds, jumps))
        return build

    return register


class Mixture:
    """`model` with `feeds`, its smallest and largest input. With `is_static`, both have one shape."""

    def __init__(self, dice, steps, *, is_static=False):
        self.dice, self.nodes, self.constants, self.count = dice, [], [], 0
        dtype = np.dtype(dice.pick("float32", "float32", "float32", "int64", "int32", "int8", "uint8"))
        large = dice.numbers(2, 5, dice.number(1, 3))
        dims = [size if is_static or dice.number(0, 3) == 0 else f"d{axis}" for axis, size in enumerate(large)]
        small = [dim if isinstance(dim, int) else 1 for dim in dims]
        drawn = (dice.integers(shape, 0 if dtype.kind == "u" else -12, 12) for shape in (small, large))
        self.feeds = [{"x": (each / 4 if dtype.kind == "f" else each).astype(dtype)} for each in drawn]
        self._most = 50 if is_static else 500  # static graphs are for the HTP, which computes in FP16
        self.profile = {"x": [small, large, large]}
        self._port = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(dtype), dims)
        items = [Item("x", [feed["x"] for feed in self.feeds])]
        while len(items) <= steps:
            items += self._grown(dice.pick(*items[-3:]))
        read = {name for node in self.nodes for name in node.input}
        self.model = self._model([item.name for item in items[1:] if item.name not in read])

    def _grown(self, x):
        build, kinds, least_rank, rounds, jumps = self.dice.pick(*STEPS)
        if x.dtype.kind not in kinds or x.rank < least_rank or (jumps and x.is_rounded):
            return []
        before = len(self.nodes), len(self.constants)
        name = build(self, x, self.dice.number(-x.rank, x.rank - 1) if x.rank else None)
        try:
            values = [outputs[0] for outputs in map(runner(self._model([name])), self.feeds)]
        except Exception:  # ONNX Runtime lacks many types, and its errors share no narrower base
            values = []
        if values and all(
            0 < v.size < 2000 and v.ndim < 5 and np.abs(v.astype(float)).max() < self._most for v in values
        ):
            return [Item(name, values, values[0].dtype.kind == "f" and (rounds or x.is_rounded))]
        del self.nodes[before[0] :], self.constants[before[1] :]
        return []

    def _model(self, outputs):
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "mixture", [self._port], ports, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def number(self, value, dtype="int64"):
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name := self.name()))
        return name

    def add(self, operator, *inputs, outputs=1, gives=0, **attributes):
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, [getattr(x, "name", x) for x in inputs], names, **attributes))
        return names[gives]

    def size(self, x, axis):
        return self.add("Gather", self.add("Shape", x), self.number(axis))

    def body(self, build, *inputs):
        """A graph whose outputs `build` gives from its inputs, which are pairs of a type and a shape."""
        ports = [helper.make_tensor_value_info(self.name(), *each) for each in inputs]
        outer, self.nodes = self.nodes, []
        results = [onnx.ValueInfoProto(name=name) for name in build(*(port.name for port in ports))]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, "body", ports, results)


@step(NUMBERS)
def arithmetic(g, x, axis):
    other = g.add("ReduceMax", x) if g.dice.flip() else g.number(3, x.dtype)
    return g.add(g.dice.pick("Add", "Sub", "Mul", "Min"), x, other)


@step(FLOATS, rounds=True)
def activation(g, x, axis):
    return g.add(g.dice.pick("Mish", "Erf", "Softplus", "HardSwish"), x)


@step(INTEGERS)
def bits(g, x, axis):
    return g.add(g.dice.pick("BitwiseAnd", "BitwiseXor", "Mod", "Div"), x, g.number(g.dice.pick(3, 6), x.dtype))


@step(NUMBERS + "b", jumps=True)
def cast(g, x, axis):
    narrow = () if x.dtype.kind == "f" else (T.INT8, T.UINT8, T.INT16)
    return g.add("Cast", x, to=g.dice.pick(T.FLOAT, T.INT32, T.INT64, T.BOOL, *narrow))


@step(NUMBERS, jumps=True)
def comparison(g, x, axis):
    mask = g.add(g.dice.pick("Less", "Equal", "GreaterOrEqual"), x, one := g.number(1, x.dtype))
    return g.add("Where", mask, one, x) if g.dice.flip() else mask


@step(NUMBERS + "b", 1, rounds=True)
def reduction(g, x, axis):
    kind = g.dice.pick("Sum", "Mean", "L1", "L2", "Max", "Min")
    return g.add(f"Reduce{kind}", x, g.number([axis]), keepdims=g.dice.number(0, 1))


@step(FLOATS, 1, rounds=True)
def normalization(g, x, axis):
    return g.add(g.dice.pick("Softmax", "LogSoftmax"), x, axis=axis)


@step(NUMBERS, 1, rounds=True)
def running_sum(g, x, axis):
    return g.add("CumSum", x, g.number(axis), exclusive=g.dice.number(0, 1), reverse=g.dice.number(0, 1))


@step(NUMBERS, 1, jumps=True)
def ranking(g, x, axis):
    if g.dice.flip():
        return g.add("ArgMax", x, axis=axis, select_last_index=g.dice.number(0, 1))
    return g.add("TopK", x, g.add("Min", g.size(x, [axis]), g.number([2])), axis=axis, outputs=2)


@step(NUMBERS + "b", 1)
def movement(g, x, axis):
    match g.dice.number(0, 4):
        case 0:
            return g.add("Transpose", x)
        case 1:
            return g.add("Concat", x, x, axis=axis)
        case 2:
            return g.add("Slice", x, *(g.number([n]) for n in (g.dice.pick(0, -3), 2**63 - 1, axis, 2)))
        case 3:
            return g.add("Pad", x, g.number([1, 0]), "", g.number([axis]), mode=g.dice.pick("edge", "wrap"))
    return g.add("SequenceAt", g.add("SplitToSequence", x, axis=axis), g.number(-1))


@step(NUMBERS + "b", 2)
def triangle(g, x, axis):
    return g.add("Trilu", x, g.number(g.dice.number(-1, 1)))


@step("fi", 2, rounds=True)
def gram_matrix(g, x, axis):
    return g.add("Einsum", x, x, equation="...ab,...cb->...ac")


@step(FLOATS, 3, rounds=True)
def pooling(g, x, axis):
    two, one = [2] * (x.rank - 2), [1] * 2 * (x.rank - 2)
    operator = g.dice.pick("MaxPool", "AveragePool", "LpPool")
    return g.add(operator, x, kernel_shape=two, strides=two, pads=one, ceil_mode=g.dice.number(0, 1))


@step("fi", 1, jumps=True)
def masked_assignment(g, x, axis):
    places = g.add("Transpose", g.add("NonZero", g.add("Less", x, g.number(0, x.dtype))))
    return g.add("ScatterND", x, places, g.add("Abs", g.add("GatherND", x, places)))


@step("fi", 1, jumps=True, rounds=True)
def scatter_sum(g, x, axis):
    places = g.add("Expand", g.add("ArgMin", x, axis=axis), g.add("Shape", x))
    return g.add("ScatterElements", x, places, x, axis=axis, reduction="add")


@step("fi", 1, jumps=True)
def branches(g, x, axis):
    if by_size := g.dice.flip():
        condition = g.add("Greater", g.size(x, axis), g.number(1))
    else:
        condition = g.add("Less", g.add("ReduceMin", x, keepdims=0), g.number(-1, x.dtype))
    then = g.body(lambda: [g.add("Concat", x, x, axis=axis) if by_size else g.add("Abs", x)])
    return g.add("If", condition, then_branch=then, else_branch=g.body(lambda: [g.add("Add", x, x)]))


@step("fi", 1, rounds=True)
def loop(g, x, axis):
    def add_row(number, going, total):
        row = g.add("Gather", x, g.add("Reshape", number, g.number([1])), axis=axis)
        return [g.add("Identity", going), g.add("Add", total, row)]

    body = g.body(add_row, (T.INT64, []), (T.BOOL, []), (helper.np_dtype_to_tensor_dtype(x.dtype), None))
    return g.add("Loop", g.size(x, axis), g.number(True, bool), x, body=body)
