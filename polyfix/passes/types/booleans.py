"""The model's boolean inputs and outputs, under `--no-bool`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Change, Grade, Workspace, limited_by, model_pass
from polyfix.forms.types import boolean_tensor
from polyfix.rules.booleans.masks import BOOL, steers
from polyfix.rules.support.blocks import FLOAT


@model_pass(helps=boolean_tensor, needs=limited_by(boolean_tensor), grade=Grade.INTERFACE)
def boolean_ports_to_float(work: Workspace) -> Iterator[Change]:
    """Makes each boolean input and output of the model a float tensor of 0 and 1, under `--no-bool`."""
    graph = work.model.graph
    for port in [value for value in graph.inputs if _is_bool(value) and not steers(value)]:
        users, port.type = list(port.uses()), ir.TensorType(FLOAT)
        if port.const_value is not None:
            port.const_value = ir.Tensor(port.const_value.numpy().astype(np.float32), name=port.name)
        if users:
            graph.insert_before(graph[0], cast := _cast(work, port, BOOL))
            for node, index in users:
                node.replace_input_with(index, cast.outputs[0])
        yield Change(port.name or "", "is now float", "input")
    for port in dict.fromkeys(value for value in graph.outputs if _is_bool(value)):
        if not port.is_graph_input():
            graph.append(cast := _cast(work, port, FLOAT))
            result, name, spare = cast.outputs[0], port.name, cast.outputs[0].name
            result.shape, result.doc_string = port.shape, port.doc_string
            graph.outputs[:] = [result if value is port else value for value in graph.outputs]
            port.name, result.name = spare, name
            yield Change(name or "", "is now float", "output")


def _is_bool(value: ir.Value) -> bool:
    return value.type == ir.TensorType(BOOL)


def _cast(work: Workspace, value: ir.Value, to: ir.DataType) -> ir.Node:
    result = ir.Value(name=work.value_names.claim(f"{value.name}/flags"), type=ir.TensorType(to))
    name = work.node_names.claim(f"{value.name}/Cast")
    return ir.Node("", "Cast", [value], [ir.AttrInt64("to", to)], outputs=[result], name=name)
