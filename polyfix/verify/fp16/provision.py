"""Provides for the values that the inputs may hold: what overflows on them stays in FP32, if that costs little."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from polyfix.passes.fp16.placement import half_units
from polyfix.passes.fp16.units import Layout, Unit, Why
from polyfix.report import Blocker
from polyfix.verify.fp16 import probes, scale
from polyfix.verify.fp16.trials import Trials
from polyfix.verify.values import doubts
from polyfix.verify.values.domain import Domain, Occasion
from polyfix.verify.values.kinds import Narrowing

# The share of the weights, or of the layers of a model without any, that a mere guess may hold back in FP32.
_AFFORDABLE = 0.1
_HALF_MAX = 65504


@dataclass
class Provision:
    """
    kept: The units that stay in FP32, those given among them.
    covered: The occasions that the conversion must hold on.
    measured: Those on which only overflow is ruled out.
    foreign: Those that the network is not made for. They cost nothing, and are tried at the end.
    blocker: The question to the user, if a guess would cost too much.
    """

    kept: dict[Unit, Why]
    covered: list[Occasion] = field(default_factory=list)
    measured: list[Occasion] = field(default_factory=list)
    foreign: list[Occasion] = field(default_factory=list)
    blocker: Blocker | None = None


def provide(layout: Layout, kept: Mapping[Unit, Why], domain: Domain, trials: Trials) -> Provision:
    occasions = list(domain.occasions(trials.verifier, Narrowing.FP16))
    groups = [[run.feed for run in each.runs] + each.loud for each in (Occasion({}, trials.verifier.runs), *occasions)]
    usual, *others = trials.peaks(layout, groups)
    found = Provision(probes.out_of_range(layout, usual) | dict(kept))
    hoped = half_units(layout, found.kept)
    for occasion, peaks in zip(occasions, others, strict=True):
        is_guess = any(map(domain.is_guessed, occasion.kinds))
        if domain.may_be_foreign(occasion) and scale.is_foreign(layout, usual, peaks):
            found.foreign += [] if occasion.is_vague else [occasion]
            continue
        if occasion.is_vague and any(peaks.get(port, 0) > _HALF_MAX for port in layout.half_ports):
            continue
        # A guess is at the end of its kind already, so it can do without the usual margin.
        choices = [
            probes.overflowing(layout, peaks) | found.kept,
            probes.overflowing(layout, peaks, _HALF_MAX) | found.kept,
        ]
        chosen = next((each for each in choices if not is_guess or _is_cheap(hoped, half_units(layout, each))), None)
        if chosen is not None:
            found.kept = chosen
            (found.measured if occasion.is_vague else found.covered).append(occasion)
        elif not occasion.is_vague:
            unit = next(unit for unit in layout.units if unit in hoped and unit in choices[1])
            fault = choices[1][unit].detail.rstrip(".")
            found.blocker = doubts.from_trial(Narrowing.FP16, domain, layout.model, unit.node, occasion.kinds, fault)
            break
    return found


def _is_cheap(hoped: Set[Unit], left: Set[Unit]) -> bool:
    def weight(unit: Unit) -> int:
        return unit.is_heavy * (1 + unit.weights)

    is_emptied = bool(hoped) and not left
    return not is_emptied and sum(map(weight, hoped - left)) <= _AFFORDABLE * sum(map(weight, hoped))
