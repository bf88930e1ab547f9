"""One pass of the worklist over the model: learn each node's facts, then offer it to its rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import RULES, Decline, Grade, NeedsOpset, Rule, Site, Tensor, Workspace
from polyfix.engine.duplicates import Twins
from polyfix.engine.journal import Journal
from polyfix.engine.selection import Selection, call
from polyfix.engine.splice import origin, splice
from polyfix.errors import PolyfixError, brief
from polyfix.facts import Fact, NodeView, Unknown
from polyfix.progress import Progress
from polyfix.targets import Refusal

# Rules may build what other rules rewrite, but not without end.
MAX_GENERATIONS = 64

Refused = dict[ir.Node, list[Refusal]]


class Sweep:
    """Visits nodes in the order of execution; a rewrite's new nodes are visited next, so rules chain.

    With `known`, the facts rest on the profile. Parsers do not see the profile, so what is refused is
    then taken from the last sweep without it, and from the limits that do see it.
    With `relearn` off, the facts at hand are kept.
    """

    def __init__(
        self,
        work: Workspace,
        rules: Selection,
        journal: Journal,
        progress: Progress,
        *,
        known: Refused | None = None,
        relearn: bool = True,
    ) -> None:
        self._work, self._facts, self._rules, self._journal, self._progress = work, work.facts, rules, journal, progress
        self._known, self._relearn = known, relearn
        self._visited: set[ir.Node] = set()
        self.refused: Refused = {}
        self.declined: dict[ir.Node, list[tuple[Rule, Exception]]] = {}

    def graph(self, graph: ir.Graph) -> None:
        twins = Twins() if self._known is None and "merge-duplicates" in self._rules.on else None
        pending = [(node, 0) for node in reversed(graph)]
        while pending:
            node, generation = pending.pop()
            if node.graph is not graph:
                continue
            if generation > MAX_GENERATIONS:
                raise PolyfixError(f"The rule '{self._journal.fixes[-1].rule}' rewrites '{origin(node)}' without end.")
            try:
                made = self._visit(node, twins)
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise PolyfixError(
                    f"Cannot handle {graphs.operator(node)} '{origin(node)}': {type(error).__name__}: {brief(error)}. "
                    "Its inputs or attributes may not fit the operator. If the model runs, a rule is at fault."
                ) from error
            if made is not None:
                self.refused.pop(node, None)
                pending += [(new, generation + 1) for new in reversed(made)]
            self._visited.add(node)
            if not len(self._visited) % 1024:
                self._progress.beat(f"{len(self._visited):,} nodes seen")

    def _visit(self, node: ir.Node, twins: Twins | None) -> list[ir.Node] | None:
        view = NodeView(node, self._facts)
        bodies = graphs.bodies(node)
        if bodies and (made := self._offer(view, self._refusals(view, provisional=True), early=True)) is not None:
            return made
        if node.domain and (function := self._work.model.functions.get(node.op_identifier())):
            if (made := self._call(view, function)) is not None:
                return made
        elif self._relearn:
            self._facts.learn(view, self.graph)
        else:
            for body in bodies:
                self.graph(body)
        if refusals := self._refusals(view):
            self.refused[node] = refusals
        if (made := self._offer(view, refusals, early=False)) is not None:
            return made
        if twins is not None and self._journal.has_fuel and (earlier := twins.find(view)):
            return self._commit(view, RULES["merge-duplicates"], [], dict(zip(node.outputs, earlier, strict=True)))
        return None

    def _refusals(self, view: NodeView, *, provisional: bool = False) -> list[Refusal]:
        if self._known is not None:
            return self._known.get(view.node) or self._work.limits.refusals(view, on_profile=True)
        return [] if provisional else self._work.limits.refusals(view)

    def _offer(self, view: NodeView, refusals: Sequence[Refusal], *, early: bool) -> list[ir.Node] | None:
        for rule in self._rules.for_operator(view.operator, early):
            cured = [refusal for refusal in refusals if refusal.limit in rule.cures]
            if (rule.cures and not cured) or (rule.tidying and self._known is not None) or not self._journal.has_fuel:
                continue
            if rule.last_resort and not self._work.last_resorts_allowed:
                continue
            site = Site(self._work, view, self._visited)
            try:
                result = call(rule, site)
                replacements = None if result is None else _replacements(view.node, result)
            except (Decline, Unknown) as reason:
                replacements = None
                if isinstance(reason, NeedsOpset) and cured:
                    self._work.wanted_opset = max(self._work.wanted_opset, reason.opset)
                self.declined.setdefault(view.node, []).append((rule, reason.with_traceback(None)))
            if replacements is None:
                graphs.detach(site.nodes)
                continue
            misread = any(refusal.limit.misread for refusal in cured)
            return self._commit(view, rule, site.nodes, replacements, site.detail, site.grade, misread)
        return None

    def _commit(
        self,
        view: NodeView,
        rule: Rule,
        nodes: Sequence[ir.Node],
        replacements: Mapping[ir.Value, ir.Value],
        detail: str = "",
        grade: Grade | None = None,
        misread: bool = False,
    ) -> list[ir.Node]:
        on_profile = self._known is not None
        if rule.finite_only and any(map(_is_live_float, view.inputs)):
            detail = f"{detail} Assumes finite values.".strip()
            grade = Grade.ASSUMPTION if (grade or rule.grade) is Grade.EXACT else grade
        self._journal.record(rule, origin(view.node), view.operator, detail, grade, on_profile, misread)
        return self._splice(view.node, rule, nodes, replacements)

    def _splice(
        self, old: ir.Node, rule: Rule, nodes: Sequence[ir.Node], replacements: Mapping[ir.Value, ir.Value]
    ) -> list[ir.Node]:
        if album := self._journal.album:
            album.splice(len(self._journal) - 1, self._facts, old, nodes, replacements)
        return splice(self._work, old, rule.name, nodes, replacements)

    def _call(self, view: NodeView, function: ir.Function) -> list[ir.Node] | None:
        """Facts differ from call to call, so a call is inlined if its body needs work, and else left as it is."""
        node, rule = view.node, self._rules.on.get("inline-function")
        if not self._journal.has_fuel or self._work.plugins.match(node, is_call=True):
            rule = None
        if rule and (self._work.options.fp16 or self._refusals(view) or self._needs_work(function, node)):
            nodes, results = graphs.instantiate(function, node)
            for inner in graphs.walk(nodes):
                inner.name = f"{graphs.label(node)}/{graphs.label(inner)}"
            for domain, version in function.opset_imports.items():
                self._work.model.opset_imports.setdefault(domain, version)
            pairs = zip(node.outputs, results, strict=False)
            self._journal.record(rule, origin(node), view.operator)
            return self._splice(node, rule, nodes, {old: new for old, new in pairs if new and old.name})
        if self._relearn:
            self._facts.learn(view)
        return None

    def _needs_work(self, function: ir.Function, node: ir.Node) -> bool:
        """Whether a node of the body, as this call runs it, is refused or would be rewritten. Changes nothing."""
        nodes, _ = graphs.instantiate(function, node)
        self._facts.learn_all(nodes)
        try:
            return any(self._would_change(NodeView(inner, self._facts)) for inner in graphs.walk(nodes))
        finally:
            graphs.detach(nodes)

    def _would_change(self, view: NodeView) -> bool:
        if self._refusals(view):
            return True
        if function := self._work.model.functions.get(view.node.op_identifier()):
            return not self._work.plugins.match(view.node, is_call=True) and self._needs_work(function, view.node)
        for rule in (*self._rules.for_operator(view.operator, True), *self._rules.for_operator(view.operator, False)):
            if not rule.cures and not (rule.tidying and self._known is not None):
                site = Site(self._work, view, ())
                try:
                    if call(rule, site) is not None:
                        return True
                except (Decline, Unknown):
                    continue
                finally:
                    graphs.detach(site.nodes)
        return False


def _is_live_float(fact: Fact | None) -> bool:
    return fact is not None and not fact.is_constant and (fact.dtype is None or fact.dtype.is_floating_point())


def _replacements(node: ir.Node, result: Any) -> dict[ir.Value, ir.Value]:
    """A rule gives one tensor, one for each output, or a mapping that also replaces values downstream."""
    if isinstance(result, Mapping):
        return {old: new.value for old, new in result.items()}
    results = [result] if isinstance(result, Tensor) else list(result)
    results += [None] * (len(node.outputs) - len(results))
    for index, value in enumerate(node.outputs):
        if results[index] is None and graphs.is_used(value):
            raise Decline(f"it cannot give output {index}")
    pairs = zip(node.outputs, results, strict=False)
    return {value: new.value for value, new in pairs if new is not None and value.name}
