"""Gives the nodes that rules have made inside a quantized unit their own Q and DQ."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Change, Need, Workspace, model_pass
from polyfix.facts import Facts, NodeView
from polyfix.forms.units import Grid, is_quantized
from polyfix.ir import graphs
from polyfix.ir.editor import Editor
from polyfix.ir.provenance import RULE_KEY, origin
from polyfix.ir.traits import DEQUANTIZING, PICKING, QUANTIZING

# Each element of the result is one of the data's, so it makes no difference on which side they are rounded.
_SELECTING = PICKING | {"Concat", "Max", "MaxPool", "Min", "Pad", "ReduceMax", "ReduceMin"}
_OF_ALL_INPUTS = ("Concat", "Max", "Min")

# A grid, and the domain of the operators that take its type in this model.
Rounding = tuple[Grid, str]


@model_pass(needs=Need(lambda target: target.needs_whole_units))
def complete_quantized_units(work: Workspace) -> Iterator[Change]:
    """Puts Q and DQ between the nodes that other rules made of a quantized one, so that each runs in integers.

    A tensor takes the scale of the DQ ahead of it, or of the Q behind it, where only nodes that select elements lie
    between. That changes no value. Other tensors inside a rewritten unit have no known scale, and stay floats.
    """
    made = [node for node in work.model.graph if RULE_KEY in node.metadata_props]
    if not made or not is_quantized(facts := work.facts):
        return
    for node in (node for node in made if graphs.operator(node) not in QUANTIZING | DEQUANTIZING):
        for value in filter(graphs.is_used, node.outputs):
            is_closed = not value.is_graph_output() and {*map(graphs.operator, value.consumers())} <= QUANTIZING
            if is_closed or facts[value].dtype != ir.DataType.FLOAT or facts[value].is_constant:
                continue
            if rounding := _ahead(NodeView(node, facts)) or _behind(value, facts):
                work.divert(value, lambda x, rounding=rounding: requantized(work, x, *rounding), outputs=True)  # type: ignore[misc]
                yield Change(origin(node), operator=graphs.operator(node))


def _rounding(node: NodeView | None) -> Rounding | None:
    grid = node and Grid.of(node)
    return (grid, node.node.domain) if node and grid and grid.codes.bitwidth in (8, 16) else None


def _only(found: set[Rounding | None]) -> Rounding | None:
    return found.pop() if len(found) == 1 else None


def _selects(node: NodeView) -> bool:
    filler = node.input("constant_value") if node.operator == "Pad" else None
    return node.operator in _SELECTING and (filler is None or (filler.value is not None and not filler.value.any()))


def _ahead(node: NodeView) -> Rounding | None:
    data = range(len(node.inputs) if node.operator in _OF_ALL_INPUTS else 1)
    return _only({_rounding(node.producer(at, *DEQUANTIZING)) for at in data}) if _selects(node) else None


def _behind(value: ir.Value, facts: Facts) -> Rounding | None:
    found: set[Rounding | None] = {None} if value.is_graph_output() else set()
    for user, at in value.uses():
        view = NodeView(user, facts)
        if view.operator in QUANTIZING and at == 0:
            found.add(_rounding(view))
        elif _selects(view) and (at == 0 or view.operator in _OF_ALL_INPUTS):
            results = (each for each in user.outputs if graphs.is_used(each))
            found.update(_behind(each, facts) if facts[each].dtype == ir.DataType.FLOAT else None for each in results)
        else:
            return None
    return _only(found)


def requantized(work: Editor, value: ir.Value, grid: Grid, domain: str) -> ir.Value:
    """The result of a new Q and DQ behind the value."""
    scale, zero = np.array(grid.scale, grid.floats.numpy()), np.array(grid.zero, grid.codes.numpy())
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        value = work.behind(value, operator, work.constant(scale), work.constant(zero))
        value.producer().domain = domain  # type: ignore[union-attr]
    value.type = ir.TensorType(grid.floats)
    return value
