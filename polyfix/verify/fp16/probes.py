"""Measures how large each FP32 tensor gets, inside bodies too, by a copy of the model that returns only that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.copy import Copy
from polyfix.passes.fp16.patterns import LARGEST, SMALLEST
from polyfix.passes.fp16.units import FLOAT, Layout, Reason, Unit, Why

_UNREACHED = -1.0
_STEM = "polyfix/probe"


class Probes:
    """The one output of `model` has the largest finite magnitude of each of `values`, or -1 if it never ran."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._copy = layout, Copy(layout.model)
        self.model, self._opset = self._copy.model, layout.model.opset_imports[""]
        self._flat, self._zero = self._constant([-1], np.int64), self._constant([0])
        self._infinity = self._constant(np.inf)
        self.values, peaks = self._probe(layout.model.graph)
        self.model.graph.outputs[:] = [peaks]

    def _constant(self, data: Any, dtype: type = np.float32) -> ir.Value:
        return self._copy.adopt(self._copy.constant(np.asarray(data, dtype)))

    def _add(self, graph: ir.Graph, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        result = ir.Value(name=self._copy.value_names.claim(_STEM))
        graph.append(ir.node(op_type, inputs, attributes, outputs=[result], name=self._copy.node_names.claim(_STEM)))
        return result

    def _vector(self, graph: ir.Graph, parts: list[ir.Value]) -> ir.Value:
        vector = self._add(graph, "Concat", *parts, self._constant([]), axis=0)
        vector.type, vector.shape = ir.TensorType(FLOAT), ir.Shape([None])
        return vector

    def _probe(self, original: ir.Graph) -> tuple[list[ir.Value], ir.Value]:
        graph, values, parts = self._copy[original], [], []
        # ONNX Runtime starts with the last node that it needs, so this order frees each tensor as early as ever.
        for value in reversed([*graphs.own_values(original), *(value for node in original for value in node.outputs)]):
            if value not in self._layout.constants and (value in self._layout.writer or self._layout.readers(value)):
                values.append(value)
                parts.append(self._peak(graph, self._copy[value]))
        for node in original:
            if graphs.operator(node) in ("If", "Loop") or (graphs.operator(node) == "Scan" and self._opset >= 9):
                inner, peaks = self._through(node)
                values += inner
                parts += [peaks] if peaks is not None else []
        return values, self._vector(graph, parts)

    def _peak(self, graph: ir.Graph, value: ir.Value) -> ir.Value:
        sizes = self._add(graph, "Abs", self._add(graph, "Reshape", value, self._flat))
        if self._opset >= 9:  # a mask's infinity is the same in FP16
            sizes = self._add(graph, "Where", self._add(graph, "Less", sizes, self._infinity), sizes, self._zero)
        return self._add(graph, "ReduceMax", self._add(graph, "Concat", sizes, self._zero, axis=0))

    def _through(self, original: ir.Node) -> tuple[list[ir.Value], ir.Value | None]:
        """The bodies return their peaks as one more output, which a loop stacks."""
        node, probed = (
            self._copy[original],
            [(self._copy[body], *self._probe(body)) for body in graphs.bodies(original)],
        )
        values = [value for _, own, _ in probed for value in own]
        if not values:
            return [], None
        for body, _, _ in probed:
            parts = [
                peaks if other is body else self._constant([_UNREACHED] * len(own)) for other, own, peaks in probed
            ]
            body.outputs.append(self._vector(body, parts))
        node.resize_outputs(len(body.outputs) - (node.op_type == "Loop"))
        stack = node.outputs[-1]
        stack.name = self._copy.value_names.claim(_STEM)
        for name in node.attributes.keys() & {"scan_output_axes", "scan_output_directions"}:
            node.attributes.add(ir.AttrInt64s(name, [*node.attributes[name].value, 0]))
        graph, never = node.graph, self._constant([_UNREACHED] * len(values))
        flat = self._add(graph, "Concat", self._add(graph, "Reshape", stack, self._flat), never, axis=0)
        rows = self._add(graph, "Reshape", flat, self._constant([-1, len(values)], np.int64))
        if self._opset >= 18:
            return values, self._add(graph, "ReduceMax", rows, self._constant([0], np.int64), keepdims=0)
        return values, self._add(graph, "ReduceMax", rows, axes=[0], keepdims=0)


def overflowing(layout: Layout, peaks: Mapping[ir.Value, float], largest: float = LARGEST) -> dict[Unit, Why]:
    """The units that write or read a tensor which is too large for FP16."""
    kept: dict[Unit, Why] = {}
    for unit in layout.units:
        for value in (*unit.writes, *unit.inputs):
            if (size := peaks.get(value, 0)) > largest:
                kept.setdefault(unit, Why(Reason.OVERFLOW, f"'{value.name}' reaches {size:.3g}."))
    return kept


def out_of_range(layout: Layout, peaks: Mapping[ir.Value, float]) -> dict[Unit, Why]:
    """Those, the units with a tensor that is too small, and those that never ran."""
    kept = overflowing(layout, peaks)
    for unit in layout.units:
        for value in (*unit.writes, *unit.inputs):
            size = peaks.get(value, 0)
            if 0 < size < SMALLEST:
                kept.setdefault(unit, Why(Reason.UNDERFLOW, f"'{value.name}' reaches {size:.3g}."))
            elif size == _UNREACHED and not graphs.bodies(unit.node):
                kept.setdefault(unit, Why(Reason.UNREACHED))
    return kept
