"""One quick walk over a model's protobuf, which refuses it if it is past the limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import onnx

from polyfix.errors import PolyfixError

# Both count a local function's body at each call. Protobuf itself stops at about 32 levels.
MAX_NESTING = 24
MAX_NODES = 2_000_000

_FunctionKey = tuple[str, str, str]


@dataclass
class Parts:
    external: list[onnx.TensorProto] = field(default_factory=list)
    with_sparse: list[onnx.GraphProto] = field(default_factory=list)
    declared: set[str] = field(default_factory=set)


@dataclass
class _Extent:
    nodes: int = 0
    depth: int = 0
    calls: Counter[tuple[_FunctionKey, int]] = field(default_factory=Counter)


def too_deep() -> PolyfixError:
    return PolyfixError(f"The model's subgraphs and function calls nest deeper than the limit of {MAX_NESTING} levels.")


def _too_large() -> PolyfixError:
    return PolyfixError(f"The model has more nodes than the limit of {MAX_NODES:,}, counting each function call's.")


def subgraphs(attribute: onnx.AttributeProto) -> Iterator[onnx.GraphProto]:
    if attribute.type == onnx.AttributeProto.GRAPH and attribute.HasField("g"):
        yield attribute.g
    elif attribute.type == onnx.AttributeProto.GRAPHS:
        yield from attribute.graphs


def _check_ports(node: onnx.NodeProto, name: str, body: onnx.GraphProto) -> None:
    """onnx.checker does not compare a body's inputs and outputs with its node's."""
    inputs, outputs = len(node.input), len(node.output)
    wanted = {"If": (0, outputs), "Loop": (max(inputs, 2), outputs + 1)}.get(node.op_type)
    weights = {tensor.name for tensor in body.initializer}
    found = sum(port.name not in weights for port in body.input), len(body.output)
    if wanted and not node.domain and found != wanted:
        raise PolyfixError(
            f"The model is broken: the {name} of the {node.op_type} '{node.name or ''.join(node.output[:1])}' has "
            f"{found[0]} inputs and {found[1]} outputs, and needs {wanted[0]} and {wanted[1]}."
        )


def survey(model: onnx.ModelProto) -> Parts:
    parts, main = Parts(), _Extent()
    functions = {(function.domain, function.name, function.overload): _Extent() for function in model.functions}

    def note(tensors: Iterable[onnx.TensorProto]) -> None:
        parts.external += [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]

    def visit(owner: onnx.GraphProto | onnx.FunctionProto, extent: _Extent, depth: int) -> None:
        extent.nodes, extent.depth = extent.nodes + len(owner.node), max(extent.depth, depth)
        if depth > MAX_NESTING or extent.nodes > MAX_NODES:
            raise too_deep() if depth > MAX_NESTING else _too_large()
        if isinstance(owner, onnx.GraphProto):
            note(owner.initializer)
            parts.declared.update(info.name for info in owner.value_info)
            parts.with_sparse += [owner] if owner.sparse_initializer else []
        for node in owner.node:
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                extent.calls[key, depth + 1] += 1
            for attribute in node.attribute:
                if attribute.type in (onnx.AttributeProto.TENSOR, onnx.AttributeProto.TENSORS):
                    note([attribute.t, *attribute.tensors])
                for graph in subgraphs(attribute):
                    _check_ports(node, attribute.name, graph)
                    visit(graph, extent, depth + 1)

    def expand(extent: _Extent, level: int) -> None:
        if level > MAX_NESTING:  # which also ends a function that calls itself
            raise too_deep()
        for (key, depth), times in extent.calls.items():
            expand(callee := functions[key], level + depth)
            extent.nodes, extent.depth = extent.nodes + times * callee.nodes, max(extent.depth, depth + callee.depth)
        extent.calls.clear()

    visit(model.graph, main, 0)
    for function in model.functions:
        visit(function, functions[function.domain, function.name, function.overload], 0)
    expand(main, 0)
    if main.depth > MAX_NESTING or main.nodes > MAX_NODES:
        raise too_deep() if main.depth > MAX_NESTING else _too_large()
    return parts
