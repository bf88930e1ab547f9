"""Finds the varying sizes that never reach an output, and swaps the nodes between for their padded forms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from polyfix.authoring import Change, Decline, Grade, NeedsOpset, Tensor, Workspace, limited_by, model_pass
from polyfix.facts import Inference, NodeView, Unknown, symbolic
from polyfix.forms.loops import loop_sizes_vary
from polyfix.forms.sizes import is_sized_by_iteration, non_zero
from polyfix.ir import graphs, profile
from polyfix.ir.profile import Bounds
from polyfix.passes.varying_sizes import operators  # noqa: F401 - it fills HANDLERS
from polyfix.passes.varying_sizes.extents import HANDLERS, Padder
from polyfix.passes.varying_sizes.sources import note_count
from polyfix.rules.support.blocks import within_budget

MAX_PAIRS = 2**26


@model_pass(
    helps=[non_zero, loop_sizes_vary],
    needs=limited_by(non_zero, loop_sizes_vary),
    cost="What had a varying size is computed at its largest size.",
)
def pad_varying_sizes(work: Workspace) -> Iterator[Change | NeedsOpset]:
    """Computes at the largest size and masks the excess, where a size varies with the data or a loop's iteration.

    It takes `x[mask] = f(x[mask])`, reductions of `x[mask]`, and slices such as `x[:i]` or EmbeddingBag's in a loop.
    The varying axis must end in a scatter, a reduction, a product or a pick before any output. Each step then costs
    what it would if all elements were selected. A tensor with several varying axes may have 67,108,864 elements.
    The mean of no elements is 0, as in ONNX Runtime.
    """
    main = work.model.graph
    if not any(node.op_type in ("If", "Loop", "NonZero", "Scan") for node in main):
        return
    bounds = profile.hull(work.profiles, main)
    for graph in [main, *(body for node in graphs.walk(main) for body in graphs.bodies(node))]:
        yield from _pad(work, graph)
        if bounds:
            yield from _pad(work, graph, bounds)


def _is_source(work: Workspace, node: ir.Node) -> bool:
    operator = graphs.operator(node)
    if operator == "NonZero" and work.target.has_limit(non_zero):
        return True
    is_refused = operator in ("NonZero", "Slice") and work.target.has_limit(loop_sizes_vary)
    return is_refused and is_sized_by_iteration(node, work.facts)


def _pad(work: Workspace, graph: ir.Graph, bounds: Mapping[str, Bounds] | None = None) -> Iterator[Change | NeedsOpset]:
    if not (sources := [node for node in graph if _is_source(work, node)]):
        return
    work.facts = Inference(work.model, bounds)
    work.facts.learn_all(work.model.graph)
    while sources and (plan := _Plan(work, graph, set(sources))).lost:
        graphs.detach(new for nodes in plan.made.values() for new in nodes)
        yield from plan.needs
        sources = [node for node in sources if node not in plan.lost]
    grade = Grade.PROFILE if bounds else None
    changes = [Change(graphs.label(node), operator=graphs.operator(node), grade=grade) for node in sources]
    if sources:
        plan.commit()
    work.learn()
    yield from changes


class _Plan:
    """One pass over a graph. `lost` holds the sources whose varying size it could not see to an end."""

    def __init__(self, work: Workspace, graph: ir.Graph, sources: set[ir.Node]) -> None:
        self._op, self._graph = Padder(work), graph
        self._roots: dict[ir.Value, set[ir.Node]] = {}  # for padded tensors, and for numbers read off their shapes
        self._ends: dict[ir.Node, Sequence[Tensor]] = {}
        self.made: dict[ir.Node, list[ir.Node]] = {}
        self.needs: list[NeedsOpset] = []
        self.lost: set[ir.Node] = set()
        for node in graph:
            roots = {node} & sources
            roots.update(*(self._roots.get(value, ()) for value in node.inputs if value is not None))
            self._op.view, self._op.nodes = NodeView(node, work.facts), self.made.setdefault(node, [])
            try:
                self._visit(node, roots)
            except (Decline, Unknown) as reason:
                self.lost |= roots
                if isinstance(reason, NeedsOpset):
                    self.needs.append(reason)
        for value in self._op.stand_ins:
            if value.is_graph_output() or any(user.graph is not graph for user in value.consumers()):
                self.lost |= self._roots[value]

    def _visit(self, node: ir.Node, roots: set[ir.Node]) -> None:
        op = self._op
        is_padded = any(value in op.stand_ins for value in node.inputs)
        if not is_padded and node.op_type == "ReduceSum":
            note_count(op)
        if is_padded or node in roots or any(map(self._varies, node.outputs)) or (roots and self._is_sized(node)):
            op.require(op.view.operator in HANDLERS, "it has no padded form")
            op.require(all(x in op.stand_ins for x in node.inputs if x and self._varies(x)), "an input is not padded")
            made = HANDLERS[op.view.operator](op, *(value and op.tensor(value) for value in node.inputs))
            self._record(node, [made] if isinstance(made, Tensor) else made, roots)
        elif roots and op.result.fact.is_informative and op.result.dtype.is_integer():
            items = op.result.fact.items()
            if all(map(symbolic.is_formula, items)) and op.result.rank < 2:  # a fixed size, read off a padded shape
                self._end(node, [op.dims(items if op.result.rank else items[0]).cast(op.result.dtype)])
            else:
                self._roots[node.outputs[0]] = roots

    def _varies(self, value: ir.Value) -> bool:
        return any(dim in self._op.extents for dim in self._op.facts[value].shape or ())

    def _is_sized(self, node: ir.Node) -> bool:
        shapes = [self._op.facts[value].shape for value in node.outputs]
        return any(shape is None or any(map(self._op.is_new, shape)) for shape in shapes)

    def _record(self, node: ir.Node, results: Sequence[Tensor], roots: set[ir.Node]) -> None:
        op = self._op
        op.require(not self._is_sized(node), "a size of its result is unknown")
        if any(map(self._varies, node.outputs)):
            if len(op.varying_axes(op.result)) > 1:
                within_budget(op, symbolic.product(map(op.capacity, op.result.shape)), MAX_PAIRS, "elements")
            op.stand_ins.update(zip(node.outputs, results, strict=True))
            self._roots.update(dict.fromkeys(node.outputs, roots))
        elif roots:
            self._end(node, results)
            if node.op_type in ("Shape", "Size"):
                self._roots[node.outputs[0]] = roots

    def _end(self, node: ir.Node, results: Sequence[Tensor]) -> None:
        op = self._op
        self._ends[node] = [x if x.value.producer() in op.nodes[-1:] else op.Identity(x) for x in results]

    def commit(self) -> None:
        op, graph = self._op, self._graph
        for node, op.nodes in self.made.items():
            if node in self._ends:
                op.replace(node, self._ends[node])
            elif op.nodes:
                op.work.insert_before(node, op.nodes)
        involved = {value.producer() for value in [*self._roots, *op.stand_ins]}.union(*self.made.values())
        for node in reversed(graph):
            if node in involved and not any(map(graphs.is_used, node.outputs)):
                graph.remove(node, safe=True)
