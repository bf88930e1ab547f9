"""Holds versions of a model, with their FP16 tensors rounded, to the outputs in FP32."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.facts import Inference
from polyfix.files.inputs import Feed
from polyfix.passes.fp16.units import Layout, Unit
from polyfix.report.record import OutputError
from polyfix.report.tally import Tally
from polyfix.verify import reach
from polyfix.verify.child import ChildError, ChildTimeout
from polyfix.verify.fp16.choices import Choice, Opening, judge, open_at
from polyfix.verify.fp16.rounding import rounded
from polyfix.verify.fp16.switchboard import Switchboard
from polyfix.verify.fp16.trials import Trials
from polyfix.verify.runs import Run, Runnable, describe
from polyfix.verify.sameness import Agreement, Bound, agreement

# 1% of the norm of each output, in each run, is a cosine of at least 0.99995.
BOUND = Bound(half=0.01, row=0.03, may_be_noise=False)
_TIES = 0.05  # of the largest score: two that are so close may change places
_GARBAGE = 100.0  # times the bound. Beyond it, how wrong an output is says nothing


@dataclass(frozen=True, eq=False)
class Case:
    """An input, with the outputs and the tensors at the choices that are expected for it."""

    feed: Feed
    wanted: dict[str, Any]


class Examiner:
    """`layout` has the model in FP32. `files` removes the switchboard."""

    def __init__(self, layout: Layout, choices: Sequence[Choice], trials: Trials, files: contextlib.ExitStack) -> None:
        self._layout, self._choices, self._trials, self._files = layout, choices, trials, files
        self._outputs = [value.name or "" for value in layout.model.graph.outputs]
        facts, names = layout.facts, self._outputs
        if choices:  # what a choice gives is fed, so no jump reaches the tensors behind it
            names = open_at(cut := layout.model.clone(), choices).outputs
            (facts := Inference(cut)).learn_all(cut.graph)
        self._bounds = dict(zip(names, reach.half_bounds(facts, BOUND), strict=True))
        self._bounds |= {name: replace(self._bounds[name], has_steps=True) for c in choices for name in c.results}
        inner = {name for choice in choices if choice.is_ranking for name in choice.scores} - {*self._outputs}
        self._bounds |= {name: replace(self._bounds[name], ties=_TIES) for name in inner}
        self._worst: Case | None = None
        self._board: tuple[Switchboard, Opening, Runnable] | None = None
        self.count = self.measurements = 0
        self.error = 0.0  # these two are of the last trial that passed
        self.outputs: list[OutputError] = []

    def cases(self, runs: Sequence[Run]) -> list[Case]:
        if not self._choices:
            return [Case(run.feed, dict(zip(self._outputs, run.outputs, strict=True))) for run in runs]
        opening = open_at(model := self._layout.model.clone(), self._choices, severs=False)
        with self._trials.runnable(model) as runnable:
            return [Case(run.feed, self._run(runnable, opening, Case(run.feed, {}))) for run in runs]

    def fault(self, model: ir.Model, cases: Sequence[Case]) -> str | None:
        """A whole trial: how this converted model is wrong, in the case in which it does worst."""
        self.count += 1
        opening = open_at(model := model.clone(), self._choices)
        tallies = {name: Tally(name) for name in self._outputs if not self._bounds[name].is_random}
        verdicts = []
        with self._trials.runnable(rounded(model)) as runnable:
            for case in cases:
                verdict, found = self._verdict(runnable, opening, case)
                verdicts.append(verdict)
                for name in tallies.keys() & found.keys():
                    tallies[name].add(case.wanted[name], found[name])
        case, worst = max(zip(cases, verdicts, strict=True), key=lambda pair: _severity(pair[1]))
        if worst.fault:
            self._worst = case
            return f"with {describe(case.feed)}, {worst.fault}"
        self.error, self.outputs = max(each.error for each in verdicts), [tally.result() for tally in tallies.values()]
        return None

    def harm(self, units: Sequence[Unit], suspects: Sequence[Unit]) -> float:
        """One run of a model that stays loaded, with `units` in FP16. Those are always among the same `suspects`."""
        if self._board is None:
            board = Switchboard(self._layout, suspects)
            opening = open_at(board.model, self._choices)
            self._board = board, opening, self._files.enter_context(self._trials.runnable(board.model))
        board, opening, runnable = self._board
        assert self._worst is not None
        self.measurements += 1
        case = Case(self._worst.feed | board.settings(units), self._worst.wanted)
        return _severity(self._verdict(runnable, opening, case, is_optional=True)[0]) ** 2

    def _run(self, model: Runnable, opening: Opening, case: Case) -> dict[str, Any]:
        verifier, forced = self._trials.verifier, {port: case.wanted[name] for port, name in opening.ports.items()}
        return dict(zip(opening.outputs, verifier.run(model, verifier.runtime, case.feed | forced), strict=True))

    def _verdict(
        self, model: Runnable, opening: Opening, case: Case, *, is_optional: bool = False
    ) -> tuple[Agreement, dict[str, Any]]:
        try:
            found = self._run(model, opening, case)
        except ChildError as error:
            if isinstance(error, ChildTimeout) and not is_optional:
                raise PolyfixError(f"The fixed model did not finish: {error}.") from None
            return Agreement(fault=f"the model does not run: {error}"), {}
        each = list(self._agreements(opening, case.wanted, found))
        return replace(max(each, key=_severity), error=max(one.error for one in each)), found

    def _agreements(self, opening: Opening, wanted: dict[str, Any], found: dict[str, Any]) -> Iterator[Agreement]:
        yield from (judge(choice, wanted, found, self._bounds) for choice in opening.choices)
        for name in (name for name in self._outputs if name not in opening.ports.values()):
            one = agreement(wanted[name], found[name], self._bounds[name])
            yield replace(one, fault=one.fault and f"for the output '{name}', {one.fault}")


def _severity(found: Agreement) -> float:
    """How many times its bound the error is. It is over 1 just if there is a fault."""
    if not found.fault:
        return min(found.excess, 1)
    return min(found.excess, _GARBAGE) if found.excess > 1 else 2 + found.excess
