"""Finds the nodes to leave in FP32 when the whole conversion loses too much accuracy.

From all in FP32, it converts the dearest stretch of nodes that is left, and measures the error on one input. A stretch
that fits into the bound stays converted, and any other is halved. A whole trial then confirms the result. If that fails
on another input, the next round goes through what is still converted, on that input.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Protocol

from polyfix.passes.fp16.placement import half_units
from polyfix.passes.fp16.units import Layout, Reason, Unit, Why

# The effort is counted in whole trials, and not by the clock, so that a busy machine gives the same model.
BUDGET = 10
_MEASURING = (4.5, 7)  # the first round may measure until the first of these, and later rounds until the second
FREE_SECONDS = 3.0  # so that a small model's search runs to its end
_FEWEST_ROUNDS, _FEWEST_RUNS = 4, 4  # the latter in each round, so that one which starts late still has a result
_ROOM = 0.7  # the share of the squared bound that the first round fills, since it measures on one input only
# What it costs to keep a node, where a layer costs about 2. A product of an attention takes the fused kernel with it.
_LIGHT, _ATTENTION = 0.05, 40
_NEGLIGIBLE = 0.005  # of the cost of all layers


class Meter(Protocol):
    @property
    def runs_in_trial(self) -> int: ...

    def harm(self, units: Sequence[Unit], /) -> float:
        """The square of the error over its bound, with only these units in FP16.

        It takes one run, on the input on which the last trial did worst.
        """


@dataclass(eq=False)
class _Stretch:
    """`is_too_much` once it is known to fail, since its `other_half` fits and both together did not."""

    units: list[Unit]
    other_half: _Stretch | None = None
    is_too_much: bool = False


class Search:
    """Adds to `kept`. `ending` says what cut it short, if anything did."""

    def __init__(self, layout: Layout, kept: dict[Unit, Why], meter: Meter, timeout: float) -> None:
        self._layout, self._kept, self._meter, self._timeout = layout, kept, meter, timeout
        self._start, self._spent, self._is_interrupted = monotonic(), 0.0, False
        self._costs, self.ending = _costs(layout), ""
        self._negligible = _NEGLIGIBLE * sum(cost for unit, cost in self._costs.items() if unit.weights)

    def run(self, half: set[Unit], is_wrong: Callable[[set[Unit]], object]) -> set[Unit]:
        """`half` has failed a trial. The result has passed one, or is empty."""
        rounds = 0
        while half and (rounds < _FEWEST_ROUNDS or self._may_spend(BUDGET)):
            suspects = [unit for unit in self._layout.units if unit in half and unit.is_suspect]
            doubts = dict.fromkeys(suspects, Why(Reason.ACCURACY, "The search ended before it was tried alone."))
            self._patiently(functools.partial(self._clear, doubts, _ROOM ** (rounds + 1), _MEASURING[bool(rounds)]))
            self._kept.update(doubts)
            half, rounds, self._spent = half_units(self._layout, self._kept), rounds + 1, self._spent + 1
            if half and not self._patiently(functools.partial(is_wrong, half), is_needed=True):
                return half
        self._kept.update(dict.fromkeys(half, Why(Reason.ACCURACY, "The search found no part that passes.")))
        return set()

    def _patiently(self, work: Callable[[], object], *, is_needed: bool = False) -> object:
        """The first Ctrl-C only ends the measuring. Work that is needed for a result then starts again."""
        try:
            return work()
        except KeyboardInterrupt:
            if self._is_interrupted:
                raise
            self._is_interrupted, self.ending = True, "It was interrupted."
        return work() if is_needed else None

    def _may_spend(self, trials: float) -> bool:
        elapsed = monotonic() - self._start
        if elapsed >= self._timeout and not self.ending:
            self.ending = "It reached --timeout."
        return not self.ending and (self._spent < trials or elapsed < FREE_SECONDS)

    def _clear(self, doubts: dict[Unit, Why], room: float, until: float) -> None:
        """Take out of `doubts` the units that fit into the room together. All of them together are known not to."""
        pending, cleared, runs = [_Stretch(list(doubts), is_too_much=True)], list[Unit](), 0
        while pending and (runs < _FEWEST_RUNS or self._may_spend(until)):
            pending.remove(stretch := max(pending, key=self._cost))
            if self._cost(stretch) < self._negligible:
                return
            if not stretch.is_too_much:
                runs += 1
                self._spent += 1 / (self._meter.runs_in_trial + 1)  # a trial also converts, writes and loads the model
                if self._meter.harm(cleared + stretch.units) < room:
                    cleared += stretch.units
                    for unit in stretch.units:
                        del doubts[unit]
                    if stretch.other_half:
                        stretch.other_half.is_too_much = True
                    continue
            if len(stretch.units) > 1:
                pending += _halves(stretch.units)
            else:
                doubts.update(dict.fromkeys(stretch.units, Why(Reason.ACCURACY)))

    def _cost(self, stretch: _Stretch) -> float:
        return sum(map(self._costs.__getitem__, stretch.units))


def _halves(units: list[Unit]) -> list[_Stretch]:
    """Attention and then the other layers are set apart first, so that none stays for a cheap neighbour's sake."""
    front, back = units[: len(units) // 2], units[len(units) // 2 :]
    for is_dear in (_is_attention, operator.attrgetter("is_heavy")):
        if 0 < len(dear := [unit for unit in units if is_dear(unit)]) < len(units):
            front, back = dear, [unit for unit in units if not is_dear(unit)]
            break
    first = _Stretch(front)
    first.other_half = _Stretch(back, first)
    return [first, first.other_half]


def _is_attention(unit: Unit) -> bool:
    return unit.is_heavy and not unit.weights and unit.operator in ("Attention", "Einsum", "MatMul")


def _costs(layout: Layout) -> dict[Unit, float]:
    sizes = {unit: unit.weights for unit in layout.units if unit.is_heavy}
    usual = max(sum(sizes.values()) / max(len(sizes), 1), 1)
    costs = {unit: _ATTENTION if _is_attention(unit) else 1 + size / usual for unit, size in sizes.items()}
    return dict.fromkeys(layout.units, _LIGHT) | costs
