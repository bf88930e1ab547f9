"""The one definition of "the same output", which every check of a fix uses.

It shares its test of closeness and its precisions with the comparators of `polyfix.compare`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyfix import spill
from polyfix.compare.tolerance import PRECISIONS, are_close, is_float, widened

# Relative tolerance by the size of a float in bytes. It leaves room for sums taken in another order.
_TOLERANCES = {8: 1e-6, 4: PRECISIONS["fp32"], 2: PRECISIONS["fp16"], 1: PRECISIONS["int8"]}
USUAL_TOLERANCE = _TOLERANCES[4]
MASK_CONSTANTS = 1e4  # values this large would excuse any error beside them
_SIZE_OF_ZEROS = 1e-2  # an output of only zeros has no scale of its own
_SAMPLE = 2**20

# For an output that was computed in FP16 throughout.
_HALF_RELATIVE = 0.02  # of each value
_HALF_SPREAD = 0.2  # of the output's root mean square, for each value
_HALF_FLOOR = 1e-3  # of the output's largest value, or of 1 if that is less
_JUMPS = 0.02  # the share of values that may differ behind a comparison, a rounding or an ArgMax
_SATURATED = 6e4
_SHORTEST_ROW = 32


@dataclass(frozen=True)
class Bound:
    """How far one output may be from the original's.

    tolerance: The relative error of each float, where a rule ahead of the output states more than its type's usual one.
    half: For an output that is computed in FP16: the most for the norm of the error over the norm of the output.
    row: The same for each row of it, such as one token's vector. 0 sets no such bound.
    ties: For scores that are only ranked, and mostly near 0: each may be off by this share of the largest.
    has_steps: A comparison or a rounding of floats comes before it, so FP16 may decide a few near ties otherwise.
    is_random: Only its shape is compared.
    saturates: All that is past FP16's range counts as equal.
    noise: How far the original's output moves when its inputs change in their last bits.
    may_be_noise: Whether to measure that. It is off where a node can stay in FP32 instead.
    """

    tolerance: float = 0
    half: float = 0
    row: float = 0
    ties: float = 0
    has_steps: bool = False
    is_random: bool = False
    saturates: bool = False
    noise: float = 0
    may_be_noise: bool = True


@dataclass(frozen=True)
class Agreement:
    """`fault` is empty if the outputs agree. `error` is the relative error of the norm, under a bound with `half`.

    `excess` is then the worst error of the norm, a row or a value, as a multiple of what the bound allows.
    """

    error: float = 0
    fault: str = ""
    excess: float = 0


def difference(expected: Any, actual: Any, tolerance: float = 0) -> str | None:
    """None if two results of full precision agree, else how they do not."""
    return agreement(expected, actual, Bound(tolerance)).fault or None


def agreement(expected: Any, actual: Any, bound: Bound) -> Agreement:
    """Integers must be equal, and NaN and infinity in the same places. In FP16, anything will do for a NaN."""
    if isinstance(expected, list) or isinstance(actual, list):
        if not isinstance(expected, list) or not isinstance(actual, list) or len(expected) != len(actual):
            return Agreement(fault="the sequences differ in length")
        parts = (agreement(*pair, bound) for pair in zip(expected, actual, strict=True))
        return max(parts, key=lambda part: (bool(part.fault), part.error), default=Agreement())
    want, got = np.asarray(expected), np.asarray(actual)
    if want.shape != got.shape:
        return Agreement(fault=f"its shape is {list(got.shape)} in place of {list(want.shape)}")
    if bound.is_random or not want.size:
        return Agreement()
    if (want.dtype, got.dtype) == (np.uint64, np.int64):  # a target without UINT64 gives the same bits
        got = got.view(np.uint64)
    if not is_float(want):
        common = want.dtype if want.dtype == got.dtype else object
        same = (a.astype(common, copy=False) == b.astype(common, copy=False) for a, b in spill.pieces(want, got))
        return Agreement(fault=_strays(want, got, same, bound))
    if bound.half:
        return _in_half(widened(want), widened(got), bound)
    if want.dtype == got.dtype and all(np.array_equal(a, b) for a, b in spill.pieces(want, got)):
        return Agreement()
    tolerance = max(bound.tolerance, _TOLERANCES.get(min(want.itemsize, got.itemsize), _TOLERANCES[8]))
    # An output that is all rounding noise, such as the sum of a centred row, may be off by about that noise.
    slack = max(tolerance * _magnitude(want), min(bound.noise, tolerance * _SIZE_OF_ZEROS))
    close = (are_close(a, b, tolerance, slack) for a, b in spill.pieces(want, got))
    return Agreement(fault=_strays(want, got, close, bound))


def largest_change(before: Any, after: Any) -> float:
    """Between two results of floats, leaving out all that is not finite. 0 for any other pair."""
    if not isinstance(before, np.ndarray) or not is_float(before) or before.shape != np.shape(after):
        return 0
    with np.errstate(all="ignore"):
        changes = np.abs(before.astype(np.float64) - after.astype(np.float64))
    return float(np.max(changes, initial=0, where=np.isfinite(changes)))


def _magnitude(array: np.ndarray) -> float:
    """How large the values usually are: the 90th percentile. A few large values among tiny ones count too.

    Past a million values, the percentile is that of a seeded sample of a million.
    """
    rng, share, largest, sample = np.random.default_rng(0), _SAMPLE / array.size, 0.0, []
    for (piece,) in spill.pieces(array):
        sizes = np.abs(widened(piece))
        sizes = sizes[sizes < MASK_CONSTANTS]
        largest = max(largest, float(sizes.max(initial=0)))
        sample.append(sizes if share >= 1 else rng.choice(sizes, math.ceil(share * sizes.size)))
    if not largest:
        return _SIZE_OF_ZEROS
    return max(float(np.quantile(np.concatenate(sample), 0.9)), min(largest, _SIZE_OF_ZEROS))


def _strays(want: np.ndarray, got: np.ndarray, same: Iterable[np.ndarray], bound: Bound) -> str:
    """`same` says for each value whether it agrees, in flat pieces."""
    wrong = before = 0
    for piece in same:
        if not wrong:
            before += piece.size if piece.all() else int(np.argmin(piece))
        wrong += piece.size - int(np.count_nonzero(piece))
    if wrong <= (_JUMPS * want.size if bound.half and bound.has_steps else 0):
        return ""
    first = tuple(map(int, np.unravel_index(before, want.shape)))
    was, now = (f"{widened(np.asarray(x[first])).item():.9g}" if is_float(want) else x[first] for x in (want, got))
    return f"{wrong:,} of {want.size:,} values differ; at {list(first)} it is {now!s} in place of {was!s}"


def _in_half(want: np.ndarray, got: np.ndarray, bound: Bound) -> Agreement:
    a, b = (np.where(np.isnan(want), 0, x) for x in (want, got))
    if bound.saturates:
        a, b = (np.clip(x, -_SATURATED, _SATURATED) for x in (a, b))
    usual = np.abs(a) < _SATURATED
    size, largest = _root_mean_square(a[usual]), float(np.abs(a[usual]).max(initial=0))
    floor = max(_HALF_FLOOR * min(largest or 1, 1), min(bound.noise, _HALF_FLOOR))
    same = are_close(a, b, _HALF_RELATIVE, slack := max(_HALF_SPREAD * size, bound.ties * largest) + floor)
    distance = _root_mean_square(a[same & usual] - b[same & usual])
    error = distance / max(size, floor)
    with np.errstate(invalid="ignore"):
        worst = _row_error(a, b, floor) if bound.row else 0
        shares = np.abs(a - b) / (_HALF_RELATIVE * np.abs(a) + slack)
    stray = 0 if bound.has_steps else float(shares.max(initial=0, where=np.isfinite(shares)))
    fault = _strays(want, got, [np.ravel(same)], bound)
    if not fault and error > bound.half and distance > min(bound.noise, _HALF_FLOOR):
        fault = f"the relative error is {error:.2g}"
    if not fault and worst > bound.row:
        fault = f"the relative error of one row is {worst:.2g}"
    return Agreement(error, fault, max(error / bound.half, worst / (bound.row or 1), stray))


def _row_error(want: np.ndarray, got: np.ndarray, floor: float) -> float:
    """Over the row's own norm, or over the usual row's if that is larger."""
    if want.ndim < 2 or want.shape[-1] < _SHORTEST_ROW:
        return 0
    a, b = (np.where(np.isfinite(want), x, 0) for x in (want, got))
    norms = np.linalg.norm(a, axis=-1)
    usual = max(_root_mean_square(norms), floor * want.shape[-1] ** 0.5)
    return float(np.max(np.linalg.norm(a - b, axis=-1) / np.maximum(norms, usual)))


def _root_mean_square(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array, dtype=np.float64)))) if array.size else 0.0
