"""An image's values between its pixels."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence

from polyfix.authoring import Builder, Site, Tensor
from polyfix.facts import symbolic
from polyfix.rules.support.blocks import (
    INT64,
    clamp,
    is_inside,
    move_axis,
    reshape,
    unsqueeze,
    widened,
    within_budget,
)

MAX_SPATIAL_AXES = 4


def cubic_weight(op: Builder, distance: Tensor, a: float) -> Tensor:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return op.Where(distance < 1, near, op.Where(distance < 2, far, 0))


def neighbours(
    op: Site, x: Tensor, image: Tensor, coordinates: Sequence[Tensor], *, nearest: bool = False
) -> Iterator[Tensor]:
    """x[image, :, *coordinates] at each corner, times its weight, with the channels last. Outside, x is 0."""
    within_budget(op, len(coordinates), MAX_SPATIAL_AXES, "spatial axes")
    sizes = x.shape[2:]
    pixels = reshape(op, move_axis(op, widened(x), 1, -1), [x.shape[0] * symbolic.product(sizes), x.shape[1]])
    choices = []
    for place, size in zip(coordinates, sizes, strict=True):
        place = clamp(op, place, -1, size)  # so that a far one stays an integer
        low = op.Round(place) if nearest else op.Floor(place)
        ends = [(low, None)] if nearest else [(low, 1 - (place - low)), (low + 1, place - low)]
        indices = [(end.cast(INT64), weight) for end, weight in ends]
        choices.append([(clamp(op, index, 0, size - 1), is_inside(index, size), weight) for index, weight in indices])
    for corner in itertools.product(*choices):
        indices, insides, weights = zip(*corner, strict=True)
        row = functools.reduce(lambda row, pair: row * pair[0] + pair[1], zip(sizes, indices, strict=True), image)
        value = op.Where(unsqueeze(op, functools.reduce(operator.and_, insides), after=1), op.Gather(pixels, row), 0)
        if not nearest:
            value *= unsqueeze(op, functools.reduce(operator.mul, weights), after=1).cast(value.dtype)
        yield value


def interpolate(op: Site, x: Tensor, image: Tensor, coordinates: Sequence[Tensor], *, nearest: bool = False) -> Tensor:
    return functools.reduce(operator.add, neighbours(op, x, image, coordinates, nearest=nearest))
