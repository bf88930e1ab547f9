"""The HTP has static shapes of at most five axes."""

from __future__ import annotations

import shlex

from polyfix.facts import NodeView
from polyfix.facts.operators.elementwise import POINTWISE
from polyfix.targets.limits import ANY, Finding
from polyfix.targets.qnn import NOT_ADDED, htp_limit

MAX_RANK = 5

_POINTWISE_AT_FIVE = {"Exp", "Gelu", "LeakyRelu", "Reciprocal", "Relu", "Sigmoid", "ThresholdedRelu"}
_OTHERS_AT_FOUR = """
    And ArgMax ArgMin Cast CumSum Gather LayerNormalization LogSoftmax LpNormalization Max Min Neg Not Or
    RMSNormalization ReduceL2 ReduceMax ReduceMin TopK Xor
"""
_AT_MOST_FOUR = {*POINTWISE, *_OTHERS_AT_FOUR.split()} - _POINTWISE_AT_FIVE
_SIZED_BY_DATA = ("Compress", "NonMaxSuppression", "NonZero", "Unique")
_SIZED_BY_INPUT = ("ConstantOfShape", "Expand", "Pad", "Range", "Reshape", "Resize", "Slice", "Tile", "TopK")


@htp_limit(ANY, error="Cannot get shape")
def htp_dynamic_input(node: NodeView) -> Finding | None:
    """The HTP needs static shapes."""
    for value, fact in zip(node.node.inputs, node.inputs, strict=True):
        is_port = value is not None and value.is_graph_input() and value.graph is node.facts.model.graph
        if is_port and value is not None and fact is not None and fact.size is None and fact.container is None:
            sizes = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in fact.shape or ["N"])
            advice = f"Give each N a size: --override-input-shapes {shlex.quote(f'{value.name}:[{sizes}]')}"
            return Finding(f"The input '{value.name}' is {fact}.", advice)
    return None


@htp_limit(
    *_SIZED_BY_DATA,
    *_SIZED_BY_INPUT,
    advice="Make the size a constant (--freeze-input), or leave this part to the CPU.",
)
def htp_computed_shape(node: NodeView) -> bool:
    """The HTP has no result whose shape depends on the data."""
    if node.facts.has_dynamic_inputs or any(fact is not None and fact.size is None for fact in node.inputs):
        return False
    return node.outputs[0].size is None


@htp_limit(ANY, error="Failed to compose Qnn graph. / Floating point exception", advice="Give each axis a size over 0.")
def htp_empty_tensor(node: NodeView) -> bool:
    """The HTP has no empty tensors."""
    return any(fact is not None and fact.size == 0 and not fact.is_constant for fact in (*node.inputs, *node.outputs))


@htp_limit(ANY, error=NOT_ADDED, advice="Merge neighbouring axes before the export.")
def htp_rank(node: NodeView) -> str | None:
    """A tensor has at most 5 axes on the HTP, and at most 4 at some operators."""
    rank = max(len(fact.shape or ()) for fact in (*node.inputs, *node.outputs) if fact is not None)
    return f"It works on {rank} axes." if rank > MAX_RANK - (node.operator in _AT_MOST_FOUR) else None
