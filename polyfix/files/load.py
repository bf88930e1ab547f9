"""Reads a model, or says exactly why it cannot be read."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from polyfix.errors import PolyfixError, brief
from polyfix.files import external, structure
from polyfix.files.save import check_spelling, tensors
from polyfix.ir import graphs

# onnx-ir logs each defect that it reads past; the checker then reports them properly.
logging.getLogger("onnx_ir").addHandler(logging.NullHandler())

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint, and not an ONNX model. Export it to ONNX first",
}
_IR_VERSION_TAG = b"\x08"


def load_model(source: Path | onnx.ModelProto) -> ir.Model:
    if isinstance(source, Path):
        proto, path = _parse(source), source
    else:
        proto, path = onnx.ModelProto(), None
        proto.CopyFrom(source)
    if not proto.HasField("graph"):
        raise PolyfixError(f"'{path or 'The model'}' is truncated or is not an ONNX model: it has no graph.")
    if not proto.opset_import:
        raise PolyfixError(f"'{path or 'The model'}' is truncated or broken: it imports no opset.")
    _forget_maps(proto.graph)
    parts = structure.survey(proto)
    external.resolve(parts.external, path)
    for graph in parts.with_sparse:
        _densify(graph)
    try:
        model = ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        raise PolyfixError(_explain(error)) from None
    _tidy(model, parts.declared)
    return model


def _parse(path: Path) -> onnx.ModelProto:
    check_spelling(path)
    try:
        if path.stat().st_size >= 2**31:
            raise PolyfixError(f"'{path}' is not an ONNX model: past 2 GB, those keep their weights in another file.")
        data = path.read_bytes()
    except OSError as error:
        raise PolyfixError(f"Cannot read the model '{path}': {error.strerror}.") from None
    if not data:
        raise PolyfixError(f"'{path}' is empty (0 bytes).")
    for start, what in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise PolyfixError(f"'{path}' is {what}.")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise structure.too_deep() from None
        if data.startswith(_IR_VERSION_TAG):
            raise PolyfixError(f"'{path}' is truncated or corrupt: it starts like an ONNX model only.") from None
        raise PolyfixError(f"'{path}' is not an ONNX model.") from None


def _explain(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, NotImplementedError):
        feature = str(error).split(" are not")[0].lower()
        return f"The model uses {feature}, which neither TensorRT nor polyfix reads. Export it with plain tensors."
    return f"The model is broken: {brief(error)}"


def _forget_maps(graph: onnx.GraphProto) -> None:
    """onnx-ir cannot hold the type of ZipMap's dictionaries. The node implies it."""
    for port in (*graph.output, *graph.value_info):
        if port.type.sequence_type.elem_type.HasField("map_type"):
            port.ClearField("type")


def _densify(graph: onnx.GraphProto) -> None:
    """Neither onnx-ir nor TensorRT reads sparse initializers."""
    for sparse in graph.sparse_initializer:
        try:
            values, indices = onnx.numpy_helper.to_array(sparse.values), onnx.numpy_helper.to_array(sparse.indices)
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise PolyfixError(f"Cannot expand the sparse initializer '{sparse.values.name}': {error}") from None
        graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    del graph.sparse_initializer[:]


def _tidy(model: ir.Model, declared: set[str]) -> None:
    """Undo what onnx-ir would add when it writes the model: value_info for each weight, and its metadata twice."""
    if "ai.onnx" in model.opset_imports:
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    for graph in graphs.all_graphs(model):
        for name, value in graph.initializers.items():
            if name not in declared and not value.is_graph_input() and not value.is_graph_output():
                value.type = value.shape = None
    for tensor, _ in tensors(model):
        if isinstance(tensor, ir.TensorProtoTensor):
            tensor.raw.ClearField("metadata_props")
