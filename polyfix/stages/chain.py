"""Holds the two parts of a split model, run one after the other, to the original's outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.facts import Facts
from polyfix.files.inputs import Feed
from polyfix.report import Check, Outcome, Report
from polyfix.report.wording import count, names
from polyfix.verify import checker, noise, reach
from polyfix.verify.child import ChildError
from polyfix.verify.comparison import VerificationError
from polyfix.verify.original import Original
from polyfix.verify.runs import Run, Runnable, Verifier
from polyfix.verify.sameness import Bound

Simulated = Sequence[tuple[Feed, Sequence[Any]]]  # the inputs and outputs of the head's runs on the simulator

_HALF_ERROR = 0.02  # of an output's norm, where the head was computed in FP16
_FEW_VALUES = 64  # some boxes' worth
_SIZED_BY_FLOATS = ("Compress", "NonZero", "Unique")


@dataclass(frozen=True)
class Part:
    model: ir.Model
    path: Path

    def by_name(self, outputs: Sequence[Any]) -> Feed:
        return {port.name or "": array for port, array in zip(self.model.graph.outputs, outputs, strict=True)}

    def run(self, verifier: Verifier, feeds: Sequence[Feed]) -> list[Feed]:
        runnable = Runnable.of(self.model, self.path)
        return [self.by_name(verifier.run(runnable, verifier.runtime, feed)) for feed in feeds]


class Chain:
    """`facts` are those of the whole model."""

    def __init__(self, original: Original, facts: Facts, tail: Part) -> None:
        self._original, self._facts, self._tail = original, facts, tail
        self._outputs = [value.name or "" for value in facts.model.graph.outputs]

    def check(self, fixed: Part, unfixed: Part, simulated: Simulated, report: Report) -> None:
        """Adds the check to the report, and raises if it fails. The two parts given are versions of the head."""
        verifier, fault = self._original.verifier, checker.complaint(self._tail.model, self._tail.path)
        if verifier is None and not fault:
            why = "the original did not run" if self._original.recipe.options.verify else "--no-verify"
            return report.checks.append(Check("chain", Outcome.NOT_RUN, f"Not compared: {why}."))
        self._original.recipe.progress.step("Running both parts in turn")
        try:
            if verifier and not fault:
                return report.checks.append(
                    Check("chain", Outcome.PASSED, self._compare(verifier, fixed, unfixed, simulated))
                )
        except (ChildError, _Differs) as error:
            fault = str(error)
        report.checks.append(Check("chain", Outcome.FAILED, f"{fault}."))
        raise VerificationError(
            f"The two parts do not give the original's outputs: {fault}.\nNothing was written.", report
        )

    def _compare(self, verifier: Verifier, fixed: Part, unfixed: Part, simulated: Simulated) -> str:
        runs, feeds = verifier.runs, [run.feed for run in verifier.runs]
        exact = dict(zip(self._outputs, verifier.bounds([0] * len(self._outputs)), strict=True))
        smooth = self._smooth_bounds()
        detail = f"Run in turn, they give the original's outputs in {count(len(runs), 'run')}."
        heads = fixed.run(verifier, feeds)
        try:
            self._hold(verifier, runs, heads, exact)
        except _Differs as rounded:  # the head is within its rules' tolerance of the unfixed one
            self._hold(verifier, runs, unfixed.run(verifier, feeds), exact)
            self._hold(verifier, runs, heads, smooth)
            detail += f" That is without the first part's fixes, whose rounding shows in the result: {rounded}."
        # The original and the tail get the inputs as they are. Only the simulator rounds them, as a device would.
        pairs = [(run, fixed.by_name(outputs)) for feed, outputs in simulated for run in verifier.on([feeds[0] | feed])]
        if pairs:
            try:
                detail += self._behind_simulator(verifier, [run for run, _ in pairs], [head for _, head in pairs])
            except _Differs as fault:
                raise _Differs(f"behind the simulator, {fault}. The CPU's part amplifies FP16's rounding") from None
        return detail

    def _behind_simulator(self, verifier: Verifier, runs: Sequence[Run], heads: Sequence[Feed]) -> str:
        """FP16 may keep or drop a box at a threshold, so a selection is held only to about the original's amount."""
        smooth, detail = self._smooth_bounds(), ""
        if smooth:
            detail += f" Behind the simulator, the relative error is {self._hold(verifier, runs, heads, smooth):.1e}."
        if rest := [port.name or "" for port in self._tail.model.graph.outputs if port.name not in smooth]:
            tails = self._tail.run(verifier, [run.feed | head for run, head in zip(runs, heads, strict=True)])
            for name in rest:
                wanted = sum(_amount(run.outputs[self._outputs.index(name)]) for run in runs)
                found = sum(_amount(tail[name]) for tail in tails)
                if max(wanted, found) > 2 * min(wanted, found) + _FEW_VALUES:
                    raise _Differs(f"the output '{name}' has {found:,} values other than 0, in place of {wanted:,}")
            detail += f" Behind the simulator, {names(rest)} got only a rough count,"
            detail += " since FP16 can decide a near tie otherwise."
        return detail

    def _smooth_bounds(self) -> dict[str, Bound]:
        """For the tail's outputs that no comparison or selection of floats comes before."""
        own = {value.name for value in self._tail.model.graph.outputs}
        selected = reach.downstream(self._facts.model, lambda node: node.op_type in _SIZED_BY_FLOATS)
        each = zip(self._outputs, reach.half_bounds(self._facts, Bound(half=_HALF_ERROR)), selected, strict=True)
        return {
            name: bound for name, bound, is_selected in each if name in own and not (bound.has_steps or is_selected)
        }

    def _hold(self, verifier: Verifier, runs: Sequence[Run], heads: Sequence[Feed], bounds: dict[str, Bound]) -> float:
        """Run the tail on these outputs of the head. Gives the largest error of the outputs that have a bound."""
        feeds = [run.feed | head for run, head in zip(runs, heads, strict=True)]
        places, worst = [self._outputs.index(name) for name in bounds], 0.0

        def on_original(others: list[Feed]) -> list[list[Any]]:
            return [[run.outputs[at] for at in places] for run in verifier.on(others)]

        for run, head, tail in zip(runs, heads, self._tail.run(verifier, feeds), strict=True):
            wanted, outputs = [run.outputs[at] for at in places], [(head | tail)[name] for name in bounds]
            found = noise.agreements(run.feed, wanted, outputs, list(bounds.values()), on_original)
            for name, each in zip(bounds, found, strict=True):
                if each.fault:
                    raise _Differs(f"for the output '{name}', {each.fault}")
                worst = max(worst, each.error)
        return worst


def _amount(output: Any) -> int:
    """Padding does not count."""
    return sum(map(_amount, output)) if isinstance(output, list) else int(np.count_nonzero(output))


class _Differs(Exception):
    pass
