"""Compares two tensors position by position."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from polyfix.compare import causes
from polyfix.compare.result import Comparison
from polyfix.compare.tolerance import Tolerance, is_float, is_numeric, is_real, widened
from polyfix.errors import PolyfixError

_WORST_SHOWN = 5


def compare(
    expected: ArrayLike,
    actual: ArrayLike,
    *,
    precision: str | None = None,
    tolerance: float | None = None,
    mask: ArrayLike | None = None,
) -> Comparison:
    """Floats must be close, integers of any width equal, and NaN and infinity in the same places.

    Args:
        precision: What `actual` was computed in, if that is coarser than its type: tf32, fp16, bf16 or int8.
        tolerance: The relative tolerance, in place of that of the precision.
        mask: Zero at the positions to leave out. Its axes are the leading axes of the tensors.
    """
    want, got = np.asarray(expected), np.asarray(actual)
    if want.shape != got.shape:
        summary = f"The shape is {list(got.shape)}, and {list(want.shape)} was expected."
        return Comparison(
            False, summary, causes=causes.of_shape(want, got, Tolerance.of(want, got, precision, tolerance))
        )
    kept = None if mask is None else spread(np.asarray(mask), want.shape)
    flat_want, flat_got = (x.ravel() if kept is None else x[kept] for x in (want, got))
    allowed = Tolerance.of(flat_want, flat_got, precision, tolerance)
    wrong = np.flatnonzero(~allowed.agree(flat_want, flat_got))
    left_out = "" if kept is None else f" The mask leaves out {want.size - flat_want.size:,}."
    metrics = _metrics(flat_want, flat_got)
    details = [*_describe(metrics), *_special_values(flat_want, flat_got)]
    if not wrong.size:
        return Comparison(True, f"All {flat_want.size:,} values agree ({allowed}).{left_out}", (*details,), (), metrics)
    for position in _worst(flat_want, flat_got, wrong):
        index = np.unravel_index(position if kept is None else np.flatnonzero(kept)[position], want.shape)
        details.append(f"At {list(map(int, index))}: {flat_got[position]!s}, expected {flat_want[position]!s}")
    summary = f"{wrong.size:,} of {flat_want.size:,} values differ ({allowed}).{left_out}"
    metrics |= _excess(flat_want, flat_got, wrong, allowed)
    found = causes.of_layout(want, got, allowed) or causes.of_bytes(want, got)
    found = found or causes.of_values(flat_want, flat_got, wrong, allowed)
    return Comparison(False, summary, (*details,), found, metrics)


def spread(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if mask.ndim > len(shape) or any(size not in (1, other) for size, other in zip(mask.shape, shape, strict=False)):
        raise PolyfixError(f"A mask of shape {list(mask.shape)} does not fit a tensor of shape {list(shape)}.")
    if mask.size and not mask.any():
        raise PolyfixError("The mask is all zero, so nothing would be compared.")
    return np.broadcast_to((mask != 0).reshape(mask.shape + (1,) * (len(shape) - mask.ndim)), shape)


def _metrics(want: np.ndarray, got: np.ndarray) -> dict[str, float]:
    """Over the positions at which both are finite. An error is actual minus expected."""
    if not is_real(want, got):
        return {}
    want, got = widened(want), widened(got)
    finite = np.isfinite(want) & np.isfinite(got)
    if not finite.any():
        return {}
    want, got = want[finite], got[finite]
    with np.errstate(all="ignore"):
        error, norms = got - want, np.linalg.norm(want) * np.linalg.norm(got)
        cosine = want @ got / norms if norms else not error.any()
        found = {"min_error": error.min(), "max_error": error.max(), "mean_error": error.mean(), "cosine": cosine}
    return {name: float(value) for name, value in found.items()}


def _excess(want: np.ndarray, got: np.ndarray, wrong: np.ndarray, allowed: Tolerance) -> dict[str, float]:
    """How far a mismatch goes: the share of the values, and the worst error in multiples of what it was allowed."""
    if allowed.precision is None:
        return {}
    expected = widened(want[wrong])
    with np.errstate(all="ignore"):
        ratios = np.abs(widened(got[wrong]) - expected) / (allowed.relative * np.abs(expected) + allowed.absolute)
    return {"share_wrong": wrong.size / want.size, "excess": float(np.where(np.isnan(ratios), np.inf, ratios).max())}


def _describe(metrics: dict[str, float]) -> Iterator[str]:
    if metrics:
        yield "Error: min {min_error:+.3g}, max {max_error:+.3g}, mean {mean_error:+.3g}. Cosine: {cosine:.6f}".format(
            **metrics
        )


def _special_values(want: np.ndarray, got: np.ndarray) -> Iterator[str]:
    if is_float(want) and is_float(got):
        for name, test in {"NaN": np.isnan, "Infinity": np.isinf}.items():
            wanted, found = test(want), test(got)
            if wanted.any() or found.any():
                yield f"{name}: {found.sum():,} found, {wanted.sum():,} expected, {(wanted & found).sum():,} in both"


def _worst(want: np.ndarray, got: np.ndarray, wrong: np.ndarray) -> np.ndarray:
    if not is_numeric(want, got):
        return wrong[:_WORST_SHOWN]
    with np.errstate(all="ignore"):
        errors = np.abs(widened(got[wrong]) - widened(want[wrong]))
    return wrong[np.argsort(-np.where(np.isnan(errors), np.inf, errors), kind="stable")[:_WORST_SHOWN]]
