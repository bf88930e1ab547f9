"""ONNX's own inference for one node, fed only with proven facts, for operators without a transfer function."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from polyfix.facts.fact import Fact, bare
from polyfix.facts.symbolic import Dim, Sym, unknown_dim
from polyfix.facts.view import NodeView


def standalone(view: NodeView) -> onnx.NodeProto:
    """The node with inputs named i0, i1, ... and outputs o0, o1, ..."""
    node = view.node
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.input.extend("" if fact is None else f"i{index}" for index, fact in enumerate(view.inputs))
    proto.output.extend("" if value.name == "" else f"o{index}" for index, value in enumerate(node.outputs))
    for attribute in node.attributes.values():
        if not attribute.is_ref():
            ir.serde.serialize_attribute_into(proto.attribute.add(), attribute)
    return proto


class StandardInference:
    """Passes formulas through ONNX as dimension names, and reads them back."""

    def __init__(self, opsets: dict[str, int]) -> None:
        self._opsets = opsets
        self._names: dict[Sym, str] = {}
        self._formulas: dict[str, Sym] = {}

    def __call__(self, view: NodeView, *, shapes: bool) -> list[Fact]:
        if view.signature is None:
            return []
        given = {f"i{index}": fact if shapes else bare(fact) for index, fact in enumerate(view.inputs) if fact}
        data = {
            name: onnx.numpy_helper.from_array(fact.value, name)
            for name, fact in given.items()
            if fact.is_followed and fact.value is not None
        }
        try:
            types = onnx.shape_inference.infer_node_outputs(
                view.signature.schema,
                standalone(view),
                {name: self._to_proto(fact) for name, fact in given.items()},
                data,
                opset_imports=[onnx.helper.make_opsetid(*item) for item in self._opsets.items()],
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            return self(view, shapes=False) if shapes else []
        facts = [self._to_fact(types.get(f"o{index}")) for index in range(len(view.node.outputs))]
        if any(fact.size is None for fact in given.values()):  # ONNX's Attention takes a dynamic dimension for 0
            for fact in facts:
                fact.shape = fact.shape and tuple(unknown_dim() if dim == 0 else dim for dim in fact.shape)
        return facts if shapes else [bare(fact) for fact in facts]

    def _to_proto(self, fact: Fact) -> onnx.TypeProto:
        if fact.container is not None:
            return fact.container
        dims = None if fact.shape is None else [self._name(dim) for dim in fact.shape]
        return onnx.helper.make_tensor_type_proto(fact.dtype or 0, dims)

    def _name(self, dim: Dim) -> int | str:
        if isinstance(dim, int):
            return dim
        name = self._names.setdefault(dim, f"s{len(self._names)}")
        self._formulas[name] = dim
        return name

    def _to_fact(self, proto: onnx.TypeProto | None) -> Fact:
        if proto is None or proto.WhichOneof("value") is None:
            return Fact()
        if not proto.HasField("tensor_type"):
            return Fact(container=proto)
        tensor = proto.tensor_type
        dims = [self._to_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None
        return Fact(ir.DataType(tensor.elem_type) or None, dims)

    def _to_dim(self, dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return self._formulas[dim.dim_param] if dim.dim_param in self._formulas else unknown_dim()
