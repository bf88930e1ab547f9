"""A copy of a model that shares its weights, for edits that are planned on the original."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from polyfix.ir import graphs


def _parts(model: ir.Model) -> Iterator[ir.Graph | ir.Node | ir.Value]:
    for graph in graphs.all_graphs(model):
        yield graph
        yield from graphs.own_values(graph)
        for node in graph:
            yield node
            yield from node.outputs


class Copy:
    """`copy[part]` is what stands for a graph, node or value of the original."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model.clone()
        self._twins = dict(zip(_parts(model), _parts(self.model), strict=True))
        self.value_names = graphs.Names(part.name for part in self._twins if isinstance(part, ir.Value))
        self._node_names = graphs.Names(part.name for part in self._twins if isinstance(part, ir.Node))

    def __getitem__(self, part: ir.Graph | ir.Node | ir.Value) -> Any:
        return self._twins[part]

    def value(self, name: str) -> ir.Value:
        return ir.Value(name=self.value_names.claim(name))

    def node(self, stem: str, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Node:
        """A named node that is in no graph yet."""
        name = self._node_names.claim(f"{stem}/{op_type}")
        return ir.node(op_type, inputs, attributes, outputs=[self.value(f"{name}_output")], name=name)

    def constant(self, name: str, tensor: ir.TensorProtocol, beside: ir.Value | None = None) -> ir.Value:
        """An initializer of the main graph, or of the graph that `beside` is in."""
        value = ir.Value(name=self.value_names.claim(name), const_value=tensor)
        if beside is not None and beside.is_graph_output():
            value.type, value.shape = ir.TensorType(tensor.dtype), beside.shape
        (self.model.graph if beside is None else home(beside)).initializers.add(value)
        return value

    def cast(self, source: ir.Value, dtype: ir.DataType) -> ir.Value:
        """The Cast stands right behind the value, so that it serves all readers and stays out of loops."""
        result = self.behind(source, "Cast", to=int(dtype))
        result.type, result.shape = ir.TensorType(dtype), source.shape
        return result

    def behind(self, source: ir.Value, op_type: str, *constants: ir.Value, **attributes: Any) -> ir.Value:
        """The result of a new node on this value, which stands right behind it."""
        node, graph = self.node(source.name or "", op_type, source, *constants, **attributes), home(source)
        if (producer := source.producer()) is not None:
            graph.insert_after(producer, node)
        elif len(graph):
            graph.insert_before(graph[0], node)
        else:
            graph.append(node)
        return node.outputs[0]


def home(value: ir.Value) -> ir.Graph:
    assert isinstance(value.graph, ir.Graph)
    return value.graph
