"""Tells an output that is small from one that is only rounding noise.

A probability of 1e-7 must be right to its own scale. The sum of a centred row is 1e-7 too, and any other order of
summing gives another number. The second kind shows itself by moving as much when the inputs change in their last bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyfix.files.inputs import Feed
from polyfix.verify.sameness import Agreement, Bound, agreement, largest_change

_LAST_BITS, _LAST_BITS_OF_HALF = 2.0**-22, 2.0**-10
_RUNS, _MARGIN = 3, 8


def agreements(
    feed: Feed,
    wanted: Sequence[Any],
    outputs: Sequence[Any],
    bounds: Sequence[Bound],
    run_original: Callable[[list[Feed]], Iterable[Sequence[Any]]],
) -> list[Agreement]:
    """For each output of one run. The original runs again only if noise could explain all that differs."""
    found = [agreement(*each) for each in zip(wanted, outputs, bounds, strict=True)]
    failed = [index for index, each in enumerate(found) if each.fault]

    def allowing(index: int, noise: float) -> Agreement:
        return agreement(wanted[index], outputs[index], replace(bounds[index], noise=noise))

    if failed and all(bounds[index].may_be_noise and not allowing(index, math.inf).fault for index in failed):
        step, rng = _LAST_BITS_OF_HALF if bounds[failed[0]].half else _LAST_BITS, np.random.default_rng(0)
        others = list(run_original([{k: _shaken(v, step, rng) for k, v in feed.items()} for _ in range(_RUNS)]))
        for index in failed:
            moved = max((largest_change(wanted[index], other[index]) for other in others), default=0)
            found[index] = allowing(index, _MARGIN * moved)
    return found


def _shaken(array: Any, step: float, rng: np.random.Generator) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        return array
    share = max(step, float(np.finfo(array.dtype).eps))
    return np.asarray(array * (1 + share * rng.uniform(-1, 1, array.shape)), array.dtype)
