"""Puts new nodes in the place of an old one: wiring, names and provenance."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Workspace

RULE_KEY, ORIGIN_KEY = "polyfix.rule", "polyfix.origin"
# PyTorch's traces, kilobytes for each node. Only the nodes that give the old one's outputs inherit them.
_BULKY_METADATA = "pkg.torch."


def origin(node: ir.Node) -> str:
    """The node of the user's model that this one stands for."""
    return node.metadata_props.get(ORIGIN_KEY) or graphs.label(node)


def splice(
    work: Workspace, old: ir.Node, rule: str, nodes: Sequence[ir.Node], replacements: Mapping[ir.Value, ir.Value]
) -> list[ir.Node]:
    """Insert `nodes` where `old` stands and rewire each replaced value. Gives the inserted nodes.

    A value that is replaced by a new one hands over its name and declaration, so tensors keep their names.
    """
    graph, nodes, source = old.graph, list(nodes), origin(old)
    assert graph is not None
    unnamed = {value for node in nodes for value in node.outputs}
    heirs: dict[ir.Value, ir.Value] = {}
    for value, new in replacements.items():
        if new not in unnamed and value.is_graph_output():
            nodes.append(ir.Node("", "Identity", [new]))
            new = nodes[-1].outputs[0]
        elif new not in unnamed:
            _rewire(work, value, new)
            continue
        unnamed.discard(new)
        heirs[value] = new
    whole = old.metadata_props
    short = {key: text for key, text in whole.items() if not key.startswith(_BULKY_METADATA)}
    last = {new.producer() for new in heirs.values()}
    for node in graphs.walk(nodes):
        if node.name is None:  # built by the rule; a copied node keeps its own name and metadata
            node.metadata_props.update({**(whole if node in last else short), RULE_KEY: rule, ORIGIN_KEY: source})
    for value, new in heirs.items():
        _rewire(work, value, new)
        new.name, new.type, new.shape, new.doc_string = value.name, value.type, value.shape, value.doc_string
        new.metadata_props.update(value.metadata_props)
    for node in _superseded(old, replacements):
        _release(work, node)
        graphs.detach([node])
        if node is not old:
            graph.remove(node)
    named = {new for new in heirs.values() if new.name}
    for new in named:
        work.value_names.keep(new.name)
    _claim(work, nodes, f"{source}/{rule}", named)
    graph.insert_before(old, nodes)
    graph.remove(old)
    return nodes


def _rewire(work: Workspace, value: ir.Value, new: ir.Value) -> None:
    _adopt_if_constant(work, new)
    value.replace_all_uses_with(new, replace_graph_outputs=True)


def _adopt_if_constant(work: Workspace, value: ir.Value | None) -> None:
    if value is not None and value.graph is None and value.const_value is not None and value.producer() is None:
        work.adopt(value)


def _superseded(old: ir.Node, replacements: Mapping[ir.Value, ir.Value]) -> list[ir.Node]:
    """The old node, and those downstream of it that only led to the replaced values."""
    gone = {old: None} | {producer: None for value in replacements if (producer := value.producer()) is not None}
    pending = [user for value in old.outputs for user in value.consumers()]
    while pending:
        if (node := pending.pop()) not in gone:
            gone[node] = None
            pending += [user for value in node.outputs for user in value.consumers()]
    return list(gone)


def _release(work: Workspace, old: ir.Node) -> None:
    for node in graphs.walk([old]):
        work.node_names.release(node.name)
        for value in (*node.outputs, *(value for body in graphs.bodies(node) for value in graphs.own_values(body))):
            work.value_names.release(value.name)


def _claim(work: Workspace, nodes: Sequence[ir.Node], stem: str, named: Container[ir.Value]) -> None:
    for node in graphs.walk(nodes):
        if node.name != "":
            node.name = work.node_names.claim(node.name or f"{stem}/{node.op_type}")
        for value in (*node.outputs, *(value for body in graphs.bodies(node) for value in graphs.own_values(body))):
            if value.name != "" and value not in named:
                value.name = work.value_names.claim(value.name or f"{stem}/{node.op_type}_output")
        for source in node.inputs:
            _adopt_if_constant(work, source)
