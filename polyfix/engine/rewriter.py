"""The order of the stages and sweeps in one run."""

from __future__ import annotations

import contextlib
import math

from polyfix import graphs, profile
from polyfix.authoring import Rule, Stage, Workspace
from polyfix.collector import paused_collector
from polyfix.engine.album import Album
from polyfix.engine.journal import Journal
from polyfix.engine.selection import Selection, takes
from polyfix.engine.splice import origin
from polyfix.engine.sweep import Sweep
from polyfix.errors import PolyfixError
from polyfix.facts import Facts
from polyfix.progress import Progress
from polyfix.report import Blocker, provenance

_MAX_SWEEPS = 200
_DEFAULTS_HINT = "freeze-default-inputs: weights that are also inputs prove nothing (--enable freeze-default-inputs)"


class Rewriter:
    def __init__(
        self, work: Workspace, progress: Progress | None = None, fuel: float = math.inf, album: Album | None = None
    ) -> None:
        self.work = work
        self.journal = Journal(fuel, album)
        self._rules = Selection(work.options)
        self._progress = progress or Progress()
        self._sweeps = 0
        self._last = self._with_profile = Sweep(work, self._rules, self.journal, self._progress)

    def repair_declarations(self) -> None:
        self._stage(Stage.DECLARATIONS)
        self.work.facts = Facts(self.work.model)

    def rewrite(self) -> None:
        with paused_collector():
            self._stage(Stage.BEFORE)
            self._exhaust()
            if self._has_last_resort():
                self.work.last_resorts_allowed = True
                self._exhaust()
            if self.work.plugins.loaded and (self._last.refused or self._with_profile.refused):
                self.work.rewrites_exhausted = True
                self._settle()
            self._stage(Stage.FINISH)
        if self.journal.relies_on_profile:
            profile.store(self.work.model, self.work.profiles)

    def _exhaust(self) -> None:
        self._settle()
        while self._stage(Stage.AFTER):
            self._settle()

    def _has_last_resort(self) -> bool:
        operators = set(map(graphs.operator, self._last.refused))
        return any(rule.last_resort for each in operators for rule in self._rules.for_operator(each, False))

    def _stage(self, stage: Stage) -> bool:
        return sum(map(self._run, self._rules.of_stage(stage))) > 0

    def _run(self, rule: Rule | None) -> bool:
        before = len(self.journal)
        if rule is not None and self.journal.has_fuel:
            album = self.journal.album
            with album.watch(self.work, rule, self.journal.fixes) if album else contextlib.nullcontext():
                for change in rule.function(self.work):
                    others = map(origin, change.nodes)
                    self.journal.record(
                        rule, change.subject, change.operator, change.detail, change.grade, others=others
                    )
        return len(self.journal) > before

    def _settle(self) -> None:
        """All that holds for any input first; only then what needs the profile, so that as little as possible does."""
        self._converge()
        bounds = profile.hull(self.work.profiles, self.work.model.graph)
        while bounds:
            exact, self.work.facts = self.work.facts, Facts(self.work.model, bounds)
            self._with_profile, changed = self._sweep(known=self._last.refused)
            self.work.facts = exact
            if not changed:
                return
            self._converge()

    def _converge(self) -> None:
        """A rewrite keeps every value as it was, so the sweep that confirms the end can reuse the facts."""
        self._run(self._rules.on.get("remove-dead-nodes"))
        relearn = True
        while True:
            if relearn:
                self.work.facts = Facts(self.work.model)
            self._last, changed = self._sweep(relearn=relearn)
            if not changed:
                return
            relearn = not relearn

    def _sweep(self, **mode: object) -> tuple[Sweep, bool]:
        self._sweeps += 1
        if self._sweeps > _MAX_SWEEPS:
            raise PolyfixError(f"The rule '{self.journal.fixes[-1].rule}' keeps rewriting the model without end.")
        before = len(self.journal)
        sweep = Sweep(self.work, self._rules, self.journal, self._progress, **mode)  # type: ignore[arg-type]
        sweep.graph(self.work.model.graph)
        if changed := len(self.journal) > before:
            self._run(self._rules.on.get("remove-dead-nodes"))
        return sweep, changed

    def blockers(self) -> list[Blocker]:
        found = []
        has_defaults = any(value.is_initializer() for value in self.work.model.graph.inputs)
        for node, refusals in (self._last.refused | self._with_profile.refused).items():
            operator, plugins = graphs.operator(node), self.work.plugins
            is_call = node.op_identifier() in self.work.model.functions
            if plugins.match(node, is_call=is_call):
                continue
            attempts = self._with_profile.declined.get(node) or self._last.declined.get(node, [])
            for refusal in refusals:
                limit, finding = refusal.limit, refusal.finding
                declined = [f"{rule.name}: {reason}" for rule, reason in attempts if limit in rule.cures]
                declined += [
                    f"{rule.name}: it is off" + (f" (--enable {rule.name})" if rule.opt_in else "")
                    for rule in self._rules.off
                    if limit in rule.cures and takes(rule, operator)
                ]
                if has_defaults:
                    declined.append(_DEFAULTS_HINT)
                advice = finding.advice or limit.advice
                found.append(
                    Blocker(
                        limit.name,
                        limit.cause,
                        origin(node),
                        operator,
                        f"{finding.detail} {'' if is_call else plugins.why_not(node)}".strip(),
                        advice,
                        tuple(declined),
                        limit.misread,
                        provenance.source(node),
                    )
                )
        return found
