"""Divides a model into a head, for the accelerator, and a tail that the CPU runs behind it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from polyfix.facts import Facts
from polyfix.facts.fact import declare
from polyfix.ir import cuts, graphs
from polyfix.ir.provenance import origin
from polyfix.ir.traits import COMPARISONS, INTEGER_LAYERS, LAYERS, PICKING, QUANTIZING_OPERATORS, RANDOM_OPERATORS
from polyfix.report import Blocker
from polyfix.verify import reach


class Partition:
    """The tail has the refused nodes and all behind them.

    It also takes the decisions that lead to them, such as a threshold or an ArgMax, unless a layer of the head needs
    one. FP16 would spoil those, and the arithmetic on their results. Nodes that only move data for the tail follow it.
    A node that computes a constant is in neither, and is copied to each part that reads it.
    """

    def __init__(self, facts: Facts, refused: Iterable[ir.Node]) -> None:
        self._facts, self._model, self._nodes = facts, facts.model, list(facts.model.graph)
        self.refused = sorted(set(refused), key=self._nodes.index)
        readers = (node for node in self._nodes if any(value.is_graph_input() for value in graphs.free_values(node)))
        random = (node for node in self._nodes if any(n.op_type in RANDOM_OPERATORS for n in graphs.walk([node])))
        varying, behind = self._with_later([*readers, *random, *self.refused]), self._with_later(self.refused)
        free = varying - self._with_earlier(filter(self.is_layer, varying - behind))
        tail = behind | self._with_later(filter(self._is_decision, free & self._with_earlier(behind)))
        tail |= self._with_later(node for each in tail for node in self._between_operands(each) & free)
        inside = set(graphs.walk(tail))
        for node in reversed(self._nodes):
            if node in free and self._only_serves(node, inside):
                tail.add(node)
                inside.update(graphs.walk([node]))
        self.head = [node for node in self._nodes if node in varying and node not in tail]
        self.tail = [node for node in self._nodes if node in tail]
        self.causes = [n for n in self.refused if not any(v.producer() in behind for v in graphs.free_values(n))]
        read = {value for node in self.tail for value in graphs.free_values(node)}
        self.cut = [value for node in self.head for value in node.outputs if value in read]
        self._varying = varying

    def is_layer(self, node: ir.Node) -> bool:
        """Whether a network does its work here, or may do so in a body or a local function."""
        return any(
            each.op_type in LAYERS or each.op_type in INTEGER_LAYERS or each.op_identifier() in self._model.functions
            for each in graphs.walk([node])
        )

    def layers(self, part: Sequence[ir.Node]) -> int:
        return sum(map(self.is_layer, part))

    @property
    def is_useful(self) -> bool:
        """Whether the head has something to do, and not just the preparations for a network that is in the tail."""
        return bool(self.head and self.tail) and (self.layers(self.head) > 0 or not self.layers(self.tail))

    def nodes_at(self, blockers: Iterable[Blocker]) -> set[ir.Node]:
        """The nodes of the head at which these blockers of its rewritten copy stand."""
        owners = defaultdict(set)
        for node in self.head:
            for inner in graphs.walk([node]):
                owners[origin(inner)].add(node)
        calls = {f"{graphs.label(n)}/": n for n in self.head if n.op_identifier() in self._model.functions}
        found: set[ir.Node] = set()
        for blocker in blockers:
            found |= owners[blocker.node] or {node for start, node in calls.items() if blocker.node.startswith(start)}
        return found

    def head_model(self) -> ir.Model:
        tail = set(self.tail)
        own = [value for value in self._model.graph.outputs if value.producer() not in tail]
        return self._part(self.head, list(dict.fromkeys([*own, *self.cut])))

    def tail_model(self) -> ir.Model:
        tail = set(self.tail)
        return self._part(self.tail, [value for value in self._model.graph.outputs if value.producer() in tail])

    def _part(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> ir.Model:
        wanted = self._with_earlier([*nodes, *filter(None, (value.producer() for value in outputs))])
        own = set(nodes)
        kept = [node for node in self._nodes if node in own or (node in wanted and node not in self._varying)]
        part, copier = cuts.extract(self._model, kept, [])
        graph = part.graph
        for value in outputs:
            if value not in copier.values:  # an input or a weight that the model returns as it is
                copier.values[value] = graphs.copy_value(value)
                if value.is_initializer():
                    graph.initializers.add(copier[value])  # type: ignore[arg-type]
        copies = {value: copy for value, copy in copier.values.items() if copy is not None}
        fed = [*self._model.graph.inputs, *(value for value in self.cut if value.producer() not in own)]
        graph.inputs[:] = [copies[value] for value in fed if value in copies]
        graph.outputs[:] = [copies[value] for value in outputs]
        for value in self.cut:
            declare(copies[value], self._facts[value])
        graph.name = self._model.graph.name
        part.metadata_props.update(self._model.metadata_props)
        part.producer_name, part.producer_version = self._model.producer_name, self._model.producer_version
        return part

    def _with_later(self, nodes: Iterable[ir.Node]) -> set[ir.Node]:
        found = set(nodes)
        for node in self._nodes:
            if any(value.producer() in found for value in graphs.free_values(node)):
                found.add(node)
        return found

    def _with_earlier(self, nodes: Iterable[ir.Node]) -> set[ir.Node]:
        found = set(nodes)
        for node in reversed(self._nodes):
            if node in found:
                found.update(filter(None, (value.producer() for value in graphs.free_values(node))))
        return found

    def _is_decision(self, node: ir.Node) -> bool:
        return node.op_type not in QUANTIZING_OPERATORS and reach.is_step(node, self._facts)

    def _between_operands(self, node: ir.Node) -> set[ir.Node]:
        """For a comparison of two floats with one source, the nodes that only one of them has gone through.

        `scores == max_pool(scores)` holds nowhere if one side was rounded to FP16 and the other was not.
        """
        if node.op_type not in COMPARISONS or not self._is_decision(node):
            return set()
        operands = [value for value in node.inputs if value is not None]
        paths = [self._with_earlier(filter(None, [value.producer()])) for value in operands]
        first, second = (
            {each for each in (value, *(x for n in path for x in graphs.free_values(n))) if each.is_graph_input()}
            for value, path in zip(operands, paths, strict=True)
        )
        return paths[0] ^ paths[1] if first & second else set()

    def _only_serves(self, node: ir.Node, tail: set[ir.Node]) -> bool:
        """Whether the tail alone reads the node's results, and they are no floats or only a choice of its input."""
        types = [self._facts[value].dtype for value in node.outputs if graphs.is_used(value)]
        is_light = node.op_type in PICKING or not all(dtype and dtype.is_floating_point() for dtype in types)
        readers = {reader for value in node.outputs for reader in value.consumers()}
        is_returned = any(value.is_graph_output() for value in node.outputs)
        return is_light and bool(readers) and not is_returned and readers <= tail
