"""One run from end to end: load, check the original, rewrite, verify, ask the compiler, save."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import functools
import math
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix import graphs, profile
from polyfix.authoring import RULES, Workspace
from polyfix.checks import checker, compiler, cuts, departures, plugins, quantizers, reach
from polyfix.checks.child import Child
from polyfix.checks.sameness import Bound
from polyfix.checks.samples import Sampler
from polyfix.checks.verify import Runnable, Verifier
from polyfix.collector import paused_collector
from polyfix.engine import Rewriter
from polyfix.engine.album import Album
from polyfix.engine.selection import Selection
from polyfix.errors import PolyfixError, VerificationError
from polyfix.files import Draft, check_writable, load_model
from polyfix.files.inputs import Feed
from polyfix.files.save import data_files
from polyfix.fp16 import conversion
from polyfix.fp16.trials import Trials
from polyfix.narrowing import review
from polyfix.narrowing.trial import Trial
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Blocker, Check, Outcome, Report
from polyfix.signals import orderly_exit
from polyfix.targets import choose_target
from polyfix.targets.plugins import Plugin
from polyfix.values import doubts, stored
from polyfix.values.domain import Domain
from polyfix.values.kinds import Narrowing


class Job:
    def __init__(
        self, source: Path | onnx.ModelProto, options: Options, progress: Progress, *, pictures: bool = False
    ) -> None:
        if options.check not in ("none", "parse", "build"):
            raise PolyfixError(f"Unknown check '{options.check}'. Choose none, parse or build.")
        if not options.timeout > 0:
            raise PolyfixError(f"The time limit must be positive, and is {options.timeout}.")
        Selection(options)
        self._wants_fp16 = options.fp16 and conversion.RULE not in options.disable
        self._source, self._options, self._progress = source, options, progress
        self._target = choose_target(options.target, no_bool=options.no_bool)
        self._cleanup = contextlib.ExitStack()
        self._runtime = self._cleanup.enter_context(Child("runtime", options.timeout, progress))
        self._declaration_fixes = 0
        self.report = Report(str(self._target), str(source) if isinstance(source, Path) else "")
        self._album = Album(self.report.pictures) if pictures else None
        self.feeds: list[Feed] = []  # inputs that the original ran on
        self.verdict: compiler.Verdict | None = None

    def run(self, output: Path) -> Report:
        """Write the fixed model, also if blockers are left. On an error, `output` stays as it was."""
        check_writable(output)
        with orderly_exit(), self._cleanup, paused_collector():
            chosen = "" if self._options.target else " (by default; --target chooses another)"
            self._progress.step(f"Target: {self._target}{chosen}")
            model = load_model(self._source)
            weights = data_files(model)
            if output.resolve() in weights:
                raise PolyfixError(f"Cannot write the output '{output}': it holds the model's weights.")
            self._measure(model, weights)
            original = Runnable.of(model, self._source_file()) if self._options.verify else None
            rewriter = self._prepare(model, album=self._album)
            if complaint := checker.complaint(model, self._source if isinstance(self._source, Path) else None):
                raise PolyfixError(f"The original model is broken: onnx.checker says: {complaint}")
            skipped = compiler.reason_to_skip(rewriter.work)
            narrowings = review.expected(rewriter.work)
            sampler = Sampler(rewriter.work)
            verifier = self._run_original(rewriter.work, sampler, original)
            domain = Domain(rewriter.work, sampler, narrowings)
            self._rewrite(rewriter)
            rewriter, checks = self._settle_narrowings(rewriter, narrowings, domain, verifier)
            model = rewriter.work.model
            self._progress.step("Writing the model")
            first = self._scratch / "fp32.onnx" if self._wants_fp16 else output
            draft = self._cleanup.enter_context(Draft(model, first, self._progress))
            self.report.bytes_after = draft.size
            self._verify(rewriter, draft.path, verifier)
            self.report.checks += checks
            if self._wants_fp16:
                self._convert_to_fp16(rewriter.work, draft.path, sampler, domain, verifier)
                draft = self._cleanup.enter_context(
                    Draft(rewriter.work.model, output, self._progress, external=bool(weights))
                )
                self.report.bytes_after = draft.size
                if complaint := checker.complaint(rewriter.work.model, draft.path):
                    raise VerificationError(f"--fp16 broke the model: {complaint}.\nNothing was written.", self.report)
            if skipped:
                self.report.checks.append(Check("compiler", Outcome.NOT_RUN, skipped))
            else:
                self.feeds = [run.feed for run in verifier.runs] if verifier else []
                self.verdict = verdict = compiler.confirm(
                    rewriter.work, draft.path, sampler, self.feeds, self._progress
                )
                self.report.checks.append(verdict.check)
                self.report.blockers = verdict.revise(self.report.blockers)
                if verdict.miscomputed and not any(each.limit in doubts.LIMITS for each in self.report.blockers):
                    message = f"{verdict.check.detail}\nNothing was written; --check parse writes it without this run."
                    raise VerificationError(message, self.report)
            if self._options.plugins:
                self.report.checks.append(plugins.usage(rewriter.work, output))
            draft.publish()
            for older in draft.other_data_files():
                self._progress.step(f"Kept '{older}', which '{output}' does not read. Delete it if no other model does")
        return self.report

    def _measure(self, model: ir.Model, weights: set[Path]) -> None:
        own = self._source.stat().st_size if isinstance(self._source, Path) else self._source.ByteSize()
        self.report.bytes_before = own + sum(path.stat().st_size for path in weights)
        self.report.nodes_before = sum(map(len, graphs.all_graphs(model)))

    @functools.cached_property
    def _plugins(self) -> list[Plugin]:
        return plugins.loaded_plugins(self._target, self._options, self._progress)

    @functools.cached_property
    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="polyfix-")))

    def _source_file(self) -> Path:
        if isinstance(self._source, Path):
            return self._source
        return self._cleanup.enter_context(Draft(load_model(self._source), self._scratch / "original.onnx")).path

    def _prepare(
        self, model: ir.Model, fuel: float = math.inf, album: Album | None = None, options: Options | None = None
    ) -> Rewriter:
        options = options or self._options
        work = Workspace(model, self._target, options, profile.for_run(model, options), self._plugins)
        rewriter = Rewriter(work, self._progress, fuel, album)
        rewriter.repair_declarations()
        return rewriter

    def _replay(self, fuel: float, cleanup: contextlib.ExitStack) -> tuple[Rewriter, Path]:
        """The model after its first fixes, with no declared shapes that could be stale; with fuel 0, before any."""
        model = load_model(self._source)
        rewriter = self._prepare(model, fuel or math.inf)
        if fuel:
            rewriter.rewrite()
        cuts.forget_shapes(model)
        return rewriter, cleanup.enter_context(Draft(model, self._scratch / "replay.onnx", self._progress)).path

    def _repaired_original(self) -> Runnable:
        rewriter, path = self._replay(0, self._cleanup)
        return Runnable.of(rewriter.work.model, path)

    def _run_original(self, work: Workspace, sampler: Sampler, original: Runnable | None) -> Verifier | None:
        if original is None:
            self.report.checks.append(Check("outputs", Outcome.NOT_RUN, "Not compared: --no-verify."))
            return None
        self._progress.step("Running the original")
        verifier = Verifier(work, sampler, self._runtime)
        repaired = functools.cache(self._repaired_original)
        self.report.checks.append(verifier.run_original(original, repaired))
        if not verifier.runs:
            self.report.checks.append(Check("outputs", Outcome.NOT_RUN, "Not compared: the original did not run."))
        return verifier if verifier.runs else None

    def _rewrite(self, rewriter: Rewriter) -> None:
        self._progress.step("Rewriting")
        self._declaration_fixes = len(rewriter.journal)
        rewriter.rewrite()
        self._record(rewriter)

    def _record(self, rewriter: Rewriter) -> None:
        report = self.report
        report.fixes, report.blockers = rewriter.journal.fixes, rewriter.blockers()
        report.pictures = self._album.pictures if self._album else {}
        report.rules = {name: RULES[name].summary for name in dict.fromkeys(fix.rule for fix in report.fixes)}
        report.nodes_after = sum(map(len, graphs.all_graphs(rewriter.work.model)))

    def _settle_narrowings(
        self, rewriter: Rewriter, narrowings: list[Narrowing], domain: Domain, verifier: Verifier | None
    ) -> tuple[Rewriter, list[Check]]:
        """Where one does not hold, the model that is written is the one without it. Gives that, and the checks."""
        report, checks = self.report, []
        report.ranges, wide = domain.earlier, functools.cache(functools.partial(self._unnarrowed, rewriter))
        tolerances = reach.tolerances(rewriter.work.model, rewriter.journal.tolerances)
        for narrowing in narrowings:
            is_blocked = any(blocker.misread for blocker in report.blockers)
            if is_blocked or not review.is_present(narrowing, rewriter.work, report.fixes):
                continue
            found = Trial(
                narrowing,
                rewriter.work,
                tolerances,
                domain,
                verifier,
                lambda: wide().work,
                self._scratch,
                self._progress,
            ).settle()
            checks += [review.with_bindings(found.check, rewriter.work)] if found.check else []
            report.ranges = review.merged(report.ranges, found.ranges)
            if found.blocker:
                blockers, rewriter = report.blockers, wide()
                self._options, self._album = rewriter.work.options, rewriter.journal.album
                self._record(rewriter)
                report.blockers = [*blockers, found.blocker]
        stored.store(rewriter.work.model, report.ranges)
        return rewriter, checks

    def _unnarrowed(self, rewriter: Rewriter) -> Rewriter:
        """The same rewriting, without the rules that write a narrowing into the model."""
        if not (rules := {fix.rule for fix in rewriter.journal.fixes} & {*review.WRITTEN_BY.values()}):
            return rewriter
        enable, disable = {*self._options.enable} - rules, {*self._options.disable} | rules
        options = dataclasses.replace(self._options, enable=enable, disable=disable)
        other = self._prepare(load_model(self._source), album=self._album and Album({}), options=options)
        other.rewrite()
        return other

    def _convert_to_fp16(
        self, work: Workspace, path: Path, sampler: Sampler, domain: Domain, verifier: Verifier | None
    ) -> None:
        """It follows the comparison of the other fixes, so that those are still held to FP32's tolerance."""
        # Ranges are measured with --no-verify too. Where ONNX Runtime is wrong on the original, it is no yardstick.
        if not self._options.verify or any(blocker.limit == departures.LIMIT for blocker in self.report.blockers):
            verifier, fixed = Verifier(work, sampler, self._runtime), Runnable.of(work.model, path)
            with contextlib.suppress(PolyfixError):
                verifier.run_original(fixed, lambda: fixed)
        trials = Trials(verifier, self._scratch, self._progress) if verifier and verifier.runs else None
        done, report = conversion.convert(work, domain, trials, self._progress), self.report
        self._runtime.stop()
        report.kept_in_fp32 = list(done.kept)
        report.blockers += filter(None, [done.blocker])
        report.checks.append(done.check)
        if done.fix:
            if self._album:
                self._album.whole(len(report.fixes), work.model, done.model)
            work.model, report.outputs = done.model, list(done.outputs)
            report.ranges = review.merged(report.ranges, done.ranges)
            stored.store(work.model, report.ranges)
            work.learn()
            report.fixes.append(done.fix)
            report.rules[done.fix.rule] = RULES[done.fix.rule].summary
            report.nodes_after = sum(map(len, graphs.all_graphs(work.model)))

    def _fault(self, rewriter: Rewriter, path: Path, verifier: Verifier | None) -> Check | None:
        model = rewriter.work.model
        if complaint := checker.complaint(model, path):
            return Check("checker", Outcome.FAILED, f"the fixed model is not valid ONNX: {complaint}")
        if verifier and (found := verifier.mismatch(Runnable.of(model, path), _bounds(rewriter, verifier))):
            return Check("outputs", Outcome.FAILED, found)
        return None

    def _departures(self, rewriter: Rewriter, path: Path, verifier: Verifier) -> list[Blocker]:
        rewritten = {fix.node for fix in rewriter.journal.fixes}
        return departures.departures(verifier, path, rewritten, _bounds(rewriter, verifier), self._scratch)

    def _amplification(self, rewriter: Rewriter, path: Path, verifier: Verifier) -> str | None:
        return quantizers.amplification(verifier, path, _bounds(rewriter, verifier), self._scratch)

    def _verify(self, rewriter: Rewriter, path: Path, verifier: Verifier | None) -> None:
        if verifier:
            self._progress.step("Comparing the outputs")
        fault, report = self._fault(rewriter, path, verifier), self.report
        report.outputs = verifier.errors if verifier else []
        differs = verifier is not None and fault is not None and fault.name == "outputs"
        if verifier and fault and differs and (found := self._departures(rewriter, path, verifier)):
            report.blockers += found
            detail = f"They follow the specification, and are not ONNX Runtime's: {fault.detail}."
            report.checks.append(Check("outputs", Outcome.FAILED, detail))
        elif fault:
            report.checks.append(fault)
            cause = self._amplification(rewriter, path, verifier) if verifier and differs else None
            what = "changed the outputs" if differs else "broke the model"
            cause = cause or f"{self._culprit(verifier, what)}: {fault.detail}"
            raise VerificationError(f"{cause}.\nNothing was written.", report)
        elif verifier:
            report.checks.append(verifier.passed(_bounds(rewriter, verifier)))
        report.checks.insert(0, Check("checker", Outcome.PASSED, "The original and the fixed model."))
        self._runtime.stop()

    def _culprit(self, verifier: Verifier | None, what: str) -> str:
        """Replay the run with fewer and fewer fixes, down to the first after which the model is wrong."""
        self._progress.step("Looking for the rule at fault")
        fixes = self.report.fixes
        if not fixes:
            return "The outputs differ from run to run, with no fix made"

        def is_wrong(fuel: int) -> bool:
            with contextlib.ExitStack() as cleanup:
                rewriter, path = self._replay(fuel, cleanup)
                fault = self._fault(rewriter, path, verifier)
                if fault is None or verifier is None or fault.name != "outputs":
                    return fault is not None
                return not (self._departures(rewriter, path, verifier) or self._amplification(rewriter, path, verifier))

        counts = range(max(self._declaration_fixes, 1), len(fixes))
        fix = fixes[counts.start + bisect.bisect_left(counts, True, key=is_wrong) - 1]
        return f"The rule '{fix.rule}' {what} at {fix.operator} '{fix.node}' (--disable {fix.rule} switches it off)"


def _bounds(rewriter: Rewriter, verifier: Verifier) -> list[Bound]:
    return verifier.bounds(reach.tolerances(rewriter.work.model, rewriter.journal.tolerances))
