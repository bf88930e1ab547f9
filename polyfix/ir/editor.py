"""The one way to change a model: new nodes in the place of an old one or behind a value, and a value's type."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.provenance import ORIGIN_KEY, RULE_KEY, origin

CONSTANT_NAME = "polyfix/constant"
_MAX_SHARED_BYTES = 1024
# PyTorch's traces, kilobytes for each node. Only the nodes that give the old one's outputs inherit them.
_BULKY_METADATA = "pkg.torch."


class Editor:
    """Gives what it adds a unique name, and records on each new node its rule and the node that it stands for."""

    def __init__(self, model: ir.Model, rule: str = "") -> None:
        self._rule = rule
        self.open(model)

    def open(self, model: ir.Model) -> None:
        """Edit this model from now on."""
        self.model, scopes = model, graphs.all_graphs(model)
        self.node_names = graphs.Names(node.name for graph in scopes for node in graph)
        self.value_names = graphs.value_names(scopes)
        self._constants: dict[tuple[np.dtype, tuple[int, ...], bytes], ir.Value] = {}

    @contextlib.contextmanager
    def applying(self, rule: str) -> Iterator[None]:
        """Within it, new nodes are credited to this rule."""
        outer, self._rule = self._rule, rule
        try:
            yield
        finally:
            self._rule = outer

    def constant(self, array: np.ndarray) -> ir.Value:
        """A value that holds the array; equal small ones are shared. `adopt` makes it part of the model."""
        key = (array.dtype, array.shape, array.tobytes()) if array.nbytes <= _MAX_SHARED_BYTES else None
        if key is None or key not in self._constants:
            value = ir.Value(const_value=ir.Tensor(np.array(array, order="C")))
            if key is None:
                return value
            self._constants[key] = value
        return self._constants[key]

    def adopt(self, value: ir.Value) -> ir.Value:
        """Make a constant an initializer of the main graph, where every scope sees it."""
        if not value.is_initializer():
            value.name = self.value_names.claim(value.name or CONSTANT_NAME)
            self.model.graph.initializers.add(value)
        return value

    def splice(
        self, old: ir.Node, nodes: Sequence[ir.Node], replacements: Mapping[ir.Value, ir.Value]
    ) -> list[ir.Node]:
        """Insert `nodes` where `old` stands and rewire each replaced value. Gives the inserted nodes.

        A value that is replaced by a new one hands over its name and declaration, so tensors keep their names.
        """
        graph, nodes, source = old.graph, list(nodes), origin(old)
        assert graph is not None
        unnamed = {value for node in nodes for value in node.outputs}
        heirs: dict[ir.Value, ir.Value] = {}
        for value, new in replacements.items():
            if new not in unnamed and value.is_graph_output():
                nodes.append(ir.Node("", "Identity", [new]))
                new = nodes[-1].outputs[0]
            elif new not in unnamed:
                self._rewire(value, new)
                continue
            unnamed.discard(new)
            heirs[value] = new
        self._credit(nodes, source, old.metadata_props, {new.producer() for new in heirs.values()})
        for value, new in heirs.items():
            self._rewire(value, new)
            new.name, new.type, new.shape, new.doc_string = value.name, value.type, value.shape, value.doc_string
            new.metadata_props.update(value.metadata_props)
        for node in _superseded(old, replacements):
            self._release(node)
            graphs.detach([node])
            if node is not old:
                graph.remove(node)
        named = {new for new in heirs.values() if new.name}
        for new in named:
            self.value_names.keep(new.name)
        self._claim(nodes, source, named)
        graph.insert_before(old, nodes)
        graph.remove(old)
        return nodes

    def insert_before(self, node: ir.Node, nodes: Sequence[ir.Node]) -> None:
        """Add nodes that were built for this one, and leave it in place."""
        assert node.graph is not None
        self._credit(nodes, origin(node), node.metadata_props)
        self._claim(nodes, origin(node))
        node.graph.insert_before(node, nodes)

    def behind(self, source: ir.Value, op_type: str, *constants: ir.Value, **attributes: Any) -> ir.Value:
        """The result of a new node on this value. It stands right behind it, outside any loop that reads it."""
        node, producer, graph = ir.node(op_type, [source, *constants], attributes), source.producer(), home(source)
        stands_for = origin(producer) if producer else source.name or ""
        self._credit([node], stands_for, {})
        self._claim([node], source.name or "")
        if producer is not None:
            graph.insert_after(producer, node)
        elif len(graph):
            graph.insert_before(graph[0], node)
        else:
            graph.append(node)
        return node.outputs[0]

    def cast(self, source: ir.Value, dtype: ir.DataType) -> ir.Value:
        result = self.behind(source, "Cast", to=int(dtype))
        result.type, result.shape = ir.TensorType(dtype), source.shape
        return result

    def divert(self, old: ir.Value, make: Callable[[ir.Value], ir.Value], *, outputs: bool = False) -> ir.Value:
        """Have the nodes that read `old` read `make(old)` in its place. With `outputs`, its graph returns that too."""
        readers, new = list(old.uses()), make(old)
        for reader, place in readers:
            reader.replace_input_with(place, new)
        if outputs and old.is_graph_output():
            self.return_instead(old, new)
        return new

    def return_instead(self, old: ir.Value, new: ir.Value, places: Container[int] | None = None) -> None:
        """Replace an output of a graph, by default in all places. An output of the model keeps its name and notes."""
        graph = home(old)
        graph.outputs[:] = [
            new if x is old and (places is None or at in places) else x for at, x in enumerate(graph.outputs)
        ]
        if graph is self.model.graph and not old.is_graph_output() and not old.is_graph_input():
            old.name, new.name, new.doc_string = self.value_names.claim(f"{old.name}/uncast"), old.name, old.doc_string
            new.metadata_props.update(old.metadata_props)
            if old.type is not None and new.type is not None:
                new.type.denotation = old.type.denotation

    def retype(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """Give a value another element type: its declaration, its data, or the attribute that sets it. Adds no Cast.

        The result is the value itself, unless that is a shared constant: its readers then get one of the new type.
        """
        tensor, node = value.const_value, value.producer()
        if tensor is not None and (value.name or "").startswith(CONSTANT_NAME) and value in self._constants.values():
            other = self.adopt(self.constant(as_type(tensor, dtype).numpy()))
            value.replace_all_uses_with(other)
            return other
        if value.type is not None:
            value.type = ir.TensorType(dtype)
        match graphs.operator(node) if node else None:
            case None if tensor is not None:
                value.const_value = as_type(tensor, dtype)
            case "Cast" if node:
                node.attributes.add(ir.AttrInt64("to", dtype))
            case "Constant" if node and (tensor := ir.convenience.get_const_tensor(value)) is not None:
                value.const_value = None
                node.attributes.clear()
                node.attributes.add(ir.AttrTensor("value", as_type(tensor, dtype)))
            case "ConstantOfShape" if node:
                fill = node.attributes.get_tensor("value", ir.tensor(np.zeros(1, np.float32)))
                node.attributes.add(ir.AttrTensor("value", as_type(fill, dtype)))
        return value

    def _credit(
        self, nodes: Sequence[ir.Node], source: str, notes: Mapping[str, str], last: Container[Any] = ()
    ) -> None:
        short = {key: text for key, text in notes.items() if not key.startswith(_BULKY_METADATA)}
        for node in graphs.walk(nodes):
            if node.name is None:  # newly built; a copied node keeps its own name and metadata
                node.metadata_props.update(
                    {**(notes if node in last else short), RULE_KEY: self._rule, ORIGIN_KEY: source}
                )

    def _rewire(self, value: ir.Value, new: ir.Value) -> None:
        self._adopt_if_constant(new)
        value.replace_all_uses_with(new, replace_graph_outputs=True)

    def _adopt_if_constant(self, value: ir.Value | None) -> None:
        if value is not None and value.graph is None and value.const_value is not None and value.producer() is None:
            self.adopt(value)

    def _release(self, old: ir.Node) -> None:
        for node in graphs.walk([old]):
            self.node_names.release(node.name)
            for value in (*node.outputs, *(value for body in graphs.bodies(node) for value in graphs.own_values(body))):
                self.value_names.release(value.name)

    def _claim(self, nodes: Sequence[ir.Node], source: str, named: Container[ir.Value] = ()) -> None:
        stem = f"{source}/{self._rule}" if self._rule else source
        for node in graphs.walk(nodes):
            if node.name != "":
                node.name = self.node_names.claim(node.name or f"{stem}/{node.op_type}")
            for value in (*node.outputs, *(value for body in graphs.bodies(node) for value in graphs.own_values(body))):
                if value.name != "" and value not in named:
                    value.name = self.value_names.claim(value.name or f"{stem}/{node.op_type}_output")
            for operand in node.inputs:
                self._adopt_if_constant(operand)


def _superseded(old: ir.Node, replacements: Mapping[ir.Value, ir.Value]) -> list[ir.Node]:
    """The old node, and those downstream of it that only led to the replaced values."""
    gone = {old: None} | {producer: None for value in replacements if (producer := value.producer()) is not None}
    pending = [user for value in old.outputs for user in value.consumers()]
    while pending:
        if (node := pending.pop()) not in gone:
            gone[node] = None
            pending += [user for value in node.outputs for user in value.consumers()]
    return list(gone)


def home(value: ir.Value) -> ir.Graph:
    assert isinstance(value.graph, ir.Graph)
    return value.graph


def release(tensor: ir.TensorProtocol) -> None:
    """Unmap weights on disk, unless a fact still holds their array."""
    if isinstance(tensor, ir.ExternalTensor):
        with contextlib.suppress(BufferError):
            tensor.release()


def as_type(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    """The tensor in another type. It is converted each time that it is read, so weights on disk stay there."""

    def convert() -> ir.TensorProtocol:
        array = np.array(tensor.numpy(), dtype.numpy())
        release(tensor)
        return ir.Tensor(array, name=tensor.name)

    return ir.LazyTensor(convert, dtype, ir.Shape(tensor.shape.numpy()), name=tensor.name)
