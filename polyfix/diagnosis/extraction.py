"""Cuts some nodes out of a model as a model of their own, with the sizes that they see in the whole."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from polyfix.facts import Fact, Inference, symbolic
from polyfix.facts.fact import declare
from polyfix.files.inputs import Feed
from polyfix.ir import cuts, graphs, profile
from polyfix.verify.compiler import Ranges


@dataclass(frozen=True)
class Part:
    """`nodes` are the whole model's. `ranges` are empty where the inputs' sizes are unknown."""

    model: ir.Model
    nodes: list[ir.Node]
    ranges: Ranges

    @property
    def profile(self) -> profile.Profile:
        """For the inputs whose shapes are dynamic."""
        dynamic = {value.name for value in self.model.graph.inputs if not (value.shape and value.shape.is_static())}
        three = {name: shapes for name, (shapes, _) in self.ranges.items() if name in dynamic and shapes[0]}
        return {name: (tuple(lo), tuple(usual), tuple(hi)) for name, (lo, usual, hi) in three.items()}

    def feeds(self) -> list[Feed]:
        """At the min, the opt and the max."""
        types = {value.name: (value.dtype or ir.DataType.FLOAT).numpy() for value in self.model.graph.inputs}
        return [
            {
                name: np.array(contents[at], types[name]).reshape(shapes[at])
                if contents
                else np.zeros(shapes[at], types[name])
                for name, (shapes, contents) in self.ranges.items()
            }
            for at in range(3 if self.ranges else 0)
        ]


class Extractor:
    """A tensor becomes an input only if its sizes are proven at the min, opt and max. Else its producer comes along.

    So do the producers of constants and of shape values, since a compiler treats those unlike data.
    """

    def __init__(self, model: ir.Model, ranges: Ranges) -> None:
        self._model, self._ranges = model, ranges
        points = [{name: _point(shapes[at]) for name, (shapes, _) in ranges.items()} for at in range(3)]
        self._general, *self._points = [Inference(model, bounds) for bounds in (None, *points)]
        self._learn(list(model.graph))

    def _learn(self, nodes: Sequence[ir.Node]) -> None:
        for facts in (self._general, *self._points):
            facts.learn_all(nodes)

    def interiors(self, node: ir.Node) -> list[list[ir.Node]]:
        """The nodes of each body, or of the local function that it calls."""
        if function := self._model.functions.get(node.op_identifier()):
            nodes, _ = graphs.instantiate(function, node)
            self._learn(nodes)
            return [nodes]
        return [list(body) for body in graphs.bodies(node)]

    def _shapes(self, value: ir.Value) -> list[list[int]] | None:
        known = [facts[value] for facts in self._points]
        if any(fact.dtype is None or fact.shape is None or fact.is_constant or fact.is_informative for fact in known):
            return None
        ends = [[symbolic.bounds(dim) for dim in fact.dims] for fact in known]
        if len(set(map(len, ends))) > 1 or any(lo != hi for shape in ends for lo, hi in shape):
            return None
        shapes = [[size for size, _ in shape] for shape in ends]
        return shapes if all(a <= b <= c for a, b, c in zip(*shapes, strict=True)) else None

    def extract(self, chosen: Sequence[ir.Node]) -> Part | None:
        """None if they read a loop's variable of unknown size."""
        nodes, pending = dict.fromkeys(chosen), list(chosen)
        while pending:
            for value in graphs.free_values(pending.pop()):
                if (producer := value.producer()) is not None and producer not in nodes and not self._shapes(value):
                    nodes[producer] = None
                    pending.append(producer)
        read = dict.fromkeys(value for node in nodes for value in graphs.free_values(node))
        results = (value for node in nodes for value in [*filter(graphs.is_used, node.outputs)] or node.outputs[:1])
        outputs = [value for value in results if value not in read]
        model, copies = cuts.extract(self._model, _in_order(list(nodes)), outputs)
        for value, copy in zip(outputs, model.graph.outputs, strict=True):
            declare(copy, self._general[value])
        ranges: Ranges = {}
        for value in read:
            if (copy := copies[value] or value).is_initializer() or copy.producer():
                continue
            if value.graph is self._model.graph and value.is_graph_input():
                ranges |= {name: self._ranges[name] for name in {value.name} & self._ranges.keys() if name}
            elif shapes := self._shapes(value):
                formulas = self._general[value].shape or [None] * len(shapes[0])
                declare(copy, Fact(self._points[0][value].dtype))
                copy.shape, ranges[copy.name or ""] = ir.Shape(list(map(_dimension, formulas, *shapes))), (shapes, None)
            else:
                return None
        return Part(model, list(nodes), ranges if len(ranges) == len(model.graph.inputs) else {})


def _dimension(formula: object, lo: int, usual: int, hi: int) -> int | str:
    """An input's dimension keeps its name. TensorRT takes dimensions of one name as equal, so others go by size."""
    if lo == hi:
        return lo
    return str(formula) if formula is not None and str(formula).isidentifier() else f"size_{lo}_{usual}_{hi}"


def _point(shape: Sequence[int]) -> profile.Bounds:
    return profile.Bounds(tuple(shape), tuple(shape))


def _in_order(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    among = set(nodes)
    sources = {
        node: [s for value in graphs.free_values(node) if (s := value.producer()) and s in among] for node in nodes
    }
    return list(graphlib.TopologicalSorter(sources).static_order())
