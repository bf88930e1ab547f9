"""The facts of a whole model, learned node by node in the order of execution."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.discovery import import_modules
from polyfix.facts import control_flow, symbolic
from polyfix.facts.evaluate import with_values
from polyfix.facts.fact import Fact, Unknown, declared_type
from polyfix.facts.standard import StandardInference
from polyfix.facts.transfer import TRANSFERS
from polyfix.facts.view import NodeView
from polyfix.profile import Bounds

import_modules("polyfix.facts.operators")

# A branch that never runs may hold shapes that do not fit its operators. Nothing is known of those.
_CONTRADICTIONS = (Unknown, ArithmeticError, IndexError, ValueError)


class Facts:
    """`facts[value]` is what is proven of a value. With `bounds`, it is proven only within them.

    `spans` are the least and the greatest value of inputs, by name. `ranges.range_of` starts from them.

    Dimension names and `value_info` shapes are claims, and are not believed: each dynamic dimension
    of an input is an unknown of its own, and may be 0.
    """

    def __init__(
        self,
        model: ir.Model,
        bounds: Mapping[str, Bounds] | None = None,
        spans: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        self.model, self.spans = model, spans or {}
        self.opsets = model.opset_imports
        self.nested_trials = 0
        self._standard = StandardInference(self.opsets)
        self._known = {value: _of_input(value, (bounds or {}).get(value.name or "")) for value in model.graph.inputs}
        self.has_dynamic_inputs = any(fact.size is None for fact in self._known.values())

    def __getitem__(self, value: ir.Value) -> Fact:
        try:
            return self._known[value]
        except KeyError:
            self._catch_up(value)
            return self._known[value]

    get = __getitem__

    def __setitem__(self, value: ir.Value, fact: Fact) -> None:
        self._known[value] = fact

    def types(self) -> set[ir.DataType | None]:
        """The element types met so far. It is far quicker than a walk over the model."""
        return {fact.dtype for fact in self._known.values()}

    def _catch_up(self, wanted: ir.Value) -> None:
        pending = [wanted]
        while pending:
            value = pending[-1]
            if value in self._known:
                pending.pop()
            elif (producer := value.producer()) is None:
                is_weight = value.const_value is not None and not value.is_graph_input()
                self._known[value] = Fact.of_tensor(value.const_value) if is_weight else declared_type(value)  # type: ignore[arg-type]
            elif missing := [source for source in producer.inputs if source and source not in self._known]:
                pending += missing
            else:
                self.learn(NodeView(producer, self))

    def learn_all(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self.learn(NodeView(node, self))

    def learn(self, view: NodeView, visit: Callable[[ir.Graph], None] | None = None) -> None:
        """Learn a node's outputs. `visit` takes the place of `learn_all` on each of its bodies."""
        node = view.node
        if bodies := graphs.bodies(node):
            results = self._across(view, bodies, visit or self.learn_all)
        elif node.domain and (function := self.model.functions.get(node.op_identifier())):
            nodes, outputs = graphs.instantiate(function, node)
            self.learn_all(nodes)
            results = [Fact() if value is None else self[value] for value in outputs]
            graphs.detach(nodes)
        else:
            results = self.predict(view)
        for index, value in enumerate(node.outputs):
            fact = results[index] if index < len(results) else Fact()
            if fact.dtype is None and fact.container is None and value.type is not None:
                fact = Fact(value.dtype, fact.shape) if isinstance(value.type, ir.TensorType) else declared_type(value)
            self._known[value] = fact

    def predict(self, view: NodeView) -> list[Fact]:
        """The outputs of a node without bodies, given the view's inputs. Nothing is stored."""
        transfer = TRANSFERS.get(view.operator)
        if transfer is None:
            results = self._standard(view, shapes=True)
        else:
            try:
                found = transfer(view)
                results = [found] if isinstance(found, Fact) else list(found[: len(view.node.outputs)])
            except _CONTRADICTIONS:
                results = self._standard(view, shapes=False)
        return with_values(view, results)

    def _across(self, view: NodeView, bodies: Sequence[ir.Graph], visit: Callable[[ir.Graph], None]) -> list[Fact]:
        entered = symbolic.mark()
        try:
            control_flow.enter(view)
        except _CONTRADICTIONS:
            self._known.update((value, declared_type(value)) for body in bodies for value in body.inputs)
        for body in bodies:
            visit(body)
        try:
            return control_flow.leave(view, entered)
        except _CONTRADICTIONS:
            return []

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        self.nested_trials += 1
        try:
            yield
        finally:
            self.nested_trials -= 1


def _of_input(value: ir.Value, bounds: Bounds | None) -> Fact:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return declared_type(value)
    if bounds is not None and bounds.of_content:
        elements = np.array(list(map(symbolic.opaque, bounds.lo, bounds.hi)), dtype=object)
        return Fact.of_elements(value.dtype, elements.reshape(value.shape.numpy()))
    dims: list[symbolic.Dim] = []
    for axis, dim in enumerate(value.shape):
        if isinstance(dim, int) and dim >= 0:
            dims.append(dim)
        else:
            name = (isinstance(dim, ir.SymbolicDim) and dim.value) or f"{value.name}[{axis}]"
            ends = () if bounds is None else (bounds.lo[axis], bounds.hi[axis])
            dims.append(symbolic.input_dim(value, axis, name, *ends))
    return Fact(value.dtype, dims)
