"""Notes what each fix's part of the graph looks like before and after it. Only an HTML report asks for this."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from polyfix.authoring import Rule, Workspace
from polyfix.facts import Fact, Facts, Inference
from polyfix.ir import graphs
from polyfix.ir.provenance import origin
from polyfix.report.record import Box, Fix, Picture, Sketch
from polyfix.rewrite import schedule

MAX_NODES = 40
_MAX_PORTS = 8
_MAX_FORMULA = 16
_UNNAMED = ir.SymbolicDim(None)


@dataclass(frozen=True)
class _Step:
    """A node as it was at one moment. Constants are no `inputs`, and stand in the box."""

    box: Box
    inputs: Mapping[ir.Value, str]
    outputs: Sequence[ir.Value]


class Camera:
    """`pictures` go by the index of the fix."""

    def __init__(self) -> None:
        self.pictures: dict[int, Picture] = {}
        self._snapshot: tuple[object, _Snapshot] | None = None

    def splice(
        self, index: int, facts: Facts, old: ir.Node, nodes: Sequence[ir.Node], changes: Mapping[ir.Value, ir.Value]
    ) -> None:
        """Call it while the old node is still in the graph."""

        def describe(value: ir.Value) -> str:
            return _proven(facts[value])

        gone = [_step(node, describe) for node in _going(old, nodes, changes)]
        made = [_step(node, describe) for node in nodes]
        before = _sketch(gone, {value: describe(value) for value in changes})
        self.pictures[index] = Picture(before, _sketch(made, {value: describe(value) for value in changes.values()}))

    @contextlib.contextmanager
    def watch(self, work: Workspace, rule: Rule, fixes: Sequence[Fix]) -> Iterator[None]:
        """A pass names only its subjects, so their surroundings are looked up before and after it."""
        first, model, before = len(fixes), work.model, self._look(work, rule, len(fixes))
        yield
        after = self._look(work, rule, len(fixes))
        for index in range(first, len(fixes)):
            subject = fixes[index].node
            views = zip(before.views(subject, after), after.views(subject, before), strict=True)
            if work.model is not model:  # the pass has touched every node
                self.pictures[index] = Picture(before.start(), after.start())
            elif changed := next((Picture(old, new) for old, new in views if old != new), None):
                self.pictures[index] = changed

    def _look(self, work: Workspace, rule: Rule, moment: int) -> _Snapshot:
        is_valid = rule.name not in schedule.DECLARATION_PASSES
        if self._snapshot is None or self._snapshot[0] != (moment, is_valid):
            self._snapshot = (moment, is_valid), _Snapshot(work.model, is_valid)
        return self._snapshot[1]


class _Snapshot:
    """Without `is_valid` there may be cycles, so no facts are learned and the declared types stand in."""

    def __init__(self, model: ir.Model, is_valid: bool) -> None:
        facts = Inference(model)
        facts.learn_all(model.graph if is_valid else ())

        def describe(value: ir.Value) -> str:
            return _proven(facts[value]) if is_valid else _declared(value)

        self.steps = {node: _step(node, describe) for node in graphs.walk(model.graph)}
        self._named: dict[str, list[ir.Node]] = defaultdict(list)
        self._touching: dict[ir.Value, list[ir.Node]] = defaultdict(list)
        self._tensors = {v.name: v for graph in reversed(graphs.all_graphs(model)) for v in graphs.own_values(graph)}
        for node, step in self.steps.items():
            for name in {origin(node), graphs.label(node)}:
                self._named[name].append(node)
            self._tensors.update((value.name, value) for value in node.outputs)
            for value in (*step.inputs, *step.outputs):
                self._touching[value].append(node)
        self._texts = {value: describe(value) for value in {*self._touching, *self._tensors.values()}}
        self._constants = set(filter(_is_constant, self._texts))
        self._declarations = {name: _declared(value) for name, value in self._tensors.items()}
        self._attributes = {node: tuple(node.attributes.data) for node in self.steps}
        opsets = [f"{domain or 'opset'} {version}" for domain, version in model.opset_imports.items()]
        self._header = (f"IR {model.ir_version}", *opsets[:_MAX_PORTS], f"functions: {len(model.functions)}")

    def views(self, subject: str, other: _Snapshot) -> Iterator[Sketch]:
        """Ways to show a subject, the most telling first."""
        yield self._around(subject, other)
        declared = self._declarations.get(subject)
        yield Sketch((Box("tensor", "declared", (declared,)),) if declared else (), ())
        nodes = self._named.get(subject, [])[:1]
        yield Sketch(tuple(Box("node", node.op_type, self._attributes[node]) for node in nodes), ())
        yield Sketch((Box("node", "model", self._header),), ())

    def start(self) -> Sketch:
        return _sketch(list(self.steps.values()), {}, self._constants.__contains__)

    def _around(self, subject: str, other: _Snapshot) -> Sketch:
        """The nodes of this name, or else this tensor, with the nodes next to them that `other` lacks."""
        nodes = dict.fromkeys(self._named.get(subject, ()))
        tensor = None if nodes else self._tensors.get(subject)
        pending = [v for node in nodes for v in (*self.steps[node].inputs, *self.steps[node].outputs)]
        pending = [tensor] if tensor else pending
        stays = tensor is not None or any(node in other.steps for node in nodes)
        while stays and pending and len(nodes) <= MAX_NODES:
            for node in self._touching.get(pending.pop(), [])[:MAX_NODES]:
                if node not in nodes and node not in other.steps:
                    nodes[node] = None
                    pending += [*self.steps[node].inputs, *self.steps[node].outputs]
        steps = [self.steps[node] for node in nodes]
        read = {value for step in steps for value in step.inputs}
        results = [value for step in steps for value in step.outputs if value not in read]
        texts = {value: self._texts[value] for value in results or filter(None, [tensor])}
        return _sketch(steps, texts, self._constants.__contains__)


def _proven(fact: Fact) -> str:
    """A long formula would crowd out the other dimensions."""
    if not fact.shape:
        return str(fact)
    dims = [text if len(text := str(dim)) <= _MAX_FORMULA or text.isidentifier() else "?" for dim in fact.shape]
    return str(Fact(fact.dtype)).replace("...", ",".join(dims))


def _declared(value: ir.Value) -> str:
    if (tensor := value.const_value) is not None:
        return f"{tensor.dtype.name.lower()}{tensor.shape}"
    dims = "..." if value.shape is None else ",".join("?" if dim == _UNNAMED else str(dim) for dim in value.shape)
    return f"{value.dtype.name.lower() if value.dtype else '?'}[{dims}]"


def _going(old: ir.Node, nodes: Sequence[ir.Node], changes: Mapping[ir.Value, ir.Value]) -> list[ir.Node]:
    """The nodes that nothing reads once the changes are made."""
    gone = dict.fromkeys([old, *filter(None, (value.producer() for value in changes))])
    kept = {*changes.values(), *(value for node in graphs.walk(nodes) for value in node.inputs)}
    pending = list(gone)
    while pending and len(gone) <= MAX_NODES:
        for source in pending.pop().predecessors():
            if source not in gone and all(_only_for(value, gone) and value not in kept for value in source.outputs):
                gone[source] = None
                pending.append(source)
    return list(gone)


def _only_for(value: ir.Value, nodes: Collection[ir.Node]) -> bool:
    return not value.is_graph_output() and all(use.node in nodes for use in value.uses())


def _is_constant(value: ir.Value) -> bool:
    return value.const_value is not None and value.producer() is None and not value.is_graph_input()


def _step(node: ir.Node, describe: Callable[[ir.Value], str]) -> _Step:
    inputs = [value for value in node.inputs if value is not None]
    outputs = [value for value in node.outputs if value.name != ""][:_MAX_PORTS]
    lines = [f"with {_declared(value)}" for value in inputs if _is_constant(value)][:2]
    if bodies := graphs.bodies(node):
        lines.append(f"nodes inside: {sum(map(len, bodies))}")
    lines += [f"\N{RIGHTWARDS ARROW} {describe(value)}" for value in outputs[:2]]
    fed = {value: describe(value) for value in inputs[:_MAX_PORTS] if not _is_constant(value)}
    return _Step(Box("node", node.op_type, tuple(lines)), fed, outputs)


def _sketch(
    steps: Sequence[_Step], results: Mapping[ir.Value, str], is_constant: Callable[[ir.Value], bool] = _is_constant
) -> Sketch:
    shown, hidden = steps[:MAX_NODES], steps[MAX_NODES:]
    boxes = [step.box for step in shown] + [Box("more", f"{len(hidden):,} more nodes")] * bool(hidden)
    homes = {value: min(index, MAX_NODES) for index, step in enumerate(steps) for value in step.outputs}
    arrows: dict[tuple[int, int], None] = {}

    def box(title: str, text: str, sources: Iterable[int] = ()) -> int:
        arrows.update(dict.fromkeys((source, len(boxes)) for source in sources))
        boxes.append(Box("tensor", title, (text,)))
        return len(boxes) - 1

    for index, step in enumerate(steps):
        for value, text in step.inputs.items():
            if value not in homes and index < MAX_NODES:
                homes[value] = box("input", text)
            if value in homes and not (hidden and homes[value] == MAX_NODES):  # that arrow could close a cycle
                arrows[homes[value], min(index, MAX_NODES)] = None
    for value, text in list(results.items())[:_MAX_PORTS]:
        title = "result" if value in homes else "constant" if is_constant(value) else "tensor"
        box(title, text, [homes[value]] if value in homes else [])
    return Sketch(tuple(boxes), tuple(arrows))
