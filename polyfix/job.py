"""One run from end to end: load, check the original, rewrite, verify, ask the compiler, save."""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix import graphs, profile
from polyfix.authoring import RULES, Grade, Workspace
from polyfix.checks import checker, compiler, doubles, plugins, quantizers
from polyfix.checks.child import Child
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
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Check, Outcome, Report
from polyfix.signals import orderly_exit
from polyfix.targets import choose_target
from polyfix.targets.plugins import Plugin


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
            sampler = Sampler(rewriter.work) if original or not skipped or self._wants_fp16 else None
            verifier = self._run_original(rewriter.work, sampler, original)
            self._rewrite(rewriter)
            self._progress.step("Writing the model")
            first = self._scratch / "fp32.onnx" if self._wants_fp16 else output
            draft = self._cleanup.enter_context(Draft(model, first, self._progress))
            self.report.bytes_after = draft.size
            self._verify(model, draft.path, verifier)
            if self._wants_fp16 and sampler:
                self._convert_to_fp16(rewriter.work, draft.path, sampler, verifier)
                draft = self._cleanup.enter_context(
                    Draft(rewriter.work.model, output, self._progress, external=bool(weights))
                )
                self.report.bytes_after = draft.size
                if complaint := checker.complaint(rewriter.work.model, draft.path):
                    raise VerificationError(f"--fp16 broke the model: {complaint}.\nNothing was written.", self.report)
            self.report.checks += doubles.narrowed_by_parser(rewriter.work)
            if skipped or sampler is None:
                self.report.checks.append(Check("compiler", Outcome.NOT_RUN, skipped or ""))
            else:
                self.feeds = [run.feed for run in verifier.runs] if verifier else []
                self.verdict = verdict = compiler.confirm(
                    rewriter.work, draft.path, sampler, self.feeds, self._progress
                )
                self.report.checks.append(verdict.check)
                self.report.blockers = verdict.revise(self.report.blockers)
                if verdict.miscomputed:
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

    def _prepare(self, model: ir.Model, fuel: float = math.inf, album: Album | None = None) -> Rewriter:
        work = Workspace(model, self._target, self._options, profile.for_run(model, self._options), self._plugins)
        rewriter = Rewriter(work, self._progress, fuel, album)
        rewriter.repair_declarations()
        return rewriter

    def _replay(self, fuel: float, cleanup: contextlib.ExitStack) -> tuple[ir.Model, Path]:
        """The model after its first fixes, with no declared shapes that could be stale; with fuel 0, before any."""
        model = load_model(self._source)
        rewriter = self._prepare(model, fuel or math.inf)
        if fuel:
            rewriter.rewrite()
        for graph in graphs.all_graphs(model):
            for value in (*graph.initializers.values(), *(value for node in graph for value in node.outputs)):
                if not value.is_graph_input():
                    value.type, value.shape = value.type if value.is_graph_output() else None, None
        return model, cleanup.enter_context(Draft(model, self._scratch / "replay.onnx", self._progress)).path

    def _run_original(self, work: Workspace, sampler: Sampler | None, original: Runnable | None) -> Verifier | None:
        if sampler is None or original is None:
            self.report.checks.append(Check("outputs", Outcome.NOT_RUN, "Not compared: --no-verify."))
            return None
        self._progress.step("Running the original")
        verifier = Verifier(work, sampler, self._runtime)
        repaired = functools.cache(lambda: Runnable.of(*self._replay(0, self._cleanup)))
        self.report.checks.append(verifier.run_original(original, repaired))
        if not verifier.runs:
            self.report.checks.append(Check("outputs", Outcome.NOT_RUN, "Not compared: the original did not run."))
        return verifier if verifier.runs else None

    def _rewrite(self, rewriter: Rewriter) -> None:
        self._progress.step("Rewriting")
        self._declaration_fixes = len(rewriter.journal)
        rewriter.rewrite()
        report = self.report
        report.fixes, report.blockers = rewriter.journal.fixes, rewriter.blockers()
        report.rules = {name: RULES[name].summary for name in dict.fromkeys(fix.rule for fix in report.fixes)}
        report.nodes_after = sum(map(len, graphs.all_graphs(rewriter.work.model)))

    def _convert_to_fp16(self, work: Workspace, path: Path, sampler: Sampler, verifier: Verifier | None) -> None:
        """It follows the comparison of the other fixes, so that those are still held to FP32's tolerance."""
        if not self._options.verify:  # ranges are measured all the same
            verifier, fixed = Verifier(work, sampler, self._runtime), Runnable.of(work.model, path)
            with contextlib.suppress(PolyfixError):
                verifier.run_original(fixed, lambda: fixed)
        trials = Trials(verifier, path.parent, self._progress) if verifier and verifier.runs else None
        done, report = conversion.convert(work, trials, self._progress), self.report
        self._runtime.stop()
        report.kept_in_fp32 = done.kept
        report.checks.append(done.check)
        if done.fix:
            if self._album:
                self._album.whole(len(report.fixes), work.model, done.model)
            work.model, report.outputs = done.model, done.outputs
            work.learn()
            report.fixes.append(done.fix)
            report.rules[done.fix.rule] = RULES[done.fix.rule].summary
            report.nodes_after = sum(map(len, graphs.all_graphs(work.model)))

    @property
    def _tolerance(self) -> float:
        rounding = {fix.rule for fix in self.report.fixes if fix.grade != Grade.EXACT}
        return max((RULES[name].tolerance for name in rounding), default=0)

    def _fault(self, model: ir.Model, path: Path, verifier: Verifier | None) -> Check | None:
        if complaint := checker.complaint(model, path):
            return Check("checker", Outcome.FAILED, f"the fixed model is not valid ONNX: {complaint}")
        if verifier and (found := verifier.mismatch(Runnable.of(model, path), self._tolerance)):
            return Check("outputs", Outcome.FAILED, found)
        return None

    def _amplification(self, fault: Check, path: Path, verifier: Verifier | None) -> str | None:
        if verifier is None or fault.name != "outputs":
            return None
        return quantizers.amplification(verifier, path, self._tolerance, self._scratch)

    def _verify(self, model: ir.Model, path: Path, verifier: Verifier | None) -> None:
        if verifier:
            self._progress.step("Comparing the outputs")
        fault = self._fault(model, path, verifier)
        self.report.outputs = verifier.errors if verifier else []
        if fault is None:
            self.report.checks.insert(0, Check("checker", Outcome.PASSED, "The original and the fixed model."))
            if verifier:
                self.report.checks.append(verifier.passed(self._tolerance))
                self._runtime.stop()
            return
        self.report.checks.append(fault)
        what = "changed the outputs" if fault.name == "outputs" else "broke the model"
        cause = self._amplification(fault, path, verifier) or f"{self._culprit(verifier, what)}: {fault.detail}"
        raise VerificationError(f"{cause}.\nNothing was written.", self.report)

    def _culprit(self, verifier: Verifier | None, what: str) -> str:
        """Replay the run with fewer and fewer fixes, down to the first after which the model is wrong."""
        self._progress.step("Looking for the rule at fault")
        fixes = self.report.fixes
        if not fixes:
            return "The outputs differ from run to run, with no fix made"

        def is_wrong(fuel: int) -> bool:
            with contextlib.ExitStack() as cleanup:
                model, path = self._replay(fuel, cleanup)
                fault = self._fault(model, path, verifier)
                return fault is not None and not self._amplification(fault, path, verifier)

        counts = range(max(self._declaration_fixes, 1), len(fixes))
        fix = fixes[counts.start + bisect.bisect_left(counts, True, key=is_wrong) - 1]
        return f"The rule '{fix.rule}' {what} at {fix.operator} '{fix.node}' (--disable {fix.rule} switches it off)"
