"""Whether two runs gave the same output."""

from __future__ import annotations

from typing import Any

import numpy as np

# Relative tolerance by the size of a float in bytes. It leaves room for sums taken in another order.
_TOLERANCES = {8: 1e-6, 4: 1e-4, 2: 1e-2, 1: 0.13}
USUAL_TOLERANCE = _TOLERANCES[4]


def difference(expected: Any, actual: Any, tolerance: float = 0, *, shapes_only: bool = False) -> str | None:
    """None if they agree, else how they do not. Integers must be equal, and NaN and infinity in the same places."""
    if isinstance(expected, list) or isinstance(actual, list):
        if not isinstance(expected, list) or not isinstance(actual, list) or len(expected) != len(actual):
            return "the sequences differ in length"
        pairs = zip(expected, actual, strict=True)
        return next(filter(None, (difference(*pair, tolerance, shapes_only=shapes_only) for pair in pairs)), None)
    want, got = np.asarray(expected), np.asarray(actual)
    if want.shape != got.shape:
        return f"its shape is {list(got.shape)} in place of {list(want.shape)}"
    if shapes_only:
        return None
    if (want.dtype, got.dtype) == (np.uint64, np.int64):  # a target without UINT64 gives the same bits
        got = got.view(np.uint64)
    if want.dtype.kind in "biuOUS" or "int" in want.dtype.name:
        same = want.astype(object) == got.astype(object) if want.dtype != got.dtype else want == got
    else:
        tolerance = max(tolerance, _TOLERANCES.get(min(want.itemsize, got.itemsize), _TOLERANCES[8]))
        want, got = (x if x.dtype.kind == "c" else x.astype(np.float64) for x in (want, got))
        same = np.isclose(got, want, tolerance, tolerance * _magnitude(want), equal_nan=True)
    if np.all(same):
        return None
    first = tuple(np.argwhere(~np.asarray(same))[0].tolist())
    wrong = np.size(same) - np.count_nonzero(same)
    return f"{wrong:,} of {want.size:,} values differ; at {list(first)} it is {got[first]} in place of {want[first]}"


def _magnitude(array: np.ndarray) -> float:
    """How large the values usually are. Mask constants are so far out that they would excuse any error."""
    sizes = np.abs(array[np.abs(array) < 1e4])
    return max(float(np.quantile(sizes, 0.9)) if sizes.size else 0.0, 1e-2)
