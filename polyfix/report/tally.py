"""Error statistics by output, gathered while the outputs are compared."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from polyfix import spill
from polyfix.report.record import OutputError


class Tally:
    """The statistics of one output."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._values = self._equal = self._unmatched = 0
        self._largest = self._mean = self._max_value = 0.0
        self._decades: Counter[int] = Counter()

    def add(self, expected: Any, actual: Any) -> None:
        if isinstance(expected, list) and isinstance(actual, list):
            for pair in zip(expected, actual, strict=False):
                self.add(*pair)
            self._count(0, abs(len(expected) - len(actual)))
        elif isinstance(expected, list) or isinstance(actual, list):
            self._count(0, 1)
        elif (want := np.asarray(expected)).shape != (got := np.asarray(actual)).shape:
            self._count(0, max(want.size, got.size, 1))
        elif want.dtype.kind in "OUS" or got.dtype.kind in "OUS":
            equal = int(np.count_nonzero(want.astype(object) == got.astype(object)))
            self._count(equal, want.size - equal)
        else:
            for a, b in spill.pieces(want, got):
                self._measure(a, b)

    def _count(self, equal: int, unmatched: int) -> None:
        self._values += equal + unmatched
        self._equal += equal
        self._unmatched += unmatched

    def _measure(self, want: np.ndarray, got: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            a, b = (x if x.dtype.kind == "c" else x.astype(np.float64) for x in (want, got))
            if want.dtype.kind in "iu" and got.dtype.kind in "iu":  # a double cannot tell large ones apart
                distances = np.maximum(np.abs(a - b)[want != got], 1)
            else:
                distances = np.abs(a - b)[(a != b) & ~(np.isnan(a) & np.isnan(b))]
            errors = distances[np.isfinite(distances)]
            self._max_value = max(self._max_value, float(np.abs(a[np.isfinite(a)]).max(initial=0)))
        earlier = self._values - self._unmatched
        self._count(want.size - distances.size, distances.size - errors.size)
        self._values += errors.size
        measured = max(self._values - self._unmatched, 1)
        self._mean = self._mean * (earlier / measured) + float((errors / measured).sum())
        self._largest = max(self._largest, float(errors.max(initial=0)))
        powers, counts = np.unique(np.floor(np.log10(errors)).astype(np.int16), return_counts=True)
        self._decades.update(dict(zip(powers.tolist(), counts.tolist(), strict=True)))

    def result(self) -> OutputError:
        counts = self._values, self._equal, self._unmatched
        decades = tuple(sorted(self._decades.items()))
        return OutputError(self._name, *counts, self._largest, self._mean, self._max_value, decades)
