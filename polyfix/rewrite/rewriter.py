"""Takes one model through the schedule."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from polyfix.authoring import RULES, Change, NeedsOpset, Rule, Workspace
from polyfix.errors import PolyfixError
from polyfix.facts import Inference, symbolic
from polyfix.facts.data_sizes import DataSizes
from polyfix.forms.dialect import Refusal
from polyfix.forms.kernels import MEASURED, kernels
from polyfix.forms.operators import missing_operator
from polyfix.ir import graphs, profile, provenance
from polyfix.ir.provenance import RULE_KEY, origin
from polyfix.passes.fp16.convert import Bench
from polyfix.process import paused_collector
from polyfix.progress import Progress
from polyfix.report import Blocker, Report
from polyfix.report.record import Kept
from polyfix.rewrite import schedule
from polyfix.rewrite.journal import Journal
from polyfix.rewrite.selection import Selection, call_pass
from polyfix.rewrite.sweep import Refused, Sweep

_MAX_SWEEPS = 200
_READS_BACK = "The engine stops to read a size back from the device."
_DEFAULTS_HINT = "freeze-default-inputs: weights that are also inputs prove nothing (--enable freeze-default-inputs)"


class Rewriter:
    def __init__(self, work: Workspace, progress: Progress | None = None, journal: Journal | None = None) -> None:
        self.work, self.journal = work, Journal() if journal is None else journal
        self._rules, self._progress = Selection(work.options), progress or Progress()
        self._withheld = frozenset(itertools.chain(*schedule.LAST_RESORTS))
        self._called_at_first = graphs.called_functions(work.model)
        self.score_spreads: Mapping[str, float] = {}  # measured on the original, for `soften-masks`
        self._sweeps = self._wanted_opset = 0
        self._last = self._with_profile = Sweep(work, self._rules, self.journal, self._progress, self._withheld)

    def repair_declarations(self) -> None:
        self._run_passes(schedule.DECLARATION_PASSES, tidy=self._tidy)
        self.work.facts = Inference(self.work.model)

    def rewrite(self) -> None:
        with paused_collector():
            self._run_passes(schedule.OPENING_PASSES, score_spreads=self.score_spreads)
            self._exhaust()
            for names in schedule.LAST_RESORTS:
                self._withheld -= set(names)
                operators = set(map(graphs.operator, self._refused))
                if any(RULES[name].takes(each) for name in self._rules.on.keys() & names for each in operators):
                    self._exhaust()
            self._run_passes(schedule.CLOSING_PASSES)
            self._note_read_backs()
        if self.journal.relies_on_profile:
            profile.store(self.work.model, self.work.profiles)

    def refine(self, coarse: Mapping[str, str]) -> int:
        """Give these kernels their accurate forms. Gives how many took one.

        `coarse` has what was measured of each, by the name of its first result.
        """
        marked = [kernel for kernel in kernels(self.work.learn()) if kernel.results[0].name in coarse]
        for kernel in marked:
            kernel.node.meta[MEASURED] = coarse[kernel.results[0].name or ""]
        self.rewrite()
        return sum(kernel.node.graph is None for kernel in marked)

    def _note_read_backs(self) -> None:
        """On each fix that made a node at which a number from the data becomes a size."""
        facts = self.work.facts
        made = {node for node in graphs.walk(self.work.model.graph) if RULE_KEY in node.metadata_props}
        dims = (dim for node in made for value in node.outputs for dim in facts[value].shape or ())
        if not all(map(symbolic.is_formula, dims)):  # which is quick, and rarely so
            sizes = DataSizes.of(self.work.model)
            waiting = filter(sizes.reads_size, made.intersection(sizes.sources))
            self.journal.add_cost({(node.metadata_props[RULE_KEY], origin(node)) for node in waiting}, _READS_BACK)

    @property
    def has_measured_passes(self) -> bool:
        return not self._rules.on.keys().isdisjoint(schedule.MEASURED_PASSES)

    def run_measured_passes(self, bench: Bench) -> None:
        self._run_passes(schedule.MEASURED_PASSES, bench=bench, tidy=self._tidy)

    def _tidy(self, model: ir.Model) -> None:
        """Rewrite another model as a second run would."""
        Rewriter(Workspace(model, self.work.target, self.work.options, self.work.profiles)).rewrite()

    def _exhaust(self) -> None:
        self._settle()
        while self._run_passes(schedule.SETTLED_PASSES):
            self._settle()

    def _run_passes(self, names: Iterable[str], **more: Any) -> bool:
        """Gives whether any changed the model.

        Each may ask for `wanted_opset`, the highest that a rule or pass has lacked so far, for `called_at_first`,
        the local functions that the model called before any fix, and for `more`.
        """
        before, journal, camera = len(self.journal), self.journal, self.journal.camera
        for rule in filter(None, map(self._rules.on.get, names)):
            if not journal.has_fuel or rule.unmet_need(self.work.target):
                continue
            offered = {"wanted_opset": self._wanted_opset, "called_at_first": self._called_at_first, **more}
            watched = camera.watch(self.work, rule, journal.fixes) if camera else contextlib.nullcontext()
            with watched, self.work.applying(rule.name):
                for result in call_pass(rule, self.work, offered):
                    self._take(rule, result)
            self._progress.beat()
        return len(journal) > before

    def _take(self, rule: Rule, result: Change | NeedsOpset | Kept) -> None:
        if isinstance(result, NeedsOpset):
            self._wanted_opset = max(self._wanted_opset, result.opset)
        elif isinstance(result, Kept):
            self.journal.kept.append(result)
        else:
            others = map(origin, result.nodes)
            self.journal.record(rule, result.subject, result.operator, result.detail, result.grade, others=others)

    def _settle(self) -> None:
        """All that holds for any input first; only then what needs the profile, so that as little as possible does."""
        self._converge()
        bounds = profile.hull(self.work.profiles, self.work.model.graph)
        while bounds:
            exact, self.work.facts = self.work.facts, Inference(self.work.model, bounds)
            self._with_profile, changed = self._sweep(known=self._last.refused)
            self.work.facts = exact
            if not changed:
                return
            self._converge()

    def _converge(self) -> None:
        """A rewrite keeps every value as it was, so the sweep that confirms the end can reuse the facts."""
        self._run_passes([schedule.SWEEPING_PASS])
        relearn = True
        while True:
            if relearn:
                self.work.facts = Inference(self.work.model)
            self._last, changed = self._sweep(relearn=relearn)
            if not changed:
                return
            relearn = not relearn

    def _sweep(self, known: Refused | None = None, relearn: bool = True) -> tuple[Sweep, bool]:
        self._sweeps += 1
        if self._sweeps > _MAX_SWEEPS:
            raise PolyfixError(f"The rule '{self.journal.fixes[-1].rule}' keeps rewriting the model without end.")
        before = len(self.journal)
        sweep = Sweep(self.work, self._rules, self.journal, self._progress, self._withheld, known, relearn)
        sweep.graph(self.work.model.graph)
        self._wanted_opset = max(self._wanted_opset, sweep.wanted_opset)
        if changed := len(self.journal) > before:
            self._run_passes([schedule.SWEEPING_PASS])
        return sweep, changed

    @property
    def _refused(self) -> Refused:
        return self._last.refused | self._with_profile.refused

    def blockers(self) -> list[Blocker]:
        """What is still refused, with each rule's reason for leaving it."""
        model = self.work.model
        unproven = _behind_defaults(model.graph) if self._refused else set()
        left = ((node, each) for node, refusals in self._refused.items() for each in refusals)
        serves = self.work.target.plugins.serves
        return [self._blocker(node, each, node in unproven) for node, each in left if not serves(node, model)]

    def _blocker(self, node: ir.Node, refusal: Refusal, is_behind_default: bool) -> Blocker:
        """A rule that is off is advised only if it would take this very node."""
        blocker, form = as_blocker(refusal, node), refusal.limit.form
        attempts = self._with_profile.declined.get(node) or self._last.declined.get(node, [])
        declined = [f"{rule.name}: {why}" for rule, why in attempts if form in rule.cures]
        off = [rule for rule in self._rules.off if rule.takes(graphs.operator(node)) and form in rule.cures]
        obstacles = {rule: self._last.obstacle(rule, node) for rule in off if node.graph is not None}
        declined += [f"{rule.name}: {why}" for rule, why in obstacles.items() if why]
        if ready := [rule for rule, why in obstacles.items() if why is None]:
            declined += [f"{rule.name}: it is off" + f" (--enable {rule.name})" * rule.opt_in for rule in ready]
            how = "Leave out --disable" if ready[0].name in self.work.options.disable else "Give --enable"
            advice = f"{how} {ready[0].name} ({ready[0].grade}). {ready[0].summary}"
            return replace(blocker, advice=advice, declined=tuple(declined))
        plugins, is_call = self.work.target.plugins, node.op_identifier() in self.work.model.functions
        if form is missing_operator and (advice := plugins.other_advice(node)):
            blocker = replace(blocker, advice=advice)
        detail = f"{blocker.detail} {'' if is_call else plugins.why_not(node)}".strip()
        return replace(blocker, detail=detail, declined=(*declined, *[_DEFAULTS_HINT] * is_behind_default))

    def fill_in(self, report: Report) -> None:
        """Put the fixes so far into the report."""
        report.fixes, report.kept_in_fp32 = self.journal.fixes, self.journal.kept
        report.pictures = self.journal.camera.pictures if self.journal.camera else {}
        report.rules = {name: RULES[name].summary for name in dict.fromkeys(fix.rule for fix in report.fixes)}
        report.nodes_after = graphs.count_nodes(self.work.model)


def _behind_defaults(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that depend on an initializer which is also an input."""
    reached: set[ir.Value | None] = {value for value in graph.inputs if value.is_initializer()}
    nodes: set[ir.Node] = set()
    for outer in graph if reached else ():
        if not reached.isdisjoint(graphs.free_values(outer)):
            nodes.update(graphs.walk([outer]))
            reached.update(outer.outputs)
    return nodes


def as_blocker(refusal: Refusal, node: ir.Node) -> Blocker:
    limit, finding = refusal.limit, refusal.finding
    return blocker_at(node, limit.name, limit.cause, finding.detail, finding.advice or limit.advice, limit.misread)


def blocker_at(
    node: ir.Node | None, limit: str, cause: str, detail: str, advice: str, misread: bool = False
) -> Blocker:
    """`node` is None where nothing tells which one is at fault."""
    where = ("", "") if node is None else (origin(node), graphs.operator(node))
    return Blocker(limit, cause, *where, detail, advice, (), misread, "" if node is None else provenance.source(node))
