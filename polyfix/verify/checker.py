"""onnx.checker, less the complaints about things that runtimes accept."""

from __future__ import annotations

from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix.errors import brief
from polyfix.files import structure

_PRIVATE_DOMAIN = "polyfix.unchecked"


def complaint(model: ir.Model, file: Path | None) -> str | None:
    """What is wrong with the model. If `file` holds it, and passes as it is, that settles it sooner."""
    if file is not None and _check(file) is None:
        return None
    try:
        proto = ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        return brief(error.__cause__ or error)
    _excuse(proto)
    return _check(proto)


def _check(model: Path | onnx.ModelProto) -> str | None:
    try:
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return brief(error)
    return None


def _excuse(model: onnx.ModelProto) -> None:
    """Links to weights (checked at load), undeclared ranks, an unnamed graph, and plugins in the standard domain."""
    for tensor in structure.survey(model).external:
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value="#held-elsewhere")
    for port in (*model.graph.input, *model.graph.output):
        if port.type.WhichOneof("value") in (None, "tensor_type"):
            port.type.tensor_type.shape.SetInParent()
    for port in model.graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.elem_type = port.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    owners: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    for holder in (model, *model.functions):
        holder.opset_import.add(domain=_PRIVATE_DOMAIN, version=1)
    for owner in owners:
        owner.name = owner.name or "graph"
        for node in owner.node:
            owners += [graph for attribute in node.attribute for graph in structure.subgraphs(attribute)]
            is_retired = node.op_type == "GroupNormalization" and opset < 21  # deprecated, yet all runtimes read it
            if opset and not node.domain and (is_retired or not onnx.defs.has(node.op_type, opset)):
                node.domain = _PRIVATE_DOMAIN
