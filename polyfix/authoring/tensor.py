"""A value as a rule sees it: facts to read, and arithmetic that builds nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from polyfix.facts import Dim, Fact, Facts, NodeView, Unknown
from polyfix.ir import graphs


class Emitter(Protocol):
    """What a tensor needs of the `Builder` that made it."""

    facts: Facts

    def __getattr__(self, op_type: str) -> Callable[..., Any]: ...
    def emit(self, op_type: str, *inputs: Any, **settings: Any) -> Any: ...
    def tensor(self, value: ir.Value | None) -> Tensor: ...
    def const(self, data: Any, dtype: ir.DataType | None = None) -> Tensor: ...
    def require(self, condition: object, reason: str) -> None: ...
    def at_hand(self) -> Iterable[ir.Value]: ...


def _binary(op_type: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return self.builder.emit(op_type, *((other, self) if reflected else (self, other)))

    return method


class Tensor:
    """Reading `dtype`, `shape`, `rank` or `constant` where it is not proven declines the rule."""

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def __init__(self, value: ir.Value, builder: Emitter) -> None:
        self.value, self.builder = value, builder

    @property
    def fact(self) -> Fact:
        return self.builder.facts[self.value]

    @property
    def dtype(self) -> ir.DataType:
        if (dtype := self.fact.dtype) is None:
            raise Unknown(f"the type of '{self.value.name}' is unknown")
        return dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        if (shape := self.fact.shape) is None:
            raise Unknown(f"the rank of '{self.value.name}' is unknown")
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def static(self, axis: int) -> int:
        if not isinstance(dim := self.shape[axis], int):
            raise Unknown(f"axis {axis} of '{self.value.name}' is dynamic")
        return dim

    @property
    def constant(self) -> np.ndarray:
        if (array := self.fact.value) is None:
            raise Unknown(f"'{self.value.name}' is not a constant")
        return array

    def made_by(self, *operators: str) -> NodeView | None:
        """The node that produces it, if that is one of these operators."""
        node = self.value.producer()
        return NodeView(node, self.builder.facts) if node is not None and graphs.operator(node) in operators else None

    def cast(self, dtype: ir.DataType) -> Tensor:
        return self if self.fact.dtype == dtype else self.builder.emit("Cast", self, to=dtype)

    def __neg__(self) -> Tensor:
        return self.builder.emit("Neg", self)

    def __invert__(self) -> Tensor:
        return self.builder.emit("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no truth value while the graph is built; compare an optional input with None")

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    __lt__, __gt__ = _binary("Less"), _binary("Greater")
    __le__, __ge__ = _binary("LessOrEqual"), _binary("GreaterOrEqual")
