"""Gives the random operators of a model the same numbers in every run, so that two versions of it can be compared.

A speech model draws its durations, so with fresh noise not even the length of its output repeats.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Workspace
from polyfix.facts import NodeView
from polyfix.ir import graphs
from polyfix.rules.support.blocks import positions

_OPERATORS = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_RANGE_OPSET = 11
_PERIOD = 10007  # a prime, so that the rows of a tensor differ


def steadied(model: ir.Model) -> list[ir.Node]:
    """The nodes that `make_steady` replaces. Those of local functions stay random."""
    if model.opset_imports.get("", 0) < _RANGE_OPSET:
        return []
    return [node for node in graphs.walk(model.graph) if graphs.operator(node) in _OPERATORS]


def make_steady(work: Workspace) -> None:
    """Each element is read from a fixed table by its place in the tensor, which no rewrite changes."""
    rng = np.random.default_rng(0)
    normal, uniform = rng.standard_normal(_PERIOD, np.float32), rng.random(_PERIOD, np.float32)
    for node in steadied(work.model):
        op, view = Builder(work), NodeView(node, work.facts)
        if "Normal" in node.op_type:
            table = normal * view.attr("scale") + view.attr("mean")
        else:
            table = uniform * (view.attr("high") - view.attr("low")) + view.attr("low")
        shape = op.Shape(op.tensor(node.inputs[0])) if node.inputs else op.dims(list(view.attr("shape")))
        places = op.Mod(positions(op, op.ReduceProd(shape, keepdims=0)), _PERIOD)
        noise = op.Reshape(op.Gather(op.const(table), places), shape)
        op.replace(node, [noise.cast(view.outputs[0].dtype or ir.DataType.FLOAT)])
