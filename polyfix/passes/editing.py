"""How a whole-model rule puts the nodes of a `Builder` into the model."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir

from polyfix.authoring import Builder, Tensor
from polyfix.ir import graphs


def claim(op: Builder, stem: str) -> list[ir.Node]:
    """Name the built nodes and their outputs, and store their constants."""
    for node in op.nodes:
        node.name = node.name or op.work.node_names.claim(f"{stem}/{node.op_type}")
        for value in node.outputs:
            if value.name is None:
                value.name = op.work.value_names.claim(f"{stem}/{node.op_type}_output")
        for source in node.inputs:
            if source is not None and source.graph is None and source.producer() is None:
                op.work.adopt(source)
    return op.nodes


def replace(op: Builder, old: ir.Node, results: Sequence[Tensor]) -> None:
    """The built nodes take the old one's place. Its name goes to the first that has its operator, else to the last."""
    graph, stem = old.graph, graphs.label(old)
    assert graph is not None
    heir = next((node for node in op.nodes if node.op_type == old.op_type), op.nodes[-1])
    heir.name, heir.doc_string = old.name, old.doc_string
    for node in op.nodes:
        node.metadata_props.update(old.metadata_props)
    for value, result in zip(old.outputs, results, strict=True):
        new = result.value
        value.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, new.type, new.shape, new.doc_string = value.name, value.type, value.shape, value.doc_string
        new.metadata_props.update(value.metadata_props)
    graph.insert_before(old, claim(op, stem))
    graph.remove(old, safe=True)
