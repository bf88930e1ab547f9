"""Nodes that are not needed."""

from __future__ import annotations

from collections.abc import Iterator, Set

import onnx_ir as ir

from polyfix.authoring import Change, Workspace, model_pass
from polyfix.ir import graphs
from polyfix.ir.editor import CONSTANT_NAME


@model_pass(tidying=True)
def remove_dead_nodes(work: Workspace) -> Iterator[Change]:
    """Removes nodes and initializers that no output depends on. The parser would refuse them all the same."""
    yield from _prune(work.model.graph)


def _prune(graph: ir.Graph) -> Iterator[Change]:
    for node in reversed(graph):
        if any(map(graphs.is_used, node.outputs)):
            for body in graphs.bodies(node):
                yield from _prune(body)
        else:
            graphs.detach([node])
            graph.remove(node)
            yield Change(graphs.label(node), operator=graphs.operator(node))
    for name, value in list(graph.initializers.items()):
        if not graphs.is_used(value) and not value.is_graph_input():
            del graph.initializers[name]
            if not name.startswith(CONSTANT_NAME):
                yield Change(name, operator="initializer")


@model_pass(tidying=True)
def remove_unused_functions(work: Workspace, *, called_at_first: Set[ir.OperatorIdentifier]) -> Iterator[Change]:
    """Removes the local functions whose calls were all inlined."""
    functions = work.model.functions
    needed = graphs.called_functions(work.model, [key for key in functions if key not in called_at_first])
    for key in [key for key in functions if key in called_at_first and key not in needed]:
        yield Change(functions.pop(key).name, operator="function")
