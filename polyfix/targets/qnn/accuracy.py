"""Holds the simulator's outputs to the CPU's, with ideal FP16 as the measure of what can be had."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from polyfix.authoring import Workspace
from polyfix.compare.tolerance import is_float
from polyfix.files.inputs import Feed
from polyfix.forms.units import is_quantized
from polyfix.report.record import OutputError
from polyfix.report.tally import Tally
from polyfix.report.wording import count
from polyfix.targets.qnn.bench import Arrays, Bench
from polyfix.verify import noise, reach
from polyfix.verify.child import ChildError, ChildTimeout
from polyfix.verify.ideal import Distance, distance, ideal_fp16
from polyfix.verify.sameness import Bound, agreement

MAX_ERROR = 0.02  # of each output's norm
MAX_QUANTIZED_ERROR = 0.1
# An error is well above the yardstick from this multiple of it on. Below `_FINE`, a few roundings, none is,
# and from `_COARSE` on each is worth a search.
_WELL_ABOVE, _FINE, _COARSE = 2, 1e-3, 1e-2
_STRAY = 4  # the largest of many errors varies more than their norm does


@dataclass(frozen=True)
class Accuracy:
    """Of one version of the model on the simulator. `fault` is empty if its outputs are right."""

    results: Sequence[Arrays]
    errors: Sequence[float]
    fault: str
    faulty_run: int = 0

    @property
    def error(self) -> float:
        return max(self.errors, default=0)


def lost_nan(want: np.ndarray, got: np.ndarray) -> str:
    lost = np.count_nonzero(np.isnan(want) & ~np.isnan(got)) if is_float(want) else 0
    return f"a number stands in place of {count(int(lost), 'NaN')}" * bool(lost)


class Yardstick:
    """What the fixed model gives on the CPU, and how far ideal FP16 is from that."""

    def __init__(self, work: Workspace, bench: Bench, feeds: Sequence[Feed], wanted: Sequence[Arrays]) -> None:
        self._bench, self.feeds, self.wanted = bench, feeds, wanted
        self._names = [value.name or "" for value in work.model.graph.outputs]
        self.bounds = reach.half_bounds(work.facts, Bound(half=MAX_ERROR))
        self.is_quantized = is_quantized(work.facts)
        self._is_given = work.options.data is not None
        self._rounded: Sequence[Arrays] | None = None
        try:
            self._rounded = bench.on_cpu(ideal_fp16(work.facts, work.target), feeds)
        except ChildTimeout:
            raise
        except ChildError:  # then nothing is excused, and every error above `_FINE` is looked into
            pass
        self._ideal = self._distances(self._rounded or wanted)
        self.allowed = [min(max(_WELL_ABOVE * each.relative, _FINE), _COARSE) for each in self._ideal]

    def _distances(self, results: Sequence[Arrays]) -> list[Distance]:
        columns = zip(zip(*self.wanted, strict=True), zip(*results, strict=True), self.bounds, strict=True)
        return [Distance() if bound.is_random else distance(want, got) for want, got, bound in columns]

    def errors(self, results: Sequence[Arrays]) -> list[float]:
        return [each.relative for each in self._distances(results)]

    def excess(self, errors: Sequence[float]) -> float:
        """Above 1 if the error of some output is well above the yardstick."""
        return max((error / allowed for error, allowed in zip(errors, self.allowed, strict=True)), default=0)

    def judge(self, results: Sequence[Arrays]) -> Accuracy:
        errors = self.errors(results)
        for run, name, fault in self.faults(results):
            return Accuracy(results, errors, f"for the output '{name}', {fault}", run)
        return Accuracy(results, errors, "")

    def faults(self, results: Sequence[Arrays]) -> Iterator[tuple[int, str, str]]:
        """The run, the name and the fault of each output that is wrong."""
        distances = self._distances(results)
        for run, (feed, wanted, outputs) in enumerate(zip(self.feeds, self.wanted, results, strict=True)):
            for at, found in enumerate(noise.agreements(feed, wanted, outputs, self.bounds, self._on_cpu)):
                if found.fault and not self._is_rounding(distances[at], self._ideal[at]):
                    yield run, self._names[at], found.fault
                # On made-up data a NaN only says that the model is not meant for those values.
                elif self._is_given and (fault := lost_nan(wanted[at], outputs[at])):
                    yield run, self._names[at], fault

    def _is_rounding(self, found: Distance, ideal: Distance) -> bool:
        """Whether an output that is right as a whole strays no further than ideal FP16 makes it."""
        most = min(MAX_QUANTIZED_ERROR if self.is_quantized else MAX_ERROR, _WELL_ABOVE * ideal.relative)
        return 0 < found.relative <= most and found.largest <= _STRAY * ideal.largest < np.inf

    def _on_cpu(self, feeds: Sequence[Feed]) -> list[Arrays]:
        with contextlib.suppress(ChildError):
            return self._bench.on_cpu(self._bench.path, feeds)
        return []

    @property
    def is_ideal_wrong(self) -> bool:
        """Whether rounding alone, with no kernel at fault, makes the outputs wrong."""
        if self.is_quantized:
            return max(each.relative for each in self._ideal) > MAX_QUANTIZED_ERROR / _WELL_ABOVE
        runs = zip(self.wanted, self._rounded or self.wanted, strict=True)
        outputs = (each for run in runs for each in zip(*run, self.bounds, strict=True))
        return any(agreement(*each).fault or (self._is_given and lost_nan(each[0], np.zeros(()))) for each in outputs)

    def __str__(self) -> str:
        if self._rounded is None:
            return "Ideal FP16 could not be computed on the CPU."
        title = "The rounding of its quantizers" if self.is_quantized else "Ideal FP16"
        return f"{title} gives {max(each.relative for each in self._ideal):.1e} on the CPU."

    def tallies(self, results: Sequence[Arrays]) -> list[OutputError]:
        tallies = [Tally(name) for name in self._names]
        for wanted, outputs in zip(self.wanted, results, strict=True):
            for tally, *pair in zip(tallies, wanted, outputs, strict=True):
                tally.add(*pair)
        return [tally.result() for tally, bound in zip(tallies, self.bounds, strict=True) if not bound.is_random]
