"""Measures and judges for the pass `convert-to-fp16`, and tells the report what came of it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.ir import graphs
from polyfix.passes.fp16 import units
from polyfix.passes.fp16.placement import half_units
from polyfix.passes.fp16.units import FLOAT, WEIGHTS_SIZE, Layout, Unit, Why
from polyfix.report import Check, Outcome, Report
from polyfix.report.wording import count
from polyfix.verify import departures, reach
from polyfix.verify.child import ChildError
from polyfix.verify.fp16 import scale
from polyfix.verify.fp16.choices import Choices
from polyfix.verify.fp16.examiner import Case, Examiner
from polyfix.verify.fp16.provision import Provision, provide
from polyfix.verify.fp16.trials import Trials
from polyfix.verify.original import Original
from polyfix.verify.runs import Runnable, Verifier
from polyfix.verify.values import doubts, stored
from polyfix.verify.values.domain import Occasion, told
from polyfix.verify.values.kinds import Narrowing

_UNMEASURED = (
    "Let the model run on the CPU (--load gives your own operators an implementation), or pass --no-verify to convert "
    "by patterns alone, and check the engine yourself."
)
_LEAST_SHARE = 0.1
_NEXT_TO_NOTHING = "-v says why each node stays; --val-range or --load-inputs may help. Else leave out --fp16."
_TIES = "where FP16 can decide near ties otherwise"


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
        self._trials = Trials(verifier, original.scratch, self._progress) if verifier and verifier.runs else None
        self.examiner: Examiner | None = None  # stays None if nothing is compared
        self._files, self._plan = original.cleanup, Provision({})
        self._is_random = reach.random_outputs(work.facts)
        self._cases: list[Case] = []
        self._suspects: list[Unit] = []
        self._rankings, self._remarks, self._has_failed = 0, "", False
        self._unmeasured = "Ranges were NOT measured, since the model did not run."

    def measure(self, layout: Layout, kept: dict[Unit, Why]) -> dict[Unit, Why] | None:
        choices = Choices(layout, self._report.fixes)
        self._plan = Provision(kept := choices.kept | kept)
        self._rankings = sum(choice.is_ranking for choice in choices.all)
        try:
            if trials := self._trials:
                self._progress.step("Measuring ranges for FP16")
                self._plan, self._unmeasured = provide(layout, kept, self._domain, trials), ""
            if trials and self._work.options.verify and not self._plan.blocker:
                examiner, covered = Examiner(layout, choices.all, trials, self._files), self._plan.covered
                self._cases = examiner.cases([*trials.verifier.runs, *(run for each in covered for run in each.runs)])
                self.examiner, hoped = examiner, half_units(layout, self._plan.kept)
                self._suspects = [unit for unit in layout.units if unit in hoped and unit.is_suspect]
        except ChildError as error:
            self._trials, self._unmeasured = None, f"Ranges were NOT measured: {error}."
        if not self._trials and self._work.options.verify:
            self._plan.blocker = doubts.blocker(Narrowing.FP16, None, self._unmeasured, _UNMEASURED, is_question=True)
        return None if self._plan.blocker else self._plan.kept

    def fault(self, model: ir.Model) -> str | None:
        if self.examiner is None:
            return None
        self._progress.step(
            f"Comparing the outputs{' again' * bool(self.examiner.count)}, with each FP16 tensor rounded"
        )
        return self.examiner.fault(model, self._cases)

    @property
    def runs_in_trial(self) -> int:
        return len(self._cases)

    def harm(self, half: Sequence[Unit]) -> float:
        assert self.examiner is not None
        hint = " (Ctrl-C settles for the best so far)" * (not self.examiner.measurements)
        self._progress.step(
            f"Looking for the nodes that lose accuracy: trying {len(half):,} of {len(self._suspects):,}{hint}"
        )
        return self.examiner.harm(half, self._suspects)

    def remark(self, text: str, *, fails: bool = False) -> None:
        self._remarks += f" {text}".rstrip()
        self._has_failed |= fails

    def conclude(self) -> None:
        """Add the check, any blocker and the ranges to the report, once the pass has run."""
        report, plan, is_converted = self._report, self._plan, self._work.model is not self._unconverted
        report.blockers += filter(None, [plan.blocker])
        if not plan.blocker and (share := _narrow_share(self._work.model)) < _LEAST_SHARE:
            self.remark(f"Only {share:.0%} of the weights are FP16. {_NEXT_TO_NOTHING}", fails=True)
        outcome, held = Outcome.NOT_RUN, plan.covered + plan.measured
        if not is_converted:
            detail = "Nothing was converted" + (": the written model is in FP32." if plan.blocker else ".")
        elif self.examiner:
            report.outputs = self.examiner.outputs
            outcome, detail = Outcome.PASSED, self._passed(self.examiner, held)
        else:
            report.outputs, detail = [], f"Not compared in FP16. {self._unmeasured}".strip()
        report.checks.append(Check("fp16", Outcome.FAILED if self._has_failed else outcome, detail + self._remarks))
        if is_converted and self._trials:
            ranges = self._domain.relied_on(Narrowing.FP16, self._trials.verifier.runs, [each.kinds for each in held])
            report.ranges = stored.merged(report.ranges, ranges)
        if is_converted:
            stored.store(self._work.model, report.ranges)

    def _passed(self, examiner: Examiner, held: list[Occasion]) -> str:
        """Also tries the values that the network is not made for, and adds those on which it holds to `held`."""
        worst = examiner.error
        for occasion in self._plan.foreign:
            if self._holds_on(examiner, occasion):
                held.append(occasion)
                worst = max(worst, examiner.error)
            else:
                self.remark(f"It does NOT hold for {told(occasion.kinds)}, {scale.FOREIGN}.")
        if self._rankings:
            self.remark(f"That is given the same results at {count(self._rankings, 'choice')} by score, {_TIES}.")
        outputs = zip(self._unconverted.graph.outputs, self._is_random, strict=True)
        if random := sorted(value.name or "" for value, is_random in outputs if is_random):
            self.remark(f"The random outputs {random} were not compared.")
        return f"With each FP16 tensor rounded, the relative error is at most {worst:.2g}."

    def _holds_on(self, examiner: Examiner, occasion: Occasion) -> bool:
        try:
            return not examiner.fault(self._work.model, examiner.cases(occasion.runs))
        except ChildError:
            return False


def _narrow_share(model: ir.Model) -> float:
    """Of the weights, those that layers get in less than FP32. It is 1 for a model without weights."""
    sizes = {True: 0, False: 0}
    for graph in graphs.all_graphs(model):
        for value in (*graph.initializers.values(), *(node.outputs[0] for node in graph if node.op_type == "Constant")):
            tensor = value.const_value if value.is_initializer() else units.stored(value)
            if (
                tensor is not None
                and tensor.size >= WEIGHTS_SIZE
                and (tensor.dtype is FLOAT or tensor.dtype.bitwidth <= 16)
            ):
                is_narrowed = any(node.op_type in ("Cast", "QuantizeLinear") for node in value.consumers())
                sizes[tensor.dtype is not FLOAT or is_narrowed] += tensor.size
    return sizes[True] / total if (total := sum(sizes.values())) else 1
