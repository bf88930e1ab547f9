"""The table of functions that derive a node's output facts from its input facts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from polyfix.facts.fact import Fact
from polyfix.facts.view import NodeView

Transfer = Callable[[NodeView], Fact | Sequence[Fact]]
_T = TypeVar("_T", bound=Transfer)

TRANSFERS: dict[str, Transfer] = {}


def infers(*operators: str) -> Callable[[_T], _T]:
    """Register a transfer function. If it raises `Unknown`, only the types of the outputs are inferred."""

    def register(function: _T) -> _T:
        if taken := TRANSFERS.keys() & operators:
            raise ValueError(f"{sorted(taken)} already have a transfer function")
        TRANSFERS.update(dict.fromkeys(operators, function))
        return function

    return register
