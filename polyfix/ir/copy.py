"""A copy of a model that shares its weights, for edits that are planned on the original."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.editor import Editor


def _parts(model: ir.Model) -> Iterator[ir.Graph | ir.Node | ir.Value]:
    for graph in graphs.all_graphs(model):
        yield graph
        yield from graphs.own_values(graph)
        for node in graph:
            yield node
            yield from node.outputs


class Copy(Editor):
    """`copy[part]` is what stands for a graph, node or value of the original."""

    def __init__(self, model: ir.Model, rule: str = "") -> None:
        super().__init__(model.clone(), rule)
        self._twins = dict(zip(_parts(model), _parts(self.model), strict=True))

    def __getitem__(self, part: ir.Graph | ir.Node | ir.Value) -> Any:
        return self._twins[part]
