"""A copy of a model in which an input switches each node between FP32 and FP16, so that it is loaded only once."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.files.inputs import Feed
from polyfix.ir.copy import Copy
from polyfix.passes.fp16.units import FLOAT, HALF, Layout, Unit


class Switchboard:
    """Each of these units becomes an If. One branch rounds what the node reads and writes."""

    def __init__(self, layout: Layout, units: Sequence[Unit]) -> None:
        copy = Copy(layout.model)
        self.model, self._switches = copy.model, dict[Unit, str]()
        for unit in units:
            self._switches[unit] = name = copy.value_names.claim("polyfix/switch")
            self.model.graph.inputs.append(switch := ir.val(name, ir.DataType.BOOL, []))
            node = copy[unit.node]
            results = [value for value in node.outputs if value.name]
            branches = {
                "then_branch": _branch(node, unit, rounds=True),
                "else_branch": _branch(node, unit, rounds=False),
            }
            choice = ir.node("If", [switch], branches, num_outputs=len(results))
            copy.splice(node, [choice], dict(zip(results, choice.outputs, strict=True)))

    def settings(self, half: Collection[Unit]) -> Feed:
        half = set(half)
        return {name: np.array(unit in half) for unit, name in self._switches.items()}


def _branch(node: ir.Node, unit: Unit, *, rounds: bool) -> ir.Graph:
    nodes: list[ir.Node] = []

    def rounded(value: ir.Value | None) -> ir.Value:
        nodes.append(narrow := ir.node("Cast", [value], {"to": int(HALF)}))
        nodes.append(wide := ir.node("Cast", narrow.outputs, {"to": int(FLOAT)}))
        return wide.outputs[0]

    reads = {read.position for read in unit.reads if rounds}
    writes = {value.index() for value in unit.writes if rounds}
    inputs = [rounded(value) if at in reads else value for at, value in enumerate(node.inputs)]
    outputs = [ir.Value(name=None if value.name else "") for value in node.outputs]
    nodes.append(ir.Node(node.domain, node.op_type, inputs, list(node.attributes.values()), outputs=outputs))
    results = [rounded(value) if at in writes else value for at, value in enumerate(outputs) if value.name != ""]
    return ir.Graph([], results, nodes=nodes, name="fp16" if rounds else "fp32")
