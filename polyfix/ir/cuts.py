"""The one way to cut a model: open it at some tensors, to read them or to feed others, or take some nodes out of it."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.editor import Editor


def computed(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name: value for node in model.graph for value in node.outputs if value.name}


def expose(model: ir.Model, values: Sequence[ir.Value]) -> None:
    """Add these tensors to the outputs, in this order. One that is an input or an output already gets another name."""
    editor = Editor(model)
    for value in values:
        is_inner = value.producer() is not None and not value.is_graph_output()
        model.graph.outputs.append(value if is_inner else editor.behind(value, "Identity"))
        model.graph.outputs[-1].shape = None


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


def extract(model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> tuple[ir.Model, graphs.Copier]:
    """A model of copies of these nodes, which are in an order of execution, and the way from a value to its copy.

    The weights that they read come along. All else that they read from outside becomes an input.
    """
    among = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in graphs.free_values(node) if value.producer() not in among)
    copier = graphs.Copier(outside := {value: graphs.copy_value(value) for value in read})
    weights = [copy for value, copy in outside.items() if value.const_value is not None and not value.producer()]
    inputs = [copy for value, copy in outside.items() if value.const_value is None or value.producer()]
    for copy in inputs:
        copy.const_value = None
    copies = [copier.node(node) for node in nodes]
    results = [copier[value] or value for value in outputs]
    graph = ir.Graph(
        inputs, results, nodes=copies, initializers=weights, opset_imports=dict(model.opset_imports), name="part"
    )
    part = ir.Model(
        graph, ir_version=max(model.ir_version, 4), producer_name="polyfix", functions=[*model.functions.values()]
    )
    called = {key: model.functions[key].clone() for key in sorted(graphs.called_functions(part))}
    part.functions.clear()
    part.functions.update(called)
    return part, copier


def forget_shapes(model: ir.Model) -> None:
    """Drop what the model declares of its inner tensors, and of its outputs' shapes. It may be stale."""
    for graph in graphs.all_graphs(model):
        for value in (*graph.initializers.values(), *(value for node in graph for value in node.outputs)):
            if not value.is_graph_input():
                value.type, value.shape = value.type if value.is_graph_output() else None, None
