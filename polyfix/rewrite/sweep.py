"""One pass of the worklist over the model: learn each node's facts, then offer it to its rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from polyfix.authoring import CALL, Decline, Grade, NeedsOpset, Rule, Site, Tensor, Walk, Workspace
from polyfix.errors import PolyfixError, brief
from polyfix.facts import Fact, NodeView, Unknown
from polyfix.forms.dialect import Refusal
from polyfix.ir import graphs
from polyfix.ir.provenance import origin
from polyfix.progress import Progress
from polyfix.rewrite.journal import Journal
from polyfix.rewrite.selection import Selection, call

# Rules may build what other rules rewrite, but not without end.
MAX_GENERATIONS = 64

Refused = dict[ir.Node, list[Refusal]]


class Sweep:
    """Visits nodes in the order of execution; a rewrite's new nodes are visited next, so rules chain.

    Args:
        withheld: The names of rules that are not to be tried yet.
        known: Given when the facts rest on the profile. Parsers do not see the profile, so what is refused is then
            taken from this result of the last sweep without it, and from the few limits that do see it.
        relearn: If off, the facts at hand are kept.
    """

    def __init__(
        self,
        work: Workspace,
        rules: Selection,
        journal: Journal,
        progress: Progress,
        withheld: frozenset[str],
        known: Refused | None = None,
        relearn: bool = True,
    ) -> None:
        self._work, self._facts, self._rules, self._journal, self._progress = work, work.facts, rules, journal, progress
        self._withheld, self._known, self._relearn = withheld, known, relearn
        self._visited: set[ir.Node] = set()
        self.refused: Refused = {}
        self.declined: dict[ir.Node, list[tuple[Rule, str]]] = {}
        self.wanted_opset = 0  # the highest that a rule declined for, where it would have cured a refusal

    def graph(self, graph: ir.Graph) -> None:
        walk, pending = Walk(self._would_change, self._visited), [(node, 0) for node in reversed(graph)]
        while pending:
            node, generation = pending.pop()
            if node.graph is not graph:
                continue
            if generation > MAX_GENERATIONS:
                raise PolyfixError(f"The rule '{self._journal.fixes[-1].rule}' rewrites '{origin(node)}' without end.")
            try:
                made = self._visit(node, walk)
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

    def _visit(self, node: ir.Node, walk: Walk) -> list[ir.Node] | None:
        """Gives the nodes that took its place, if any did."""
        view, bodies = NodeView(node, self._facts), graphs.bodies(node)
        if bodies or self._function(node):
            early = self._rules_for(view.operator if bodies else CALL, before_bodies=True)
            if (made := self._offer(view, early, self._refusals(view) if self._known else [], walk)) is not None:
                return made
        if self._relearn:
            self._facts.learn(view, self.graph)
        else:
            for body in bodies:
                self.graph(body)
        if refusals := self._refusals(view):
            self.refused[node] = refusals
        return self._offer(view, self._rules_for(view.operator), refusals, walk)

    def _function(self, node: ir.Node) -> ir.Function | None:
        return self._work.model.functions.get(node.op_identifier()) if node.domain else None

    def _rules_for(self, operator: str, before_bodies: bool = False) -> list[Rule]:
        return self._rules.for_operator(operator, before_bodies, self._withheld)

    def _refusals(self, view: NodeView) -> list[Refusal]:
        if self._known is not None:
            return self._known.get(view.node) or self._work.target.refusals(view, on_profile=True)
        return self._work.target.refusals(view)

    def _offer(
        self, view: NodeView, rules: Sequence[Rule], refusals: Sequence[Refusal], walk: Walk
    ) -> list[ir.Node] | None:
        for rule in rules:
            cured = [refusal for refusal in refusals if refusal.limit.form in rule.cures] if refusals else ()
            if (rule.cures and not cured) or (rule.tidying and self._known is not None) or not self._journal.has_fuel:
                continue
            site = Site(self._work, view, walk)
            try:
                if replacements := self._try(rule, site):
                    return self._commit(rule, site, replacements, any(refusal.limit.misread for refusal in cured))
            except (Decline, Unknown) as reason:
                if isinstance(reason, NeedsOpset) and cured:
                    self.wanted_opset = max(self.wanted_opset, reason.opset)
                self.declined.setdefault(view.node, []).append((rule, str(reason)))
            if site.nodes:
                graphs.detach(site.nodes)
        return None

    def _try(self, rule: Rule, site: Site) -> dict[ir.Value, ir.Value] | None:
        if rule.needs and (need := rule.unmet_need(self._work.target)):
            return site.decline(need.reason) if need.reason else None
        result = call(rule, site)
        return None if result is None else _replacements(site.node, result)

    def obstacle(self, rule: Rule, node: ir.Node) -> str | None:
        """Why a rule that is off would leave this node too, or None if it would rewrite it. Changes nothing."""
        site = Site(self._work, NodeView(node, self._work.facts), Walk(self._would_change, self._visited))
        try:
            return None if self._try(rule, site) else ""
        except (Decline, Unknown) as reason:
            can_move = isinstance(reason, NeedsOpset) and reason.opset in self._work.target.opsets
            return None if can_move else str(reason)
        finally:
            graphs.detach(site.nodes)

    def _commit(
        self, rule: Rule, site: Site, replacements: Mapping[ir.Value, ir.Value], misread: bool
    ) -> list[ir.Node]:
        view, detail, grade = site.view, site.detail, site.grade
        on_profile = self._known is not None and CALL not in rule.operators  # inlining is right at any size
        if rule.finite_only and any(map(_is_live_float, view.inputs)):
            detail = f"{detail} Assumes finite values.".strip()
            grade = Grade.ASSUMPTION if (grade or rule.grade) is Grade.EXACT else grade
        self._journal.record(rule, origin(view.node), view.operator, detail, grade, on_profile, misread, cost=site.cost)
        if camera := self._journal.camera:
            camera.splice(len(self._journal) - 1, self._facts, view.node, site.nodes, replacements)
        with self._work.applying(rule.name):
            return self._work.splice(view.node, site.nodes, replacements)

    def _would_change(self, view: NodeView) -> bool:
        if self._refusals(view):
            return True
        if function := self._function(view.node):
            return not self._work.target.plugins.serves(view.node, self._work.model) and self._needs_work(
                function, view.node
            )
        for rule in (*self._rules_for(view.operator, before_bodies=True), *self._rules_for(view.operator)):
            if not rule.cures and not (rule.tidying and self._known is not None):
                site = Site(self._work, view, Walk(self._would_change))
                try:
                    if self._try(rule, site):
                        return True
                except (Decline, Unknown):
                    continue
                finally:
                    graphs.detach(site.nodes)
        return False

    def _needs_work(self, function: ir.Function, node: ir.Node) -> bool:
        """Whether a node of the body, as this call runs it, is refused or would be rewritten. Changes nothing."""
        nodes, _ = graphs.instantiate(function, node)
        self._facts.learn_all(nodes)
        try:
            return any(self._would_change(NodeView(inner, self._facts)) for inner in graphs.walk(nodes))
        finally:
            graphs.detach(nodes)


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
