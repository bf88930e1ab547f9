"""Walking, naming and copying onnx-ir graphs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import onnx_ir as ir

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS


def operator(node: ir.Node) -> str:
    """The key that tables and rules use: `Relu`, or `com.microsoft::Gelu` outside the standard domain."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def in_any_domain(operator: str) -> str:
    """The key for a plugin, which TensorRT finds by its type whatever the domain: `*::EfficientNMS_TRT`."""
    return f"*::{operator.rpartition('::')[2]}"


def label(node: ir.Node) -> str:
    """What a user can search the model for: the node's name, else that of its first output."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def bodies(node: ir.Node) -> list[ir.Graph]:
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        kind = attribute.type
        if kind is _GRAPH and not attribute.is_ref():
            found.append(attribute.value)
        elif kind is _GRAPHS and not attribute.is_ref():
            found.extend(attribute.value)
    return found


def walk(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    """The nodes, each followed by those of its bodies."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from walk(body)


def all_graphs(model: ir.Model) -> list[ir.Graph]:
    """The main graph, the local functions and all their bodies, outer ones first."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in graphs:
        for node in graph:
            graphs.extend(bodies(node))
    return graphs


def count_nodes(model: ir.Model) -> int:
    return sum(map(len, all_graphs(model)))


def called_functions(model: ir.Model, also: Iterable[ir.OperatorIdentifier] = ()) -> set[ir.OperatorIdentifier]:
    """The local functions that the main graph, or one of `also`, reaches."""
    found: set[ir.OperatorIdentifier] = set()
    callers = [model.graph, *(model.functions[key].graph for key in also)] if model.functions else []
    for caller in callers:
        new = {node.op_identifier() for node in walk(caller)} & model.functions.keys() - found
        found |= new
        callers += [model.functions[key].graph for key in new]
    return found


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that a caller must supply, which leaves out those with a default."""
    return [value for value in graph.inputs if not value.is_initializer()]


def free_values(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and what its bodies read from outside."""
    inner = list(walk([node]))
    own = {value for each in inner for value in each.outputs}
    own.update(value for each in inner for body in bodies(each) for value in own_values(body))
    return [value for each in inner for value in each.inputs if value is not None and value not in own]


def is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def detach(nodes: Iterable[ir.Node]) -> None:
    """Stop the nodes and their bodies from counting as users of any value."""
    for node in walk(nodes):
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)


def value_names(scopes: Iterable[ir.Graph]) -> Names:
    values = (v for graph in scopes for group in (own_values(graph), *(n.outputs for n in graph)) for v in group)
    return Names(value.name for value in values)


class Names:
    """Hands out names that are unique across all scopes, so that a node can move between them.

    Sibling bodies may share a name legally, so each name is counted.
    """

    def __init__(self, taken: Iterable[str | None]) -> None:
        self._holders = Counter(taken)
        self._suffixes: Counter[str] = Counter()

    def claim(self, wish: str) -> str:
        name = wish
        while self._holders.get(name):
            self._suffixes[wish] += 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._holders[name] = 1
        return name

    def keep(self, name: str | None) -> None:
        """Take a released name back, whoever else has it."""
        self._holders[name] += 1

    def release(self, name: str | None) -> None:
        self._holders[name] -= 1


def own_values(graph: ir.Graph) -> list[ir.Value]:
    """The values of a graph that no node produces."""
    return [*fed_inputs(graph), *graph.initializers.values()]


def copy_value(value: ir.Value) -> ir.Value:
    return ir.Value(
        name=value.name,
        type=value.type,
        shape=value.shape,
        doc_string=value.doc_string,
        const_value=value.const_value,
        metadata_props=dict(value.metadata_props),
    )


class Copier:
    """Copies nodes, reading inputs through `values` and a function's references through `arguments`."""

    def __init__(
        self, values: Mapping[ir.Value, ir.Value | None], arguments: Mapping[str, ir.Attr] | None = None
    ) -> None:
        self.values = dict(values)
        self._arguments = arguments or {}

    def __getitem__(self, value: ir.Value | None) -> ir.Value | None:
        return None if value is None else self.values.get(value, value)

    def node(self, node: ir.Node) -> ir.Node:
        attributes = [copy for attribute in node.attributes.values() if (copy := self.attribute(attribute))]
        inputs = [self[value] for value in node.inputs]
        outputs = [copy_value(value) for value in node.outputs]
        self.values.update(zip(node.outputs, outputs, strict=True))
        return ir.Node(
            node.domain,
            node.op_type,
            inputs,
            attributes,
            overload=node.overload,
            outputs=outputs,
            name=node.name or "",
            doc_string=node.doc_string,
            metadata_props=dict(node.metadata_props),
        )

    def graph(self, graph: ir.Graph) -> ir.Graph:
        own = {value: copy_value(value) for value in own_values(graph)}
        self.values.update(own)
        nodes = [self.node(node) for node in graph]
        return ir.Graph(
            [own[value] for value in graph.inputs],
            [self[value] or value for value in graph.outputs],
            nodes=nodes,
            initializers=[own[value] for value in graph.initializers.values()],
            name=graph.name,
            doc_string=graph.doc_string,
            metadata_props=dict(graph.metadata_props),
        )

    def attribute(self, attribute: ir.Attr) -> ir.Attr | None:
        if attribute.ref_attr_name is not None:
            given = self._arguments.get(attribute.ref_attr_name)
            if given is None or given.value is None:
                return None
            attribute = ir.Attr(attribute.name, given.type, given.value)
        if attribute.type is _GRAPH:
            return ir.Attr(attribute.name, _GRAPH, self.graph(attribute.value), doc_string=attribute.doc_string)
        if attribute.type is _GRAPHS:
            return ir.Attr(attribute.name, _GRAPHS, [self.graph(graph) for graph in attribute.value])
        return attribute


def instantiate(function: ir.Function, call: ir.Node) -> tuple[list[ir.Node], list[ir.Value | None]]:
    """The nodes and results of a function's body as this call runs it. They belong to no graph yet.

    Each node is named "call/node".
    """
    actual = dict.fromkeys(function.inputs) | dict(zip(function.inputs, call.inputs, strict=False))
    copier = Copier(actual, {**function.attributes, **call.attributes})
    nodes = [copier.node(node) for node in function]
    for node in walk(nodes):
        node.name = f"{label(call)}/{label(node)}"
    return nodes, [copier[value] for value in function.outputs]
