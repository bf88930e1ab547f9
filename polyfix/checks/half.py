"""Whether an output that was computed in FP16 throughout is the right one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polyfix.files.inputs import Feed

_RELATIVE = 0.02  # of the whole tensor's norm, and of each value
_SPREAD = 0.2  # of the typical size, for each value
_FLOOR = 1e-3
_JUMPS = 0.02  # the share of values that may differ behind a comparison, a rounding or an ArgMax
_SATURATED = 6e4


@dataclass(frozen=True)
class Agreement:
    """`error` is the norm of the difference over that of the expected values."""

    error: float = 0
    fault: str = ""


def as_half(feed: Feed) -> Feed:
    """With the floats that FP16 can hold rounded to it, so that both sides start from the same numbers."""

    def rounded(array: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            half = array.astype(np.float16)
        return np.where(np.isfinite(half), half, array).astype(array.dtype)

    return {k: rounded(v) if isinstance(v, np.ndarray) and v.dtype.kind == "f" else v for k, v in feed.items()}


def agreement(
    want: np.ndarray, got: np.ndarray, *, has_steps: bool = False, shapes_only: bool = False, saturating: bool = False
) -> Agreement:
    """Where NaN is expected, anything will do. With `saturating`, all that is past FP16's range counts as equal."""
    if want.shape != got.shape:
        return Agreement(fault=f"its shape is {list(got.shape)} in place of {list(want.shape)}")
    if shapes_only or not want.size:
        return Agreement()
    error = 0.0
    if want.dtype.kind == "f":
        a, b = (np.where(np.isnan(want), 0, x).astype(np.float64) for x in (want, got))
        if saturating:
            a, b = (np.clip(x, -_SATURATED, _SATURATED) for x in (a, b))
        usual = np.abs(a) < _SATURATED
        size = _root_mean_square(a[usual])
        same = np.isclose(b, a, _RELATIVE, _SPREAD * size + _FLOOR)
        distance = _root_mean_square(a[same & usual] - b[same & usual])
        error = distance / max(size, _FLOOR)
        if np.all(same | has_steps) and distance > _RELATIVE * size + _FLOOR:
            return Agreement(error, f"the relative error is {error:.2g}")
    else:
        same = want == got
    wrong = want.size - np.count_nonzero(same)
    if wrong <= _JUMPS * want.size * has_steps:
        return Agreement(error)
    first = tuple(np.argwhere(~np.asarray(same))[0].tolist())
    where = f"at {list(first)} it is {got[first]:g} in place of {want[first]:g}"
    return Agreement(error, f"{wrong:,} of {want.size:,} values differ; {where}")


def overall_error(want: np.ndarray, got: np.ndarray) -> float:
    """The relative error with every value in it. Integers and booleans have none short of infinity."""
    if want.shape != got.shape or want.dtype.kind != "f":
        return 0.0 if np.array_equal(want, got) else np.inf
    with np.errstate(invalid="ignore"):
        error = _root_mean_square(want.astype(np.float64) - got) / max(
            _root_mean_square(want.astype(np.float64)), _FLOOR
        )
    return np.inf if np.isnan(error) else error


def _root_mean_square(array: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(array)))) if array.size else 0.0
