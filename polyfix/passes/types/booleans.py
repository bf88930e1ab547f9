"""The model's boolean inputs and outputs, under `--no-bool`."""

from __future__ import annotations

from collections.abc import Iterator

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
        if work.retype(port, FLOAT).uses():
            work.divert(port, lambda x: work.cast(x, BOOL))
        yield Change(port.name or "", "is now float", "input")
    for port in dict.fromkeys(value for value in graph.outputs if _is_bool(value)):
        if not port.is_graph_input():
            yield Change(port.name or "", "is now float", "output")
            work.return_instead(port, work.cast(port, FLOAT))


def _is_bool(value: ir.Value) -> bool:
    return value.type == ir.TensorType(BOOL)
