"""The table of a model's facts, and a node as seen through them, which is the same in every opset."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.facts.fact import Fact, Unknown, declared_type
from polyfix.ir import graphs, schemas


class Facts(abc.ABC):
    """`facts[value]` is what is proven of a value. It is learned when it is first asked for; `Inference` says how.

    `spans` are the least and the greatest value of inputs, by name. `ranges.range_of` starts from them.
    """

    def __init__(self, model: ir.Model, inputs: dict[ir.Value, Fact], spans: Mapping[str, tuple[float, float]]) -> None:
        self.model, self.opsets, self.spans = model, model.opset_imports, spans
        self.nested_trials = 0
        self.bounds_are_reached = False  # whether there is a profile, and one run can have all its greatest shapes
        self._known = inputs
        self.has_dynamic_inputs = any(fact.size is None for fact in inputs.values())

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

    @abc.abstractmethod
    def learn(self, view: NodeView, visit: Callable[[ir.Graph], None] | None = None) -> None:
        """Learn a node's outputs. `visit` takes the place of `learn_all` on each of its bodies."""

    @abc.abstractmethod
    def predict(self, view: NodeView) -> list[Fact]:
        """The outputs of a node without bodies, given the view's inputs. Nothing is stored."""

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        self.nested_trials += 1
        try:
            yield
        finally:
            self.nested_trials -= 1


class NodeView:
    """`view[0]` is the fact of the first input; `view.setting("axes")` is an attribute or a constant input."""

    __slots__ = ("facts", "inputs", "node", "operator", "signature")

    def __init__(self, node: ir.Node, facts: Facts, inputs: Sequence[Fact | None] | None = None) -> None:
        self.node, self.facts = node, facts
        self.operator = graphs.operator(node)
        self.signature = schemas.signature(node.domain, node.op_type, facts.opsets.get(node.domain))
        self.inputs = [None if value is None else facts[value] for value in node.inputs] if inputs is None else inputs

    def __getitem__(self, index: int) -> Fact:
        if (fact := self.input(index)) is None:
            raise Unknown(f"input {index} is absent")
        return fact

    @property
    def since(self) -> int:
        """The opset in which this version of the operator appeared."""
        return self.signature.since if self.signature else 0

    @property
    def outputs(self) -> list[Fact]:
        return [self.facts[value] for value in self.node.outputs]

    def input_value(self, which: int | str) -> ir.Value | None:
        index = self._index(which)
        return None if index is None else self.node.inputs[index]

    def input(self, which: int | str) -> Fact | None:
        """By position or by its name in the schema; None if absent."""
        index = self._index(which)
        return None if index is None else self.inputs[index]

    def _index(self, which: int | str) -> int | None:
        index = which if isinstance(which, int) else self.signature.inputs.get(which) if self.signature else None
        return index if index is not None and index < len(self.inputs) else None

    def attr(self, name: str, default: Any = None) -> Any:
        """The attribute, else the schema's default, else `default`."""
        if (attribute := self.node.attributes.data.get(name)) is not None:
            if attribute.is_ref():
                raise Unknown(f"`{name}` depends on the function's caller")
            return attribute.value
        return self.signature.defaults.get(name, default) if self.signature else default

    def setting(self, name: str, default: Any = None) -> Any:
        """What one opset takes as an attribute and another as an input, as Python numbers."""
        if (fact := self.input(name)) is None:
            return self.attr(name, default)
        if fact.value is None:
            raise Unknown(f"`{name}` is not a constant")
        return fact.value.tolist()

    def ints(self, name: str) -> list[int] | None:
        setting = self.setting(name)
        return None if setting is None else np.ravel(setting).tolist()

    def formulas(self, name: str) -> list[Any] | None:
        """Like `ints`, for numbers that need not be constant."""
        return self.ints(name) if (fact := self.input(name)) is None else fact.items()

    def producer(self, which: int | str, *operators: str) -> NodeView | None:
        """The node that gives this input, if it is one of these operators."""
        node = None if (value := self.input_value(which)) is None else value.producer()
        return NodeView(node, self.facts) if node is not None and graphs.operator(node) in operators else None

    def has_inputs_after(self, count: int) -> bool:
        return any(fact is not None for fact in self.inputs[count:])

    def gives_model_output(self) -> bool:
        result = self.node.outputs[0]
        return result.is_graph_output() and result.graph is self.facts.model.graph

    def uses_output(self, index: int) -> bool:
        return index < len(self.node.outputs) and graphs.is_used(self.node.outputs[index])

    def is_initializer(self, which: int | str) -> bool:
        """Whether a parser sees the input as weights: an initializer or a Constant, not a computed constant."""
        if (value := self.input_value(which)) is None:
            return False
        producer = value.producer()
        return value.const_value is not None if producer is None else graphs.operator(producer) == "Constant"


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Unknown(f"axis {axis} is out of range for rank {rank}")
    return axis % rank
