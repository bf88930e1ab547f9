"""Inputs and attributes of operators that ONNX has no schema for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from polyfix.authoring import Site, Tensor


def padded(inputs: Sequence[Tensor | None], count: int) -> list[Any]:
    """The first `count` inputs, with None for each that is left off."""
    return [*inputs, *[None] * count][:count]


def plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x + term


def require_known(op: Site, inputs: int, attributes: str, **usual: Any) -> None:
    """These operators gain features and keep their version. Declines any but the named and the `usual` ones."""
    for index, value in enumerate(op.node.inputs[inputs:], inputs):
        op.require(value is None, f"its input {index} is not supported")
    for name in sorted(op.node.attributes.keys() - attributes.split()):
        op.require(op.view.attr(name) == usual.get(name), f"`{name}` = {op.view.attr(name)} is not supported")
