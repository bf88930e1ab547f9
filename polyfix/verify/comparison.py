"""Holds the fixed model to the original's outputs. Where they differ, it finds out whose fault that is."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polyfix.errors import PolyfixError
from polyfix.report import Blocker, Check, Fix, Outcome, Report
from polyfix.rewrite import schedule
from polyfix.rewrite.rewriter import Rewriter
from polyfix.rules.quantized.zero_points import FOLD
from polyfix.verify import checker, departures, quantizers, reach
from polyfix.verify.original import Original
from polyfix.verify.runs import Runnable, Verifier
from polyfix.verify.sameness import Bound


class VerificationError(PolyfixError):
    """The fixed model does not compute what the original does. Nothing was written."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


class NoisyError(Exception):
    """With `fold-zero-points` the outputs cannot be vouched for. The message says why."""


def compare_outputs(rewriter: Rewriter, path: Path, original: Original, report: Report) -> None:
    """`path` holds the rewriter's model. Adds the checks to the report, and raises if a rule is at fault."""
    verifier, fixed = original.verifier, _Candidate(rewriter, path, original)
    if verifier:
        original.recipe.progress.step("Comparing the outputs")
    fault = fixed.fault()
    report.outputs = verifier.errors if verifier else []
    differs = fault is not None and fault.name == "outputs"
    if fault and differs and (found := fixed.departures()):
        report.blockers += found
        detail = f"They follow the specification, and are not ONNX Runtime's: {fault.detail}."
        report.checks.append(Check("outputs", Outcome.FAILED, detail))
    elif differs and verifier and any(fix.rule == FOLD for fix in report.fixes):
        check = quantizers.within_noise(verifier, path, fixed.bounds, original.scratch)
        if check.outcome != Outcome.PASSED:
            raise NoisyError(check.detail)
        report.checks.append(check)
        report.outputs, original.is_yardstick = verifier.errors, False
    elif fault:
        report.checks.append(fault)
        what = "changed the outputs" if differs else "broke the model"
        cause = (differs and fixed.amplification()) or f"{_culprit(report.fixes, original, what)}: {fault.detail}"
        raise VerificationError(f"{cause}.\nNothing was written.", report)
    elif verifier:
        report.checks.append(verifier.passed(fixed.bounds))
    report.checks.insert(0, Check("checker", Outcome.PASSED, "The original and the fixed model."))


@dataclass
class _Candidate:
    """The model after some or all of its fixes."""

    rewriter: Rewriter
    path: Path
    original: Original

    @property
    def _verifier(self) -> Verifier:
        assert self.original.verifier is not None
        return self.original.verifier

    @functools.cached_property
    def bounds(self) -> list[Bound]:
        return self._verifier.bounds(reach.tolerances(self.rewriter.work.model, self.rewriter.journal.tolerances))

    def fault(self) -> Check | None:
        model = self.rewriter.work.model
        if complaint := checker.complaint(model, self.path):
            return Check("checker", Outcome.FAILED, f"the fixed model is not valid ONNX: {complaint}")
        if self.original.verifier and (found := self._verifier.mismatch(Runnable.of(model, self.path), self.bounds)):
            return Check("outputs", Outcome.FAILED, found)
        return None

    def departures(self) -> list[Blocker]:
        rewritten = {fix.node for fix in self.rewriter.journal.fixes}
        return departures.departures(self._verifier, self.path, rewritten, self.bounds, self.original.scratch)

    def amplification(self) -> str | None:
        return quantizers.amplification(self._verifier, self.path, self.bounds, self.original.scratch)


def _culprit(fixes: Sequence[Fix], original: Original, what: str) -> str:
    """Replay the run with fewer and fewer fixes, down to the first after which the model is wrong."""
    original.recipe.progress.step("Looking for the rule at fault")
    if not fixes:
        return "The outputs differ from run to run, with no fix made"

    def is_wrong(count: int) -> bool:
        with contextlib.ExitStack() as cleanup:
            candidate = _Candidate(*original.replay(count, cleanup), original)
            if (fault := candidate.fault()) is None or fault.name != "outputs":
                return fault is not None
            return not (candidate.departures() or candidate.amplification())

    counts = range(max(sum(fix.rule in schedule.DECLARATION_PASSES for fix in fixes), 1), len(fixes))
    fix = fixes[counts.start + bisect.bisect_left(counts, True, key=is_wrong) - 1]
    return f"The rule '{fix.rule}' {what} at {fix.operator} '{fix.node}' (--disable {fix.rule} switches it off)"
