"""What a comparison needs to know of the model whose outputs it looks at."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from polyfix.errors import PolyfixError, brief
from polyfix.facts import Inference
from polyfix.files import Draft, load_model
from polyfix.forms.kernels import inside_kernels
from polyfix.ir import cuts, graphs

_NARROW_FLOATS = {ir.DataType.BFLOAT16: "bf16", ir.DataType.FLOAT16: "fp16"}
_QUANTIZERS = ("QuantizeLinear", "DynamicQuantizeLinear")  # one rounding that falls the other way moves a whole step


def describe(node: ir.Node) -> str:
    return f"{node.op_type} '{graphs.label(node)}'"


def sources(node: ir.Node) -> list[ir.Value]:
    """What the node and its bodies read."""
    return [value for inner in graphs.walk([node]) for value in inner.inputs if value is not None]


class Subject:
    def __init__(self, source: Path | onnx.ModelProto) -> None:
        self._source = source
        self.model = load_model(source)
        self.inputs = {value.name or "": value for value in graphs.fed_inputs(self.model.graph)}
        self.outputs = {value.name or "": value for value in self.model.graph.outputs}

    @functools.cached_property
    def precision(self) -> str | None:
        """What the model's own types and operators limit it to."""
        operators = {node.op_type for graph in graphs.all_graphs(self.model) for node in graph}
        return self.narrow_float if operators.isdisjoint(_QUANTIZERS) else "int8"

    @functools.cached_property
    def narrow_float(self) -> str | None:
        """The precision of the narrowest float that the model stores or casts to, if that is below FP32."""
        everywhere = graphs.all_graphs(self.model)
        types = {v.const_value.dtype for graph in everywhere for v in graph.initializers.values() if v.const_value}
        casts = (node for graph in everywhere for node in graph if node.op_type == "Cast")
        types |= {getattr(node.attributes.get("to"), "value", None) for node in casts}  # type: ignore[misc]
        return next((name for dtype, name in _NARROW_FLOATS.items() if dtype in types), None)

    @functools.cached_property
    def computed(self) -> dict[str, ir.Value]:
        """The main graph's tensors that depend on the inputs' values, in the order of their nodes."""
        found: dict[ir.Value, None] = dict.fromkeys(self.inputs.values())
        for node in self.model.graph:
            if node.op_type not in ("Shape", "Size") and any(value in found for value in sources(node)):
                found.update(dict.fromkeys(value for value in node.outputs if value.name and graphs.is_used(value)))
        return {value.name or "": value for value in found if value.producer()}

    def upstream(self, output: str) -> Iterator[str]:
        """The names of the computed tensors that an output depends on, and its own, in order."""
        needed = {self.outputs.get(output)}
        for node in reversed(self.model.graph):
            if not needed.isdisjoint(node.outputs):
                needed.update(sources(node))
        return (name for name, value in self.computed.items() if value in needed)

    def inferred(self, shapes: Mapping[str, tuple[int, ...]] | None = None) -> dict[str, onnx.TypeProto]:
        """The types of the main graph's values, with the inputs at these shapes."""
        proto = ir.serde.serialize_model(self.model)
        del proto.graph.value_info[:]
        for entry in proto.graph.input:
            if shapes and entry.name in shapes and entry.type.HasField("tensor_type"):
                entry.type.CopyFrom(
                    onnx.helper.make_tensor_type_proto(entry.type.tensor_type.elem_type, shapes[entry.name])
                )
        graph = onnx.shape_inference.infer_shapes(proto, data_prop=True).graph
        return {entry.name: entry.type for entry in (*graph.value_info, *graph.output)}

    def expose(self, path: Path, names: Collection[str] | None = None, *, untyped: bool = True) -> None:
        """Write a copy that also outputs these tensors, by default all the computed ones.

        `untyped` includes those whose type ONNX cannot infer, which ONNX Runtime takes and TensorRT does not.
        """
        model, types = load_model(self._source), self.inferred()
        names, chosen = self.computed if names is None else names, []
        for name, value in cuts.computed(model).items():
            if name in names and not value.is_graph_output():
                known = types.get(name, onnx.TypeProto())
                dtype = known.tensor_type.elem_type
                if dtype or (untyped and known.WhichOneof("value") in (None, "tensor_type")):
                    value.type = ir.TensorType(ir.DataType(dtype)) if dtype else None
                    chosen.append(value)
        cuts.expose(model, chosen)
        with Draft(model, path) as draft:
            draft.publish()

    def outside_kernels(self) -> list[str]:
        """The computed tensors, less those inside a GELU or between a layer and its activation."""
        hidden = inside_kernels(Inference(self.model))
        return [name for name, value in self.computed.items() if value not in hidden]

    def evaluate(self, feed: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
        """These tensors as ONNX Runtime computes them on the CPU."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        with tempfile.TemporaryDirectory(prefix="polyfix-") as folder:
            self.expose(path := Path(folder, "exposed.onnx"), names)
            try:
                fed = {k: np.asarray(feed[k], v.dtype.numpy() if v.dtype else None) for k, v in self.inputs.items()}
                session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
                results = session.run(None, fed)
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise PolyfixError(f"ONNX Runtime cannot run the model: {brief(error)}") from None
        return fed | {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}
