"""The `form` decorator."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from polyfix.facts import NodeView

ANY = "*"  # in place of an operator: every operator


@dataclass(frozen=True)
class Finding:
    """What a form's test says of one node, where plain True is not enough."""

    detail: str = ""
    advice: str = ""


Test = Callable[[NodeView], bool | str | Finding | None]


@dataclass(frozen=True, eq=False)
class Form:
    name: str
    description: str
    operators: tuple[str, ...]
    test: Test
    sees_profile: bool = False
    dtype: ir.DataType | None = None


def form(*operators: str, sees_profile: bool = False, dtype: ir.DataType | None = None) -> Callable[[Test], Form]:
    """Declare a form of these operators. The first paragraph of the function's docstring describes it to the user.

    The function gets a node and is truthy if the node has the form. A string or a `Finding` also says what is wrong
    with this very node. With `sees_profile`, it is asked again with the facts that hold only within the profile.
    With `dtype`, it is asked only about nodes that read or give that type, which spares time in a form of `ANY`.
    """
    return lambda test: Form(public_name(test), first_paragraph(test), operators, test, sees_profile, dtype)


def public_name(function: Callable[..., Any]) -> str:
    return function.__name__.replace("_", "-")


def first_paragraph(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
