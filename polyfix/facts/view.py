"""A node seen through the facts, the same in every opset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import schemas
from polyfix.facts.fact import Fact, Unknown

if TYPE_CHECKING:
    from polyfix.facts.store import Facts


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
