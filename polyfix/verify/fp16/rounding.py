"""Makes ONNX Runtime round every FP16 tensor.

Its CPU provider computes most FP16 nodes in FP32, and passes FP32 from one to the next. A model
that overflows on a GPU then looks right. It does carry out the casts that a model spells out.
"""

from __future__ import annotations

import functools

import onnx_ir as ir

from polyfix.facts import Inference, NodeView
from polyfix.ir import graphs
from polyfix.ir.copy import Copy
from polyfix.passes.fp16.units import FLOAT, HALF
from polyfix.passes.types.groups import holds_containers


def rounded(model: ir.Model) -> ir.Model:
    """A copy in which each FP16 node computes in FP32 between explicit casts."""
    copy, facts = Copy(model), Inference(model)
    facts.learn_all(model.graph)
    widened = functools.cache(lambda value: copy.cast(value, FLOAT))
    for node in graphs.walk(model.graph):
        view, twin = NodeView(node, facts), copy[node]
        places = [place for place, fact in enumerate(view.inputs) if fact is not None and fact.dtype is HALF]
        if not places or not _can_widen(view):
            continue
        for place in places:
            twin.replace_input_with(place, widened(twin.inputs[place]))
        for value in node.outputs if view.operator != "Cast" else ():
            if facts[value].dtype is HALF and graphs.is_used(value):
                copy.divert(copy[value], lambda wide: copy.cast(wide, HALF), outputs=True)
                copy[value].type = copy[value].shape = None
    return copy.model


def _can_widen(view: NodeView) -> bool:
    is_plain = view.signature is not None and not view.node.domain and not graphs.bodies(view.node)
    return is_plain and view.operator != "BitCast" and not holds_containers(view)
