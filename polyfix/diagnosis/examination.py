"""One diagnosis: try the fixes on a copy, ask the compiler about the model as it is, and put the two together."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix.authoring import RULES, Workspace
from polyfix.diagnosis import survey
from polyfix.diagnosis.reduction import Reducer
from polyfix.errors import PolyfixError
from polyfix.files import Draft, load_model
from polyfix.ir import graphs, provenance
from polyfix.ir.provenance import origin
from polyfix.job import Job
from polyfix.options import Options
from polyfix.process import orderly_exit, paused_collector
from polyfix.progress import Progress
from polyfix.report import Blocker, Outcome, Report
from polyfix.report.record import Diagnosis, Problem, Reproducer
from polyfix.rewrite import schedule
from polyfix.rewrite.consequences import causes_only
from polyfix.verify import compiler
from polyfix.verify.comparison import VerificationError
from polyfix.verify.samples import Sampler


class Examination:
    def __init__(
        self, source: Path | onnx.ModelProto, options: Options, progress: Progress, *, pictures: bool = False
    ) -> None:
        self._job = Job(source, options, progress, pictures=pictures)
        self._source, self._options, self._progress = source, options, progress
        self._report = self._job.report

    def run(self, *, narrow: bool = True, reproducer: Path | None = None) -> Report:
        with (
            orderly_exit(),
            tempfile.TemporaryDirectory(prefix="polyfix-") as folder,
            contextlib.ExitStack() as cleanup,
        ):
            self._scratch, fixed = Path(folder), Path(folder, "fixed.onnx")
            try:
                self._job.run(fixed)
            except VerificationError as error:
                self._report.error = str(error)
            self._report.forget(fixed)
            with paused_collector():
                model, target = load_model(self._source), self._job.target
                overview = survey.overview(model, target)
                work = dataclasses.replace(self._job.recipe, progress=Progress(), pictures=False).start(model).work
                predicted = list(survey.refusals(work, model.graph))
            verdict = self._ask_compiler(work, cleanup)
            problems = list(self._problems(work, verdict, predicted))
            if not verdict.built and (old := survey.old_opset(model, target)):
                is_raised = "raise-opset" in self._report.rules and not self._report.error
                problems.append(Problem(old, is_raised, ("raise-opset",) * is_raised))
            if not problems and verdict.check.outcome == Outcome.FAILED:  # it compiles, and computes something else
                wrong = Blocker("compiler", f"{target} fails on the model.", "", detail=verdict.check.detail)
                problems = [Problem(wrong, bool(self._report.fixes) and self._report.ok)]
            diagnosis = self._report.diagnosis = Diagnosis(overview, verdict.check, problems)
            if narrow and problems and (after := self._job.verdict) and _is_mystery(after, self._report.blockers):
                self._narrow(diagnosis, work, load_model(fixed), after, reproducer)
            elif narrow and any(map(_is_unplaced, problems)) and _is_mystery(verdict, verdict.blockers):
                self._narrow(diagnosis, work, model, verdict, reproducer)
        return self._report

    def _ask_compiler(self, work: Workspace, cleanup: contextlib.ExitStack) -> compiler.Verdict:
        if (done := self._job.verdict) and (not self._report.fixes or done.check.outcome == Outcome.NOT_RUN):
            return done
        path = self._source
        if work.options.freeze or work.options.input_shapes:
            path = cleanup.enter_context(Draft(work.model, self._scratch / "pinned.onnx")).path
        elif not isinstance(path, Path):
            path = cleanup.enter_context(Draft(load_model(path), self._scratch / "original.onnx")).path
        self._progress.step("Trying the model as it is")
        return self._job.target.confirm(work, path, self._job.feeds, Sampler(work), self._progress)

    def _problems(self, work: Workspace, verdict: compiler.Verdict, predicted: Sequence[Blocker]) -> Iterator[Problem]:
        """A blocker counts as fixed only if the trial passed verification and left nothing at its node."""
        report, after = self._report, self._job.verdict
        left = verdict.revise(report.blockers) if verdict.built else report.blockers
        found = causes_only(work, verdict.revise([*predicted, *self._misdeclared()]))
        found = [blocker for blocker in found if blocker.node not in self._job.consequences]
        stuck = {blocker.node for blocker in left}
        left, residues = _split_residues(left, found)
        listed = {(blocker.node, blocker.limit) for blocker in left}
        rules: dict[str, dict[str, None]] = defaultdict(dict)
        for fix in report.fixes:
            rules[fix.node][fix.rule] = None
        confirmed = after is not None and after.check.outcome == Outcome.PASSED
        for blocker in found:
            if (blocker.node, blocker.limit) in listed:
                continue
            here = rules.get(blocker.node, {})
            curing = [
                name
                for name in report.rules
                if self._cures(name, blocker) and (name in here or not RULES[name].operators)
            ]
            made = tuple(curing or here)
            if made == ("merge-duplicates",) and any(_is_alike(blocker, each) for each in left):
                continue  # merged with an equal node, which is listed
            is_gone = blocker.limit != "compiler" or confirmed or bool(here)
            if is_gone and not report.error and blocker.node not in stuck:
                yield Problem(blocker, True, made)
            else:
                why = residues.get(blocker.node) or ["the trial failed its checks"] * bool(report.error)
                reasons = tuple(f"{', '.join(made) or 'its rewrite'}: {each}" for each in why)
                yield Problem(dataclasses.replace(blocker, declined=reasons), False)
        yield from (Problem(blocker, False) for blocker in left)

    def _cures(self, rule: str, blocker: Blocker) -> bool:
        forms = (*RULES[rule].cures, *RULES[rule].helps)
        return any(limit.name == blocker.limit and limit.form in forms for limit in self._job.target.limits)

    def _misdeclared(self) -> Iterator[Blocker]:
        """Faults of the model as a whole have no limit to find them: a rule that quotes a compiler's error does."""
        for fix in self._report.fixes:
            if (rule := RULES[fix.rule]).error and rule.name in schedule.DECLARATION_PASSES:
                cause = f'The compiler can fail on this with "{rule.error}".'
                yield Blocker(rule.name, cause, fix.node, fix.operator, fix.detail)

    def _narrow(
        self, diagnosis: Diagnosis, work: Workspace, model: ir.Model, failure: compiler.Verdict, path: Path | None
    ) -> None:
        self._progress.step("Narrowing the compiler's failure")
        sampler, feeds = Sampler(work), self._job.feeds
        profiles = compiler.build_profiles(work, sampler, feeds) if feeds or not sampler.obstacle() else [{}]
        reducer = Reducer(self._job.target, work.options, failure, self._scratch, self._progress)
        reducer.narrow(model, profiles)
        if reducer.smallest is None:
            return self._progress.step("The failure did not come back on a copy of the model, and was not narrowed")
        part, verdict = reducer.smallest
        try:
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                reducer.save(path)
        except (PolyfixError, OSError) as error:  # the diagnosis is worth more than the file
            self._progress.step(f"The reproducer was not saved: {error}")
            path = None
        nodes = [(graphs.operator(node), origin(node)) for node in part.nodes]
        shapes = {name: [*map(list, three)] for name, three in part.profile.items()}
        error_text = verdict.blockers[0].detail
        diagnosis.reproducer = Reproducer(str(path or ""), nodes, shapes, error_text, reducer.trials, reducer.finished)
        for index, problem in enumerate(diagnosis.problems if reducer.finished else ()):
            if _is_unplaced(problem):
                operator, name = nodes[0]
                source = provenance.source(part.nodes[0])
                found = dataclasses.replace(problem.blocker, node=name, operator=operator, source=source)
                diagnosis.problems[index] = dataclasses.replace(problem, blocker=found)


def _split_residues(left: Sequence[Blocker], found: Sequence[Blocker]) -> tuple[list[Blocker], dict[str, list[str]]]:
    """Blockers at nodes that a rule made are not in the user's model: they say why the one that is there stays."""
    operators = {blocker.node: blocker.operator for blocker in found if blocker.node}
    own: list[Blocker] = []
    residues: dict[str, list[str]] = defaultdict(list)
    for blocker in left:
        if operators.get(blocker.node, blocker.operator) == blocker.operator:
            own.append(blocker)
        elif (reason := f"it leaves {blocker.operator}. {blocker.cause}") not in residues[blocker.node]:
            residues[blocker.node].append(reason)
    return own, residues


def _is_alike(first: Blocker, second: Blocker) -> bool:
    return (first.limit, first.operator) == (second.limit, second.operator)


def _is_unplaced(problem: Problem) -> bool:
    return problem.blocker.limit == "compiler" and not problem.blocker.node


def _is_mystery(verdict: compiler.Verdict, blockers: Sequence[Blocker]) -> bool:
    """A crash is narrowed even where the tables blame a node, since it does not say whether they are right."""
    is_unexplained = any(not each.node or (verdict.suspect and each.limit == "compiler") for each in blockers)
    return verdict.crashed or (not verdict.timed_out and is_unexplained)
