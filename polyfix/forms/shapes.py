"""Forms of the operators on shapes, and ranks and shapes that a compiler may not have."""

from __future__ import annotations

import onnx_ir as ir

from polyfix import shell
from polyfix.facts import NodeView, symbolic
from polyfix.forms.form import ANY, Finding, form
from polyfix.ir.traits import ELEMENTWISE, POINTWISE, REDUCTIONS, RESHAPING

MAX_RANK = 5
MOST_AXES = 8  # that any target has
_POINTWISE_AT_FIVE = {"Exp", "Gelu", "LeakyRelu", "Reciprocal", "Relu", "Sigmoid", "ThresholdedRelu"}
_OTHERS_AT_FOUR = """
    And ArgMax ArgMin Cast CumSum Gather LayerNormalization LogSoftmax LpNormalization Max Min Neg Not Or
    RMSNormalization ReduceL2 ReduceMax ReduceMin TopK Xor
"""
_AT_FOUR_ON_INTEGERS = (
    ELEMENTWISE - RESHAPING | REDUCTIONS | {"Concat", "Expand", "Slice", "Split", "Tile", "Transpose"}
)
_AT_MOST_FOUR = {*POINTWISE, *_OTHERS_AT_FOUR.split()} - _POINTWISE_AT_FIVE


@form("Squeeze")
def squeeze_without_axes(node: NodeView) -> bool:
    """Squeeze without axes on a dynamic shape."""
    has_axes = node.input("axes") is not None or node.attr("axes") is not None
    # In a dynamic model a parser loses track of static dimensions sooner than the facts do.
    return not has_axes and (node[0].size is None or (node.facts.has_dynamic_inputs and not _reads_a_shape(node)))


def _reads_a_shape(node: NodeView) -> bool:
    """Whether its first input is a Shape, or a part of one that weights select. Every parser knows how long that is."""
    while source := node.producer(0, "Cast", "Gather", "Identity", "Slice"):
        if not all(source.is_initializer(at) for at, fact in enumerate(source.inputs) if at and fact is not None):
            return False
        node = source
    return node.producer(0, "Shape") is not None


@form("Shape")
def shape_range(node: NodeView) -> bool:
    """Shape with `start` or `end`."""
    return bool(node.attr("start")) or node.attr("end") is not None


@form("Split")
def split_num_outputs(node: NodeView) -> bool:
    """Split with `num_outputs`, which allows a shorter last part."""
    return node.attr("num_outputs") is not None


@form("Slice")
def slice_without_axes(node: NodeView) -> bool:
    """Slice without `axes` that leaves some axes out."""
    return node.input("starts") is not None and node.input("axes") is None and node[1].size not in (None, node[0].rank)


@form("Reshape", sees_profile=True)
def wildcard_beside_zero(node: NodeView) -> bool:
    """Reshape whose -1 stands for a fixed size, beside an axis that the data or the profile can leave empty."""
    dims, wanted = node.outputs[0].dims, node.formulas("shape") or []
    if -1 not in wanted or not isinstance(dims[wanted.index(-1)], int):
        return False
    can_be_empty = [dim for dim in dims if symbolic.bounds(dim)[0] <= 0]
    return any(all(a.op == "?" or a.hi < symbolic.MAX_INPUT_DIM for a in symbolic.roots(dim)) for dim in can_be_empty)


@form(ANY)
def rank_too_high(node: NodeView) -> bool:
    """A tensor of more than 8 axes."""
    for fact in (*node.inputs, *node.outputs):
        if fact is not None and fact.shape is not None and len(fact.shape) > MOST_AXES:
            return True
    return False


def most_axes(node: NodeView) -> int:
    """How many axes the node may work on without having the form `rank-above-five`."""
    types = {fact.dtype for fact in (*node.inputs, *node.outputs) if fact and len(fact.shape or ()) >= MAX_RANK}
    on_integers = ir.DataType.INT64 in types or (ir.DataType.INT32 in types and node.operator in _AT_FOUR_ON_INTEGERS)
    return MAX_RANK - (on_integers or node.operator in _AT_MOST_FOUR)


@form(ANY)
def rank_above_five(node: NodeView) -> str | None:
    """A tensor of more than 5 axes, or of more than 4 at some operators and on integers."""
    rank = max(len(fact.shape or ()) for fact in (*node.inputs, *node.outputs) if fact is not None)
    return f"It works on {rank} axes." if rank >= MAX_RANK and rank > most_axes(node) else None


@form(ANY)
def dynamic_input(node: NodeView) -> Finding | None:
    """An input of dynamic shape."""
    for value, fact in zip(node.node.inputs, node.inputs, strict=True):
        is_port = value is not None and value.is_graph_input() and value.graph is node.facts.model.graph
        if is_port and value is not None and fact is not None and fact.size is None and fact.container is None:
            sizes = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in fact.shape or ["N"])
            advice = f"Give each N a size: --override-input-shapes {shell.quote(f'{value.name}:[{sizes}]')}"
            return Finding(f"The input '{value.name}' is {fact}.", advice)
    return None


@form(ANY)
def empty_tensor(node: NodeView) -> bool:
    """An empty tensor."""
    return any(fact is not None and fact.size == 0 and not fact.is_constant for fact in (*node.inputs, *node.outputs))
