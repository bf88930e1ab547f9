"""Measures and judges for the pass `convert-to-fp16`, and tells the report what came of it."""

from __future__ import annotations

import contextlib
from pathlib import Path

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.passes.fp16.convert import MAX_TRIALS
from polyfix.passes.fp16.units import Layout, Unit, Why
from polyfix.report import Check, Outcome, Report
from polyfix.report.wording import count
from polyfix.verify import departures, reach
from polyfix.verify.child import ChildError
from polyfix.verify.fp16 import scale
from polyfix.verify.fp16.provision import Provision, provide
from polyfix.verify.fp16.trials import BOUND, Trials
from polyfix.verify.original import Original
from polyfix.verify.runs import Runnable, Verifier
from polyfix.verify.values import doubts, stored
from polyfix.verify.values.domain import Occasion, told
from polyfix.verify.values.kinds import Narrowing

_UNMEASURED = (
    "Let the model run on the CPU (--load gives your own operators an implementation), or pass --no-verify to convert "
    "by patterns alone, and check the engine yourself."
)


class Fp16Bench:
    """`path` holds the model of `work`, which is still in FP32."""

    def __init__(self, original: Original, work: Workspace, path: Path, report: Report) -> None:
        self._work, self._domain, self._progress = work, original.domain, original.recipe.progress
        self._unconverted, self._report, verifier = work.model, report, original.verifier
        # Ranges are measured with --no-verify too. Where ONNX Runtime is wrong on the original, it is no yardstick.
        is_wrong = any(blocker.limit == departures.LIMIT for blocker in report.blockers)
        if not work.options.verify or is_wrong or not original.is_yardstick:
            verifier = Verifier(work, original.sampler, original.runtime, original.scratch)
            fixed = Runnable.of(work.model, path)
            with contextlib.suppress(PolyfixError):
                verifier.run_original(fixed, lambda: fixed)
        self.trials = Trials(verifier, original.scratch, self._progress) if verifier and verifier.runs else None
        self._bounds = reach.half_bounds(work.learn(), BOUND)
        self._plan, self._first_fault = Provision({}), ""
        self._unmeasured = "Ranges were NOT measured, since the model did not run."

    def measure(self, layout: Layout, kept: dict[Unit, Why]) -> dict[Unit, Why] | None:
        self._plan = Provision(kept)
        try:
            if self.trials:
                self._progress.step("Measuring ranges for FP16")
                self._plan, self._unmeasured = provide(layout, kept, self._domain, self.trials), ""
        except ChildError as error:
            self.trials, self._unmeasured = None, f"Ranges were NOT measured: {error}."
        if not self.trials and self._work.options.verify:
            self._plan.blocker = doubts.blocker(Narrowing.FP16, None, self._unmeasured, _UNMEASURED, is_question=True)
        return None if self._plan.blocker else self._plan.kept

    def fault(self, model: ir.Model) -> str | None:
        if (trials := self.trials) is None or not self._work.options.verify:
            return None
        searching = f"Looking for the nodes that lose accuracy: trial {trials.count + 1} of at most {MAX_TRIALS}"
        self._progress.step(searching if trials.count else "Comparing the outputs, with each FP16 tensor rounded")
        runs = [*trials.verifier.runs, *(run for occasion in self._plan.covered for run in occasion.runs)]
        fault = trials.fault(model, runs, self._bounds)
        self._first_fault = self._first_fault or fault or ""
        return fault

    def conclude(self) -> None:
        """Add the check, any blocker and the ranges to the report, once the pass has run."""
        report, trials, plan, searched = self._report, self.trials, self._plan, ""
        if trials and self._first_fault:
            searched = f" {count(trials.count, 'trial')} moved more to FP32, since at first {self._first_fault}."
        report.blockers += filter(None, [plan.blocker])
        if self._work.model is self._unconverted:
            ending = ": the written model is in FP32." if plan.blocker else f".{searched}"
            return report.checks.append(Check("fp16", Outcome.NOT_RUN, f"Nothing was converted{ending}"))
        report.outputs, held = list(trials.outputs if trials else ()), plan.covered + plan.measured
        if trials and self._work.options.verify:
            report.checks.append(self._passed(trials, held, searched))
        else:
            report.checks.append(Check("fp16", Outcome.NOT_RUN, f"Not compared in FP16. {self._unmeasured}".strip()))
        if trials:
            ranges = self._domain.relied_on(Narrowing.FP16, trials.verifier.runs, [each.kinds for each in held])
            report.ranges = stored.merged(report.ranges, ranges)
        stored.store(self._work.model, report.ranges)

    def _passed(self, trials: Trials, held: list[Occasion], remarks: str) -> Check:
        """Also tries the values that the network is not made for, and adds those on which it holds to `held`."""
        worst = trials.error
        for occasion in self._plan.foreign:
            if trials.fault(self._work.model, occasion.runs, self._bounds):
                remarks += f" It does NOT hold for {told(occasion.kinds)}, {scale.FOREIGN}."
            else:
                held.append(occasion)
                worst = max(worst, trials.error)
        if random := sorted(trials.verifier.random):
            remarks += f" The random outputs {random} were not compared."
        return Check(
            "fp16",
            Outcome.PASSED,
            f"With each FP16 tensor rounded, the relative error is at most {worst:.2g}.{remarks}",
        )
