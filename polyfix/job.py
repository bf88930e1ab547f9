"""One run from end to end: load, run the original, rewrite, verify, ask the compiler, save."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.files import Draft, check_writable, load_model
from polyfix.files.inputs import Feed
from polyfix.files.save import data_files
from polyfix.ir import graphs
from polyfix.options import Data, Options
from polyfix.passes.fixed_outputs import MAX_FIXED_ROWS
from polyfix.passes.fp16.ports import named_ports
from polyfix.process import orderly_exit, paused_collector
from polyfix.progress import Progress
from polyfix.report import Report
from polyfix.rewrite.consequences import causes_only
from polyfix.rewrite.recipe import Recipe
from polyfix.rewrite.rewriter import Rewriter
from polyfix.rewrite.selection import Selection
from polyfix.rules.quantized.zero_points import FOLD
from polyfix.targets.catalog import choose_target
from polyfix.targets.target import Target
from polyfix.verify import checker
from polyfix.verify.comparison import NoisyError, VerificationError, compare_outputs
from polyfix.verify.compiler import Verdict
from polyfix.verify.fp16.bench import Fp16Bench
from polyfix.verify.integer_kernels import quantized_layers
from polyfix.verify.narrowing import review
from polyfix.verify.original import Original
from polyfix.verify.scores import score_spreads
from polyfix.verify.values import doubts

# Up to this size of the weights and the data, the compiler works while the outputs are compared.
_SIDE_BY_SIDE_BYTES = 2**29
_LARGE_WEIGHTS = 2**25


def context_path(output: Path) -> Path:
    return output.with_name(f"{output.stem}_ctx.onnx")  # as ONNX Runtime names it


class _Repeatable:
    """Gives an iterator's items to each loop over it, and reads them only when the first one asks."""

    def __init__(self, items: Iterator[Data]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Data]:
        self._items, copy = itertools.tee(self._items)
        return copy


class Job:
    def __init__(
        self, source: Path | onnx.ModelProto, options: Options, progress: Progress, *, pictures: bool = False
    ) -> None:
        self.target = _checked_target(options)
        self.recipe = Recipe(source, self.target, options, progress, pictures)
        self.report = Report(str(self.target), str(source) if isinstance(source, Path) else "")
        self.feeds: list[Feed] = []  # inputs that the original ran on
        self.verdict: Verdict | None = None  # the compiler's
        self.consequences: set[str] = set()  # nodes that are refused only because of another blocker
        self.last_check: Callable[[Workspace, Path], None] | None = None  # gets the fixed model before it is published
        self.companions: list[Draft] = []  # published together with the fixed model
        self._progress, self._cleanup, self._is_inner = progress, contextlib.ExitStack(), False

    def inner(self, kind: type[Job], source: Path | onnx.ModelProto, options: Options) -> Job:
        """A job on a model that this one made from the user's. It fills in the same report."""
        job = kind(source, options, self._progress, pictures=self.recipe.pictures)
        job.report, job._is_inner = self.report, True
        return job

    def run(self, output: Path) -> Report:
        """Write the fixed model, also if blockers are left. On an error, `output` stays as it was."""
        check_writable(output)
        if isinstance(data := self.recipe.options.data, Iterator):  # starting over reads it again
            self.recipe = replace(self.recipe, options=replace(self.recipe.options, data=_Repeatable(data)))
        try:
            return self._run(output)
        except NoisyError as error:
            remark = f"{FOLD} was left out, since {error}."
        self._progress.step(f"Starting over: {remark}")
        self.recipe, self.report.checks = self.recipe.without({FOLD}), []
        report = self._run(output)
        report.checks = [replace(c, detail=f"{c.detail} {remark}") if c.name == "outputs" else c for c in report.checks]
        return report

    def _run(self, output: Path) -> Report:
        report = self.report
        with orderly_exit(), self._cleanup, contextlib.ExitStack() as first, paused_collector():
            model, has_weights_file = self._load(output)
            original = Original(self.recipe, model, self._cleanup)
            first.callback(original.runtime.stop)  # Windows deletes no file that a process has open
            self.target.warm_up(self.recipe.options, self._progress, first)
            rewriter = self.recipe.start(model)
            named_ports(model, self.recipe.options)  # so that a wrong name fails before any run
            report.checks += original.run(rewriter.work)
            rewriter.score_spreads = score_spreads(rewriter.work, original)
            original.recipe = replace(original.recipe, score_spreads=rewriter.score_spreads)

            self._progress.step("Rewriting")
            rewriter.rewrite()
            rewriter.fill_in(report)
            report.blockers = rewriter.blockers()

            rewriter, narrowing_checks = review.settle(rewriter, original, report, self.target.is_installed)
            if report.bytes_before > _LARGE_WEIGHTS:
                original.runtime.stop()  # writing the model takes their memory twice more
            is_final = not rewriter.has_measured_passes
            draft = self._write(rewriter, output if is_final else original.scratch / "unmeasured.onnx")
            if is_final and original.feeds and draft.size + original.data_bytes < _SIDE_BY_SIDE_BYTES:
                self.target.begin(rewriter.work, draft.path, original.feeds, original.sampler)
            compare_outputs(rewriter, draft.path, original, report)
            report.checks += narrowing_checks

            if not is_final:
                rewriter.run_measured_passes(bench := Fp16Bench(original, rewriter.work, draft.path, report))
                rewriter.fill_in(report)
                bench.conclude()
                draft = self._write(rewriter, output, external=has_weights_file)
                if complaint := checker.complaint(rewriter.work.model, draft.path):
                    raise VerificationError(f"--fp16 broke the model: {complaint}.\nNothing was written.", report)

            original.runtime.stop()  # the compiler may need its memory
            self._ask_compiler(rewriter, draft, original)
            report.checks += self.target.plugin_checks(rewriter.work) + self.target.table_checks()

            if report.ok:
                report.next_command = self.target.next_command(rewriter.work, output)
                report.trtexec_command = self.target.trtexec_command(rewriter.work, output)
            if self.last_check:
                self.last_check(rewriter.work, draft.path)
            if self.recipe.options.save_context:
                self._save_context(rewriter.work, draft)

            draft.publish(*self.companions)
            for older in draft.other_data_files():
                self._progress.step(f"Kept '{older}', which '{output}' does not read. Delete it if no other model does")
        return report

    def _load(self, output: Path) -> tuple[ir.Model, bool]:
        """The model, and whether it has its weights in a file of their own."""
        source, options = self.recipe.source, self.recipe.options
        if not self._is_inner:
            self._progress.step(
                f"Target: {self.target}" + " (by default; --target chooses another)" * (not options.target)
            )
        model = load_model(source)
        if output.resolve() in (weights := data_files(model)):
            raise PolyfixError(f"Cannot write the output '{output}': it holds the model's weights.")
        self.target.load_plugins(options, self._progress)
        if not self._is_inner:
            own = source.stat().st_size if isinstance(source, Path) else source.ByteSize()
            self.report.bytes_before = own + sum(path.stat().st_size for path in weights)
            self.report.nodes_before = graphs.count_nodes(model)
        return model, bool(weights)

    def _save_context(self, work: Workspace, draft: Draft) -> None:
        destination = context_path(draft.destination)
        if destination.resolve() == Path(self.report.model).resolve():
            raise PolyfixError(f"Cannot save the compiled context '{destination}': that is the model's file.")
        if not self.report.ok:
            return self._progress.step("The compiled context was not saved, since the model is not ready")
        self.report.context_files = [*map(str, self.target.save_context(work, draft.path, destination, self._progress))]

    def _write(self, rewriter: Rewriter, destination: Path, *, external: bool = False) -> Draft:
        self._progress.step("Writing the model")
        draft = self._cleanup.enter_context(Draft(rewriter.work.model, destination, self._progress, external=external))
        self.report.bytes_after = draft.size
        return draft

    def _ask_compiler(self, rewriter: Rewriter, draft: Draft, original: Original) -> None:
        report, work = self.report, rewriter.work
        self.feeds = original.feeds
        self.verdict = verdict = self.target.confirm_best(
            work, draft.path, self.feeds, original.sampler, self._progress
        )
        report.simulated_outputs = list(verdict.errors)
        if verdict.coarse:
            self._refine(rewriter, verdict, draft, original)
        report.checks.append(verdict.check)
        report.engine, report.quantized_layers = verdict.engine, quantized_layers(work, verdict.in_floats)
        report.blockers = causes_only(work, refused := verdict.revise(report.blockers))
        self.consequences = {each.node for each in refused} - {each.node for each in report.blockers}
        if verdict.miscomputed and not any(blocker.limit in doubts.LIMITS for blocker in report.blockers):
            message = f"{verdict.check.detail}\nNothing was written; --check parse writes it without this run."
            raise VerificationError(message, report)

    def _refine(self, rewriter: Rewriter, verdict: Verdict, draft: Draft, original: Original) -> None:
        """Make the model the one that the verdict is on, and hold that to the original too."""
        report, before = self.report, len(rewriter.journal)
        rewriter.refine(verdict.coarse)
        rewriter.fill_in(report)
        draft.update()
        report.bytes_after, earlier, report.checks = draft.size, report.checks, []
        try:
            compare_outputs(rewriter, draft.path, original, report)
        except VerificationError:  # a replay, which names the rule at fault, never comes as far as these fixes
            rules = " ".join(dict.fromkeys(f"--disable {fix.rule}" for fix in report.fixes[before:] if not fix.tidying))
            message = f"The accurate forms changed the outputs ({rules}): {report.checks[-1].detail}."
            raise VerificationError(f"{message}\nNothing was written.", report) from None
        finally:
            again = {check.name: check for check in report.checks}
            report.checks = [again.get(check.name, check) for check in earlier]


def _checked_target(options: Options) -> Target:
    """The target, once all that can be checked without the model has been, so that a bad option fails at once."""
    if options.check not in ("none", "parse", "build"):
        raise PolyfixError(f"Unknown check '{options.check}'. Choose none, parse or build.")
    if not options.timeout > 0:
        raise PolyfixError(f"The time limit must be positive, and is {options.timeout}.")
    if (rows := options.fixed_outputs) is not None and not (isinstance(rows, int) and 0 < rows <= MAX_FIXED_ROWS):
        raise PolyfixError(f"--fixed-outputs takes a number of rows from 1 to {MAX_FIXED_ROWS:,}, and not {rows!r}.")
    Selection(options)  # it refuses an unknown rule
    target = choose_target(options.target, no_bool=options.no_bool)
    if options.save_context and not (target.saves_context and target.is_installed):
        raise PolyfixError("--save-context is for --target qnn-htp, and needs onnxruntime-qnn.")
    if options.save_context and options.check == "none":
        raise PolyfixError("--save-context saves what the check compiles, so it cannot go with --check none.")
    return target
