"""Which sizes follow the values in the model's inputs, and not only their shapes."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.control_flow import runs_to_trip_count
from polyfix.facts.fact import INTEGER_RANGES
from polyfix.facts.inference import Inference
from polyfix.facts.symbolic import Atom, Dim
from polyfix.facts.view import Facts, NodeView
from polyfix.ir import graphs
from polyfix.ir.traits import SELECTING, SIZING_INPUTS


class DataSizes:
    """Goes through a model whose facts are all learned, and marks each unknown number that comes from the data.

    `sources` are the nodes at which such a number first becomes the size of a tensor. A compiler has to wait for it
    there, and cannot plan the rest of the run before.
    """

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.sources: list[ir.Node] = []
        self._data: set[ir.Value] = set()  # the values whose elements depend on the inputs' elements
        self._seen: set[Atom] = set()
        self._from_data: set[Atom] = set()
        self._in_shapes: set[Atom] = set()
        for value in graphs.fed_inputs(facts.model.graph):
            self._elements(value, is_data=True)
        self._graph(facts.model.graph)

    @classmethod
    def of(cls, model: ir.Model) -> DataSizes:
        facts = Inference(model)
        facts.learn_all(model.graph)
        return cls(facts)

    def follows_data(self, dim: Dim) -> bool:
        return not self._from_data.isdisjoint(symbolic.roots(dim))

    def reads_size(self, source: ir.Node) -> bool:
        """Whether one of `sources` takes its size from elements, and does not just compute it from an earlier size."""
        return not self._data.isdisjoint(self._sizing(source))

    def _graph(self, graph: ir.Graph) -> None:
        for node in graph:
            bodies, before = graphs.bodies(node), len(self.sources)
            is_data = not self._data.isdisjoint(graphs.free_values(node) if bodies else node.inputs)
            for body in bodies:
                self._seen |= self._atoms(body.inputs)
                for at, value in enumerate(body.inputs):
                    self._elements(value, is_data=is_data and (at > 0 or node.op_type != "Loop"))
                self._graph(body)
            self._sizes(node, varies_inside=len(self.sources) > before)
            if graphs.operator(node) in ("Shape", "Size"):
                is_data = not self._from_data.isdisjoint(self._atoms(node.inputs))
            for value in node.outputs:
                self._elements(value, is_data=is_data)

    def _sizes(self, node: ir.Node, *, varies_inside: bool) -> None:
        atoms = self._atoms(node.outputs)
        if new := atoms - self._seen:
            inner = [value for body in graphs.bodies(node) for value in body.outputs]
            is_lost = bool(self._from_data & self._atoms([*node.inputs, *inner]) - atoms)
            if varies_inside or (is_lost and node.op_type != "Loop"):
                self._from_data |= new
            elif not self._data.isdisjoint(self._sizing(node)):
                self._from_data |= new & self._counted(node) if node.op_type == "Loop" else new
            self._seen |= new
        if (atoms & self._from_data) - self._in_shapes:
            self.sources.append(node)
        self._in_shapes |= atoms

    def _sizing(self, node: ir.Node) -> list[ir.Value | None]:
        """The values whose elements can decide a size of the node's outputs."""
        operator, function = graphs.operator(node), self.facts.model.functions.get(node.op_identifier())
        if any(graphs.operator(each) in SELECTING for each in function or [node]):
            return list(node.inputs)
        if operator == "Loop" and not runs_to_trip_count(NodeView(node, self.facts)):
            return [*node.inputs[:2], graphs.bodies(node)[0].outputs[0]]
        places = (0,) if operator in ("If", "Loop") else SIZING_INPUTS.get(operator, ())
        return [node.inputs[at] for at in places if at < len(node.inputs)]

    def _counted(self, loop: ir.Node) -> set[Atom]:
        """What the number of iterations can change: a carried value's shape, and the length of a scan output."""
        carried = len(loop.inputs) - 2
        lengths = [dim for value in loop.outputs[carried:] for dim in (self.facts[value].shape or ())[:1]]
        return self._atoms(loop.outputs[:carried]) | _unknowns(lengths)

    def _elements(self, value: ir.Value, *, is_data: bool) -> None:
        fact = self.facts[value]
        if fact.is_constant:
            return
        if fact.dtype in INTEGER_RANGES and fact.is_followed:
            atoms = _unknowns(fact.items())
            self._from_data |= atoms - self._seen if is_data else set()
            self._seen |= atoms
            is_data = not self._from_data.isdisjoint(atoms)
        if is_data:
            self._data.add(value)

    def _atoms(self, values: Iterable[ir.Value | None]) -> set[Atom]:
        return _unknowns(dim for value in values if value is not None for dim in self.facts[value].shape or ())


def _unknowns(dims: Iterable[Dim]) -> set[Atom]:
    return {atom for dim in dims for atom in symbolic.roots(dim) if atom.op != "dim"}
