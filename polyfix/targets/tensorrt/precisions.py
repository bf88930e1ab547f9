"""The types below FP32 that a model asks for, which decide how TensorRT's builder must be set up."""

from __future__ import annotations

import itertools

import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.traits import QUANTIZING_OPERATORS

T = ir.DataType
_FLAGS = {T.FLOAT16: "FP16", T.BFLOAT16: "BF16", T.FLOAT8E4M3FN: "FP8", T.INT4: "INT4", T.INT8: "INT8"}


def precisions(model: ir.Model) -> list[str]:
    """By the names of the builder's flags, which a weakly typed network needs before it may use such a type."""
    scopes = graphs.all_graphs(model)
    types: set[int | None] = {value.dtype for graph in scopes for value in graphs.own_values(graph)}
    for node in itertools.chain(*scopes):
        types.update([T.INT8] * node.op_type.endswith(tuple(QUANTIZING_OPERATORS)))
        for attribute in node.attributes.values():
            if attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref():
                types.add(attribute.value.dtype)
            elif attribute.type is ir.AttributeType.INT and attribute.name in ("to", "dtype", "output_datatype"):
                types.add(attribute.value)
    return [flag for dtype, flag in _FLAGS.items() if dtype in types]
