"""Merging the axes of a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from polyfix.authoring import Builder, Tensor
from polyfix.facts.symbolic import product
from polyfix.rules.support.blocks import reshape, transpose


def sizes(x: Tensor) -> list[int]:
    return [x.static(axis) for axis in range(x.rank)]


def merged_around(op: Builder, x: Tensor, axis: int, last: int | None = None) -> Tensor:
    """With the axes from `axis` to `last` as axis 1, and those before and behind as one each."""
    dims, stop = x.shape, (axis if last is None else last) + 1
    behind = [product(dims[stop:])] if dims[stop:] else []
    return reshape(op, x, [product(dims[:axis]), product(dims[axis:stop]), *behind])


def as_lines(op: Builder, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, list[int]]:
    """A matrix whose rows run along these axes, and the order that the axes were put in for it."""
    order = [*(axis for axis in range(x.rank) if axis not in axes), *axes]
    return merged_around(op, transpose(op, x, order), x.rank - len(axes), x.rank - 1), order
