"""Nodes that are not needed."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Change, Stage, Workspace, model_rule, rule
from polyfix.authoring.workspace import CONSTANT_NAME
from polyfix.targets.tensorrt.operators import local_function


@model_rule(Stage.FINISH, order=-10)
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


@model_rule(Stage.FINISH)
def remove_unused_functions(work: Workspace) -> Iterator[Change]:
    """Removes the local functions whose calls were all inlined."""
    functions = work.model.functions
    needed = graphs.called_functions(work.model, [key for key in functions if key not in work.called_at_first])
    for key in [key for key in functions if key in work.called_at_first and key not in needed]:
        yield Change(functions.pop(key).name, operator="function")


# The driver itself applies the next two, since they look across nodes. They stand here for their names and docs.


@rule(tidying=True)
def merge_duplicates() -> None:
    """Reuses an earlier node that computes the same: one operator on the same inputs, or the same sizes.

    Random operators, Q/DQ nodes and operators without a schema are never merged.
    """


@rule(cures=local_function)
def inline_function() -> None:
    """Replaces a call of a local function by its body, where the body needs a fix or the target has no functions.

    What is provable differs from call to call, so each call gets its own copy. Other calls stay calls,
    except with --fp16.
    """
