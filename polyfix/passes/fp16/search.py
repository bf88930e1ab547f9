"""Finds the nodes to leave in FP32 when the whole conversion loses too much accuracy.

Rounding errors are independent, so their squares add up. The search measures what a stretch of nodes does to the
outputs when it alone is in FP16, and halves the costliest stretch that has to stay. Once the others fit into the bound
together, a whole trial confirms the result.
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
_MEASURING = (5, 8)  # the first round may measure until the first of these, and later rounds until the second
FREE_SECONDS = 3.0  # so that a small model's search runs to its end
_FEWEST_ROUNDS = 4
_ROOM = 0.7  # the share of the squared bound that is filled, since it is measured on one input only
# What it costs to keep a node, where a layer costs about 2. A product of an attention takes the fused kernel with it.
_LIGHT, _ATTENTION = 0.05, 40
_NEGLIGIBLE = 0.005  # of the cost of all layers


class Meter(Protocol):
    @property
    def runs_in_trial(self) -> int: ...

    def aim(self) -> bool:
        """Measure on the input on which the last trial did worst. Gives whether that is another than before."""

    def harm(self, units: Sequence[Unit], /) -> float:
        """The square of the error over its bound, with only these units in FP16. It takes one run."""


@dataclass(eq=False)
class _Stretch:
    units: list[Unit]
    harm: float


class Search:
    """Adds to `kept`. `ending` says what cut it short, if anything did."""

    def __init__(self, layout: Layout, kept: dict[Unit, Why], meter: Meter, timeout: float) -> None:
        self._layout, self._kept, self._meter, self._timeout = layout, kept, meter, timeout
        self._start, self._spent, self._is_interrupted = monotonic(), 0.0, False
        self._costs, self.ending = _costs(layout), ""
        self._negligible = _NEGLIGIBLE * sum(cost for unit, cost in self._costs.items() if unit.weights)

    def run(self, half: set[Unit], is_wrong: Callable[[set[Unit]], object]) -> set[Unit]:
        """`half` has failed a trial. The result has passed one, or is empty."""
        stretches = [_Stretch([unit for unit in self._layout.units if unit in half and unit.is_suspect], 1)]
        rounds = 0
        while half and (rounds < _FEWEST_ROUNDS or self._may_spend(BUDGET)):
            until, room = _MEASURING[bool(rounds)], _ROOM / 2 ** max(rounds - 1, 0)
            if self._meter.aim() and rounds:
                self._patiently(functools.partial(self._measure_again, stretches, until))
            self._patiently(functools.partial(self._refine, stretches, room, until))
            for stretch in self._to_keep(stretches, room):
                detail = "The search ended before it was tried alone." * (len(stretch.units) > 1)
                self._kept.update(dict.fromkeys(stretch.units, Why(Reason.ACCURACY, detail)))
                stretches.remove(stretch)
            half, rounds = half_units(self._layout, self._kept), rounds + 1
            self._spent += 1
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

    def _harm(self, units: Sequence[Unit]) -> float:
        self._spent += 1 / (self._meter.runs_in_trial + 1)  # a trial also converts, writes and loads the model
        return self._meter.harm(units)

    def _measure_again(self, stretches: list[_Stretch], until: float) -> None:
        for stretch in sorted(stretches, key=lambda each: -len(each.units)):
            if self._may_spend(until):
                stretch.harm = max(stretch.harm, self._harm(stretch.units))

    def _refine(self, stretches: list[_Stretch], room: float, until: float) -> None:
        while doubted := [each for each in self._to_keep(stretches, room) if len(each.units) > 1]:
            whole = max(doubted, key=self._cost)
            if self._cost(whole) < self._negligible or not self._may_spend(until):
                return
            front, back = self._halves(whole.units)
            first = self._harm(front)
            # If one half is harmless the other is at fault, which needs no run until it is down to one node.
            is_implied = first < min(whole.harm, room) / 8 and len(back) > 1
            second = whole.harm if is_implied else self._harm(back)
            at = stretches.index(whole)
            stretches[at : at + 1] = [_Stretch(front, first), _Stretch(back, second)]

    def _halves(self, units: list[Unit]) -> tuple[list[Unit], list[Unit]]:
        """Attention and then the other layers are set apart first, so that none stays for a cheap neighbour's sake."""
        for is_dear in (_is_attention, operator.attrgetter("is_heavy")):
            if 0 < len(dear := [unit for unit in units if is_dear(unit)]) < len(units):
                return dear, [unit for unit in units if not is_dear(unit)]
        return units[: len(units) // 2], units[len(units) // 2 :]

    def _to_keep(self, stretches: Sequence[_Stretch], room: float) -> list[_Stretch]:
        """The others fit into the room. Together all have failed, so if they measure less, the room is less too."""
        room *= min(1, sum(each.harm for each in stretches))
        kept = []
        for stretch in sorted(stretches, key=lambda each: each.harm / self._cost(each)):
            if stretch.harm < room:
                room -= stretch.harm
            else:
                kept.append(stretch)
        return kept

    def _cost(self, stretch: _Stretch) -> float:
        return sum(map(self._costs.__getitem__, stretch.units)) or _LIGHT


def _is_attention(unit: Unit) -> bool:
    return unit.is_heavy and not unit.weights and unit.operator in ("Attention", "Einsum", "MatMul")


def _costs(layout: Layout) -> dict[Unit, float]:
    sizes = {unit: unit.weights for unit in layout.units if unit.is_heavy}
    usual = max(sum(sizes.values()) / max(len(sizes), 1), 1)
    costs = {unit: _ATTENTION if _is_attention(unit) else 1 + size / usual for unit, size in sizes.items()}
    return dict.fromkeys(layout.units, _LIGHT) | costs
