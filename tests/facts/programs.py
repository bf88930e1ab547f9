"""Random shape programs: tensors are reshaped by sizes that are computed from other tensors' shapes."""

import numpy as np
import onnx
from harness import runner
from onnx import TensorProto, helper, numpy_helper

BIG = 2**63 - 1
INPUTS = {"x": ["N", 3, "M"], "z": ["N"], "w": ["?", "?"]}


class Program:
    """Grows by steps that ONNX Runtime can run for one set of input sizes; at other sizes it may fail."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants = rng, [], []
        self.feed = self.random_feed(least=1)
        self.values = dict(self.feed)

    def random_feed(self, least=0):
        sizes = {
            name: [d if isinstance(d, int) else self.rng.integers(least, 7) for d in dims]
            for name, dims in INPUTS.items()
        }
        return {name: self.rng.random(shape, np.float32) for name, shape in sizes.items()}

    def model(self, nodes=None, inputs=None):
        nodes = self.nodes if nodes is None else nodes
        ports = inputs or [helper.make_tensor_value_info(k, TensorProto.FLOAT, dims) for k, dims in INPUTS.items()]
        outputs = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output]
        graph = helper.make_graph(nodes, "program", ports, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def pick(self, options):
        options = list(options)
        return options[self.rng.integers(len(options))]

    def const(self, value, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name := f"c{len(self.constants)}"))
        return name

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        node = helper.make_node(op, inputs, names, **attributes)
        feed = {name: self.values[name] for name in self.values}
        ports = [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), None) for k, v in feed.items()
        ]
        results = runner(self.model([node], ports))(feed)
        onnx.shape_inference.infer_shapes(self.model([*self.nodes, node]), strict_mode=True)
        if any(result.size > 5000 or result.ndim > 5 for result in results):
            raise ValueError("too large")
        self.nodes.append(node)
        self.values.update(zip(names, results, strict=True))
        return names[0]

    def tensor(self):
        return self.pick(name for name, value in self.values.items() if value.dtype == np.float32)

    def size(self):
        """An INT64 vector of one element."""
        known = [name for name, value in self.values.items() if value.dtype == np.int64 and value.shape == (1,)]
        match self.rng.integers(4):
            case 0:
                return self.const([self.pick([-4, -2, -1, 0, 1, 1, 2, 3, 4])])
            case 1 | 2 if known:
                return self.pick(known)
        tensor = self.tensor()
        return self.add("Gather", self.add("Shape", tensor), self.const([self.axis(tensor)]))

    def axis(self, tensor):
        rank = self.values[tensor].ndim
        return int(self.rng.integers(-rank, rank))

    def sizes(self, count):
        return self.add("Concat", *(self.size() for _ in range(count)), axis=0)

    def small(self, name):
        if np.abs(self.values[name]).max(initial=0) > 20:
            raise ValueError("too large")
        return name

    def test(self):
        return self.add(
            self.pick(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]), self.size(), self.size()
        )

    def body(self, op, *inputs, **attributes):
        name = f"b{self.rng.integers(10**9)}"
        node = helper.make_node(op, inputs, [name], **attributes)
        return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)])

    def loop(self, t):
        op, attributes = self.pick([("Add", {}), ("Concat", {"axis": self.axis(t)})])
        i, c, carried, after, row, going = (f"l{self.rng.integers(10**9)}" for _ in range(6))
        nodes = [
            helper.make_node(op, [carried, t if attributes else self.tensor()], [after], **attributes),
            helper.make_node("Neg", [self.pick([t, carried])], [row]),
            helper.make_node("Identity", [c], [going]),
        ]
        scalars = [helper.make_tensor_value_info(*pair, []) for pair in [(i, 7), (c, 9), (going, 9)]]
        state = [helper.make_tensor_value_info(name, 1, None) for name in (carried, after, row)]
        body = helper.make_graph(nodes, "loop", [*scalars[:2], state[0]], [scalars[2], *state[1:]])
        trips = self.add("Max", self.add("Squeeze", self.small(self.size()), self.const([0])), self.const(1))
        return self.add("Loop", trips, self.const(True, bool), t, body=body, outputs=2)

    def step(self):
        add, const, pick, size, t = self.add, self.const, self.pick, self.size, self.tensor()
        rank = self.values[t].ndim
        window = {"strides": [pick([1, 2, 3])], "pads": [pick([0, 1]), pick([0, 1])]}
        pick(
            [
                lambda: add(pick(["Add", "Sub", "Mul", "Min", "Max"]), size(), size()),
                lambda: add(
                    pick(["Div", "Mod"]), size(), pick([const([2]), const([-3]), add("Max", size(), const([1]))])
                ),
                lambda: add(pick(["Neg", "Abs"]), size()),
                lambda: add("Clip", size(), const(pick([0, 2])), const(pick([1, 3]))),
                lambda: add("Cast", add("Cast", add("Mul", size(), const([50])), to=pick([1, 2, 3, 6, 9])), to=7),
                lambda: add(
                    "Where", add(pick(["And", "Or", "Xor"]), self.test(), add("Not", self.test())), size(), size()
                ),
                lambda: add(pick(["ReduceProd", "ReduceSum", "ReduceMax"]), add("Shape", t, start=pick([0, 1, -1]))),
                lambda: add("Unsqueeze", add("Size", t), const([0])),
                lambda: add("Slice", add("Shape", t), size(), size(), const([0]), const([pick([1, -1, 2])])),
                lambda: add(
                    "Slice",
                    t,
                    size(),
                    pick([size(), const([BIG]), const([-BIG])]),
                    const([self.axis(t)]),
                    const([pick([1, 1, 2, -1, -2])]),
                ),
                lambda: add("Reshape", t, add("Concat", size(), const([-1]), axis=0)),
                lambda: add("Reshape", t, add("Shape", t), allowzero=1),
                lambda: add("Reshape", t, add("Concat", const([-1]), size(), size(), axis=0)),
                lambda: add("Reshape", t, add("Shape", add("Transpose", t))),
                lambda: add("Flatten", t, axis=self.axis(t)),
                lambda: add("Squeeze", t, *pick([(), (const([self.axis(t)]),)])),
                lambda: add("Unsqueeze", t, const([pick([0, -1])])),
                lambda: add("Concat", t, add("Neg", t), axis=self.axis(t)),
                lambda: add("Split", t, axis=self.axis(t), num_outputs=2, outputs=2),
                lambda: add(pick(["Add", "MatMul"]), t, self.tensor()),
                lambda: add("Expand", t, self.small(self.sizes(pick([1, 2])))),
                lambda: add("Tile", t, self.small(self.sizes(rank))),
                lambda: add("Pad", t, self.small(self.sizes(2)), "", const([self.axis(t)])),
                lambda: add("ConstantOfShape", self.small(self.sizes(pick([1, 2])))),
                lambda: add(
                    "Cast",
                    add("Range", *(add("Squeeze", self.small(size())) for _ in "ab"), const(pick([1, 2, -1]))),
                    to=1,
                ),
                lambda: add("ReduceSum", t, *pick([(), (size(),)]), keepdims=pick([0, 1])),
                lambda: add("Conv", "x", const(np.ones((2, 3, pick([1, 2, 3]))), np.float32), **window),
                lambda: add("ConvTranspose", "x", const(np.ones((3, 2, 3)), np.float32), **window),
                lambda: add(
                    pick(["MaxPool", "AveragePool"]), t, kernel_shape=[pick([2, 3])], ceil_mode=pick([0, 1]), **window
                ),
                lambda: add("Resize", t, "", const([1] * (rank - 1) + [pick([0.5, 0.7, 1.5, 2])], np.float32)),
                lambda: add("TopK", t, size(), axis=self.axis(t), outputs=2),
                lambda: add("Cast", add("NonZero", add("Unsqueeze", t, const([0]))), to=1),
                lambda: add(
                    "If", self.test(), then_branch=self.body("Neg", t), else_branch=self.body("Relu", self.tensor())
                ),
                lambda: self.loop(t),
            ]
        )()


def random_program(seed, steps=14):
    program = Program(np.random.default_rng(seed))
    for _ in range(steps):
        try:
            program.step()
        except Exception:  # a step that ONNX Runtime refuses is no part of the program
            continue
    return program
