"""Likely reasons for a mismatch. Where a reason can be tested on the values, it is given only if the test passes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from polyfix.compare.tolerance import FP16_MAX, PRECISIONS, Tolerance, is_float, is_real, widened

_LAYOUTS = {
    (0, 2, 3, 1): "an NCHW/NHWC permutation (NHWC where NCHW was expected)",
    (0, 3, 1, 2): "an NCHW/NHWC permutation (NCHW where NHWC was expected)",
    (0, 2, 3, 4, 1): "an NCDHW/NDHWC permutation (NDHWC where NCDHW was expected)",
    (0, 4, 1, 2, 3): "an NCDHW/NDHWC permutation (NCDHW where NDHWC was expected)",
}
_MAX_PERMUTED_RANK = 6
_NOISE = 0.1  # of the norm: far more than rounding, and far less than values in the wrong places
# Where FP16 arithmetic stops when it gives no infinity. Qualcomm's HTP uses the top exponent for numbers too.
_SATURATED = (FP16_MAX, 65536.0, 131008.0)


def of_shape(want: np.ndarray, got: np.ndarray, allowed: Tolerance) -> tuple[str, ...]:
    if want.size != got.size:
        return of_bytes(want, got)
    in_order = bool(np.all(allowed.agree(want.ravel(), got.ravel())))
    if not in_order and (found := of_layout(want, got, allowed)):
        return found
    if want.squeeze().shape == got.squeeze().shape:
        return (f"a stray size-1 axis. Without it the values {'agree' if in_order else 'still differ'}.",)
    return ("a missing Reshape. The values agree in their flat order.",) if in_order else ()


def of_layout(want: np.ndarray, got: np.ndarray, allowed: Tolerance) -> tuple[str, ...]:
    """This looks at the order in memory, so it also finds a permuted buffer that was read with the expected shape."""
    if not 2 <= want.ndim <= _MAX_PERMUTED_RANK or not want.size:
        return ()
    probe = np.random.default_rng(0).integers(want.size, size=64)
    noise = min(_NOISE, _distance(want, got) / 5)  # a device's rounding may be past the tolerance too
    named = [order for order in _LAYOUTS if len(order) == want.ndim]
    for order in (*named, *itertools.permutations(range(want.ndim))):
        moved = want.transpose(order)
        pairs = (moved.flat[probe], got.flat[probe]), (moved, got)
        is_exact = all(np.all(allowed.agree(a.ravel(), b.ravel())) for a, b in pairs)
        if is_exact or all(_distance(a, b) < noise for a, b in pairs):
            name, rest = _LAYOUTS.get(order, "a permutation of the axes"), ", apart from small errors" * (not is_exact)
            return (f"{name}. The values are those of the expected tensor transposed by {list(order)}{rest}.",)
    return ()


def of_bytes(want: np.ndarray, got: np.ndarray) -> tuple[str, ...]:
    """FP16 values that were read as FP32 give half as many, or fill half of the buffer."""
    if got.dtype != np.float32 or not want.size or got.size not in (want.size, want.size / 2):
        return ()
    halves = np.ascontiguousarray(got).ravel().view(np.float16)[: want.size]
    is_half = _distance(want, halves) < min(_NOISE, _distance(want, got) / 10)
    return ("FP16 data that was read as FP32. For a .raw file, give --polyfix-raw-type float16.",) * is_half


def _distance(want: np.ndarray, got: np.ndarray) -> float:
    """The norm of the difference in flat order, over that of the expected floats. Infinite where there is none."""
    if want.size != got.size or not is_float(want) or not is_real(want, got):
        return np.inf
    with np.errstate(all="ignore"):
        a, b = widened(want).ravel(), widened(got).ravel()
        distance = np.linalg.norm(a - b) / np.linalg.norm(a)
    return np.inf if np.isnan(distance) else float(distance)


def of_values(want: np.ndarray, got: np.ndarray, wrong: np.ndarray, allowed: Tolerance) -> tuple[str, ...]:
    """The best explanation for two flat arrays that differ at the positions `wrong`."""
    if not is_real(want, got):
        return ()
    with np.errstate(all="ignore"):
        return tuple(itertools.islice(_explanations(want, got, wrong, allowed), 1))


def _explanations(want: np.ndarray, got: np.ndarray, wrong: np.ndarray, allowed: Tolerance) -> Iterator[str]:
    if not got.any():
        yield "an all-zero output. It was never written or copied back, or all of it underflowed."
    if is_float(got):
        yield from _overflow(widened(want[wrong]), widened(got[wrong]), allowed)
    elif got.itemsize < want.itemsize and got.dtype.kind in "iu" and not is_float(want):
        limits = np.iinfo(got.dtype)
        if np.all((want[wrong] > limits.max) | (want[wrong] < limits.min)):
            yield f"integer overflow. The expected values do not fit {got.dtype.name.upper()}."
    if got.size > 2 and np.all(got == got[0]) and not np.all(want == want[0]):
        yield f"a constant output. Every value is {got[0]!s}."
    # Among many values, sorting alone would bring a few wrong ones close to some others.
    moved = wrong if 2 * wrong.size < want.size else slice(None)
    if np.all(allowed.agree(np.sort(want[moved]), np.sort(got[moved]))) and not _is_rounding(want, got, allowed):
        yield "the right values in another order. If the order is free, use --compare polyfix-unordered."
    yield from _scale_or_offset(widened(want), widened(got), allowed)
    if precision := _is_rounding(want, got, allowed):
        yield f"rounding. The errors are within those of {precision}; --polyfix-precision {precision} allows them."


def _overflow(want: np.ndarray, got: np.ndarray, allowed: Tolerance) -> Iterator[str]:
    stuck = ~np.isfinite(got) | np.isclose(np.abs(got)[:, None], _SATURATED, 1e-5).any(axis=1)
    if (beyond := stuck & np.isfinite(want) & (np.abs(want) > FP16_MAX)).any():
        worst = np.argmax(np.where(beyond, np.abs(want), 0))
        yield f"FP16 overflow. {want[worst]:.6g} is beyond FP16's {FP16_MAX:.0f}, and became {got[worst]:.6g}."
    if (~np.isfinite(got) & np.isfinite(want)).any():
        if allowed.precision == "fp16":
            yield "FP16 overflow inside the model, which ends as NaN or infinity. --polyfix-layers finds the node."
        yield "an overflow (as in FP16) or a division by zero inside the model. --polyfix-layers finds the node."


def _scale_or_offset(want: np.ndarray, got: np.ndarray, allowed: Tolerance) -> Iterator[str]:
    """Undoes each guess on `got`, so that it is held to the same tolerance."""
    finite = np.isfinite(want) & np.isfinite(got)
    x, y = want[finite], got[finite]
    if x.size < 3 or not np.ptp(x):
        return
    slope = (x - x.mean()) @ (y - y.mean()) / np.square(x - x.mean()).sum()
    guesses = {
        "a constant offset of {1:+.6g}.": (1.0, (y - x).mean()),
        "a constant scale of {0:.6g}.": (x @ y / (x @ x), 0.0),
        "a constant scale of {0:.6g} and an offset of {1:+.6g}.": (slope, y.mean() - slope * x.mean()),
    }
    for text, (scale, offset) in guesses.items():
        if np.allclose((got - offset) / scale, want, allowed.relative, allowed.absolute or 1e-6, equal_nan=True):
            yield text.format(scale, offset)


def _is_rounding(want: np.ndarray, got: np.ndarray, allowed: Tolerance) -> str | None:
    for precision in ("fp16", "bf16") if allowed.precision else ():
        if PRECISIONS[precision] > allowed.relative and np.all(Tolerance.of(want, got, precision).agree(want, got)):
            return precision
    return None
