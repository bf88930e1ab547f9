"""Moves a model's nodes into an If, a Loop, a Scan or a local function."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SWITCH = "scope_switch"


def _emptied(model):
    """A copy without nodes, and its outputs under new names."""
    outer = onnx.ModelProto.FromString(model.SerializeToString())
    for name in ("node", "initializer", "value_info"):
        outer.graph.ClearField(name)
    for port in outer.graph.output:
        port.name += "_outer"
    return outer, [port.name for port in outer.graph.output]


def _body(model, inputs=(), nodes=(), outputs=()):
    graph = model.graph
    return helper.make_graph([*nodes, *graph.node], "body", inputs, [*outputs, *graph.output], graph.initializer)


def _stacked(outer):
    for port in outer.graph.output:
        port.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_value=2))
    return outer


def _scalar(name, dtype):
    return helper.make_tensor_value_info(name, dtype, [])


def in_if(model):
    outer, results = _emptied(model)
    outer.graph.input.append(_scalar(SWITCH, TensorProto.BOOL))
    outer.graph.node.append(
        helper.make_node("If", [SWITCH], results, then_branch=_body(model), else_branch=_body(model))
    )
    return outer


def in_loop(model):
    outer, results = _emptied(model)
    inputs = [_scalar("scope_trip", TensorProto.INT64), _scalar("scope_going", TensorProto.BOOL)]
    keep_going = helper.make_node("Identity", ["scope_going"], ["scope_still_going"])
    body = _body(model, inputs, [keep_going], [_scalar("scope_still_going", TensorProto.BOOL)])
    outer.graph.initializer.append(numpy_helper.from_array(np.array(2, np.int64), "scope_trips"))
    outer.graph.initializer.append(numpy_helper.from_array(np.array(True), "scope_go"))
    outer.graph.node.append(helper.make_node("Loop", ["scope_trips", "scope_go"], results, body=body))
    return _stacked(outer)


def in_scan(model):
    outer, results = _emptied(model)
    outer.graph.initializer.append(numpy_helper.from_array(np.zeros(2, np.float32), "scope_rows"))
    body = _body(model, [_scalar("scope_row", TensorProto.FLOAT)])
    outer.graph.node.append(helper.make_node("Scan", ["scope_rows"], results, body=body, num_scan_inputs=1))
    return _stacked(outer)


def in_function(model):
    outer, results = _emptied(model)
    graph = model.graph
    inputs, outputs = [port.name for port in graph.input], [port.name for port in graph.output]
    constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
    nodes = [*constants, *graph.node]
    outer.functions.append(helper.make_function("scope", "Whole", inputs, outputs, nodes, model.opset_import))
    outer.opset_import.add(domain="scope", version=1)
    outer.graph.node.append(helper.make_node("Whole", inputs, results, domain="scope"))
    return outer


WRAPPERS = {"top": lambda model: model, "if": in_if, "loop": in_loop, "scan": in_scan, "function": in_function}
