"""Sizes that depend on the data, or on a loop's iteration."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import Facts, NodeView
from polyfix.targets.limits import limit

# operator: the inputs whose values set the size of its output
_SIZING = {
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "NonZero": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Slice": (1, 2, 4),
    "Tile": (1,),
    "TopK": (1,),
}


def _sizing_values(node: ir.Node, facts: Facts) -> Iterator[ir.Value]:
    """The tensors whose values, and not just shapes, go into the size of the node's output."""
    pending = [node.inputs[at] for at in _SIZING.get(graphs.operator(node), ()) if at < len(node.inputs)]
    seen = set()
    while pending:
        value = pending.pop()
        if value is None or value in seen or facts[value].is_constant:
            continue
        seen.add(value)
        yield value
        if (producer := value.producer()) is not None and graphs.operator(producer) not in ("Shape", "Size"):
            pending += [*producer.inputs, *(x for inner in graphs.walk([producer]) for x in inner.inputs)]


def is_sized_by_iteration(node: ir.Node, facts: Facts) -> bool:
    """Whether the size of its output is computed from the iteration number or the state of a loop around it."""
    main = facts.model.graph
    if node.graph is main:
        return False
    return any(value.is_graph_input() and value.graph is not main for value in _sizing_values(node, facts))


@limit(
    "NonZero",
    on="rtx",
    error="Plugin not found, are the plugin name, version, and namespace correct?",
    advice="Compute on all elements and select with Where, or load a plugin for NonZero.",
)
def non_zero(node: NodeView) -> bool:
    """TensorRT-RTX does not have NonZero, which PyTorch exports for indexing with a boolean mask."""
    return True


@limit("Slice", error="The shape of input starts misaligns with the shape of input axes", advice="Name the axes.")
def slice_without_axes(node: NodeView) -> bool:
    """Slice without `axes` needs a start and an end for every axis."""
    return node.input("starts") is not None and node.input("axes") is None and node[1].size not in (None, node[0].rank)
