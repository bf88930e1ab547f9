"""Opens a model at tensors of its main graph, to read them or to feed other values in their place."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from polyfix.ir import graphs


def computed(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name: value for node in model.graph for value in node.outputs if value.name}


def expose(model: ir.Model, values: Sequence[ir.Value]) -> None:
    """Add these tensors to the outputs."""
    names = graphs.value_names(graphs.all_graphs(model))
    for value in values:
        node = ir.Node("", "Identity", [value], outputs=[ir.Value(name=names.claim(value.name or ""))])
        model.graph.append(node)
        model.graph.outputs.append(node.outputs[0])


def sever(model: ir.Model, values: Sequence[ir.Value], types: Sequence[ir.DataType]) -> list[ir.Value]:
    """Give the readers of these tensors new inputs of the model in their place. Returns those inputs."""
    names = graphs.value_names(graphs.all_graphs(model))
    ports = []
    for value, dtype in zip(values, types, strict=True):
        ports.append(port := ir.Value(name=names.claim(value.name or ""), type=ir.TensorType(dtype)))
        model.graph.inputs.append(port)
        for reader, index in list(value.uses()):
            reader.replace_input_with(index, port)
    return ports


def forget_shapes(model: ir.Model) -> None:
    """Drop what the model declares of its inner tensors, and of its outputs' shapes. It may be stale."""
    for graph in graphs.all_graphs(model):
        for value in (*graph.initializers.values(), *(value for node in graph for value in node.outputs)):
            if not value.is_graph_input():
                value.type, value.shape = value.type if value.is_graph_output() else None, None
