"""Comparisons for outputs whose order the model leaves open."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from polyfix.compare.matching import match
from polyfix.compare.result import Comparison
from polyfix.compare.tolerance import Tolerance, is_numeric, widened
from polyfix.errors import PolyfixError

_SHOWN = 5


def compare_rows(
    expected: np.ndarray | Sequence[np.ndarray],
    actual: np.ndarray | Sequence[np.ndarray],
    *,
    axis: int = 0,
    precision: str | None = None,
    tolerance: float | None = None,
) -> Comparison:
    """The slices along `axis` must agree in some order. The axes before it are batches, which keep theirs.

    A list of arrays is a table whose columns they are, such as boxes and their scores: one order must serve all.
    """
    wants, gots = ([x] if isinstance(x, np.ndarray) else list(map(np.asarray, x)) for x in (expected, actual))
    want_shapes, got_shapes = ([list(x.shape) for x in side] for side in (wants, gots))
    if want_shapes != got_shapes:
        return Comparison(False, f"The shapes are {got_shapes}, and {want_shapes} were expected.")
    if not wants or not -wants[0].ndim <= axis < wants[0].ndim:
        raise PolyfixError(f"Tensors of the shapes {want_shapes} have no axis {axis}.")
    leading = wants[0].shape[: axis % wants[0].ndim + 1]
    if any(x.shape[: len(leading)] != leading for x in wants):
        raise PolyfixError(f"Tensors of the shapes {want_shapes} do not share their rows on axis {axis}.")
    allowed = [Tolerance.of(want, got, precision, tolerance) for want, got in zip(wants, gots, strict=True)]
    wants, gots = ([x.reshape(*leading, math.prod(x.shape[len(leading) :])) for x in side] for side in (wants, gots))
    missing: list[tuple[int, ...]] = []
    extra: list[tuple[int, ...]] = []
    for batch in np.ndindex(leading[:-1]):
        partner = _pair_rows([x[batch] for x in wants], [x[batch] for x in gots], allowed)
        missing += [(*batch, row) for row in np.flatnonzero(partner < 0).tolist()]
        extra += [(*batch, row) for row in np.setdiff1d(np.arange(len(partner)), partner).tolist()]
    total = math.prod(leading)
    if not missing:
        return Comparison(True, f"All {total:,} rows on axis {len(leading) - 1} agree, in some order.")
    details = [f"Missing: the expected row {list(at)}, {_row(wants, at)}" for at in missing[:_SHOWN]]
    details += [f"Unexpected: the row {list(at)}, {_row(gots, at)}" for at in extra[:_SHOWN]]
    summary = f"{len(missing):,} of {total:,} rows on axis {len(leading) - 1} have no match."
    return Comparison(False, summary, (*details,))


def _row(columns: Sequence[np.ndarray], at: tuple[int, ...]) -> str:
    return " ".join(np.array2string(x[at], threshold=8, precision=6, max_line_width=200) for x in columns)


def _pair_rows(wants: list[np.ndarray], gots: list[np.ndarray], allowed: list[Tolerance]) -> np.ndarray:
    def agree(rows: np.ndarray | int, others: np.ndarray) -> np.ndarray:
        each = [t.agree(want[rows], got[others]).all(-1) for want, got, t in zip(wants, gots, allowed, strict=True)]
        return np.logical_and.reduce(each)

    count = len(wants[0])
    every = np.arange(count)
    if agree(every, every).all():
        return every
    # Sorting by the most varied column pairs off nearly all rows, and bounds the search for the others.
    columns = [(part, column) for part, want in enumerate(wants) for column in range(min(want.shape[1], 16))]
    columns.sort(key=lambda at: len(np.unique(_sortable(wants[at[0]][:, at[1]]))))
    want_keys, got_keys = ([_sortable(side[part][:, column]) for part, column in columns] for side in (wants, gots))
    want_order, got_order = np.lexsort(want_keys), np.lexsort(got_keys)
    paired, ordered, slack = agree(want_order, got_order), got_keys[-1][got_order], allowed[columns[-1][0]]

    def fits(row: int) -> np.ndarray:
        low = high = key = want_keys[-1][row]
        if slack.precision and np.isfinite(key):
            reach = slack.absolute + slack.relative * abs(key)
            low, high = key - reach, key + reach
        near = got_order[np.searchsorted(ordered, low) : np.searchsorted(ordered, high, "right")]
        return near[agree(row, near)]

    return match(count, count, fits, zip(want_order[paired], got_order[paired], strict=True))


def _sortable(column: np.ndarray) -> np.ndarray:
    return widened(column) if is_numeric(column) else column.astype(str)


@dataclass(frozen=True)
class TopK:
    """The outputs of a TopK. Either may be left out."""

    values: np.ndarray | None = None
    indices: np.ndarray | None = None


def compare_top_k(
    expected: TopK,
    actual: TopK,
    *,
    data: ArrayLike | None = None,
    axis: int = -1,
    largest: bool = True,
    precision: str | None = None,
    tolerance: float | None = None,
) -> Comparison:
    """The same elements must be picked, in any order, except among equal values.

    With `data`, the tensor that they are picked from, each index is looked up. Without, an index that is
    not among the expected ones passes only with the value of the last place, as a tie there would give.
    """
    pairs = [(expected.values, actual.values), (expected.indices, actual.indices)]
    for want, got in pairs:
        if np.shape(want) != np.shape(got):  # type: ignore[arg-type]
            return Comparison(False, f"The shape is {list(np.shape(got))}, and {list(np.shape(want))} was expected.")  # type: ignore[arg-type]
    want, got, wanted, picked = (None if x is None else np.moveaxis(x, axis, -1) for pair in pairs for x in pair)
    source = None if data is None else np.moveaxis(np.asarray(data), axis, -1)
    faults: dict[str, np.ndarray] = {}
    if picked is not None:
        faults["an index is picked twice"] = np.diff(np.sort(picked)) == 0
    if source is not None and picked is not None and wanted is not None:
        outside = faults["an index is out of range"] = (picked < 0) | (picked >= source.shape[-1])
        looked_up = np.take_along_axis(source, np.where(outside, 0, picked.astype(np.int64)), -1)
        want = np.take_along_axis(source, wanted.astype(np.int64), -1) if want is None else want
        allowed = Tolerance.of(want, looked_up if got is None else got, precision, tolerance)
        faults["an index points at a value outside the top"] = ~allowed.agree(np.sort(want), np.sort(looked_up))
        if got is not None:
            faults["a value is not the one at its index"] = ~allowed.agree(looked_up, got)
    elif want is not None and got is not None:
        allowed = Tolerance.of(want, got, precision, tolerance)
        faults["the values differ"] = ~allowed.agree(np.sort(want), np.sort(got))
        if picked is not None and wanted is not None and picked.size:
            due = _due_values(want, wanted, picked, largest)
            faults["an index differs where no values tie"] = ~allowed.agree(due, got)
    elif picked is not None and wanted is not None:
        faults["the indices differ"] = np.sort(wanted) != np.sort(picked)
    details = [
        f"{fault.capitalize()} in {rows.sum():,} of {rows.size:,} rows, first {np.argwhere(rows)[0].tolist()}"
        for fault, found in faults.items()
        if (rows := np.atleast_1d(found.any(-1))).any()
    ]
    if details:
        return Comparison(False, "The top elements differ beyond order and ties.", (*details,))
    unchecked = (
        source is None and picked is not None and wanted is not None and (np.sort(wanted) != np.sort(picked)).any()
    )
    note = " Other indices in the last place are taken to be ties." if unchecked else ""
    return Comparison(True, f"The top elements agree, up to order and ties.{note}")


def _due_values(want: np.ndarray, wanted: np.ndarray, picked: np.ndarray, largest: bool) -> np.ndarray:
    """For each picked index the expected value at it, or else that of the last place."""
    due = np.empty_like(want)
    for row in np.ndindex(want.shape[:-1]):
        known = dict(zip(wanted[row].tolist(), want[row], strict=True))
        last = want[row].min() if largest else want[row].max()
        due[row] = [known.get(index, last) for index in picked[row].tolist()]
    return due
