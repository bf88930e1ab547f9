"""Decides which varying sizes to pad, and swaps the nodes behind them for their padded forms."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence, Set

import onnx_ir as ir

from polyfix.authoring import Change, Decline, Grade, NeedsOpset, Tensor, Workspace, model_pass
from polyfix.facts import Inference, NodeView, Unknown, symbolic
from polyfix.facts.data_sizes import DataSizes
from polyfix.forms.branches import branch_size_from_data
from polyfix.forms.loops import loop_sizes_vary
from polyfix.forms.sizes import is_sized_by_iteration, non_zero, size_from_data
from polyfix.ir import graphs, profile
from polyfix.ir.profile import Bounds
from polyfix.ir.provenance import origin
from polyfix.passes.varying_sizes import layout, operators  # noqa: F401 - they fill HANDLERS
from polyfix.passes.varying_sizes.extents import HANDLERS, Padder
from polyfix.passes.varying_sizes.sources import lacks_suppression, note_count
from polyfix.rules.support.blocks import within_budget

MAX_PAIRS = 2**26
MAX_PADDED = 2**27
_REMARKS = {
    "NonMaxSuppression": (Grade.ASSUMPTION, "Assumes finite values."),
    "Resize": (Grade.ROUNDING, "Assumes finite values."),
}


@model_pass(
    helps=[non_zero, loop_sizes_vary, branch_size_from_data, size_from_data],
    cost="What had a varying size is computed at its largest size.",
)
def pad_varying_sizes(work: Workspace) -> Iterator[Change | NeedsOpset]:
    """Computes at the largest size and masks the excess, where a size varies with the data or a loop's iteration.

    It takes `x[mask] = f(x[mask])`, reductions of `x[mask]`, and slices such as `x[:i]` or EmbeddingBag's in a loop.
    The varying axis must end in a scatter, a reduction, a product, a pick or padding before any output. Each step then
    costs what it would if all elements were selected. A tensor with several varying axes may have 67,108,864 elements.
    The mean of no elements is 0, as in ONNX Runtime.

    Where one selection feeds another, as from a detector's thresholds to its NonMaxSuppression, the axis need not end.
    The tensors are then cut to their real size as late as can be, and may have 134,217,728 elements until there.
    """
    main = work.model.graph
    bounds = profile.hull(work.profiles, main)
    for graph in [*(body for node in graphs.walk(main) for body in graphs.bodies(node)), main]:
        if not _may_have_sources(work, graph):
            continue
        for given in (None, bounds) if bounds else (None,):
            work.facts = Inference(work.model, given)
            work.facts.learn_all(main)
            plan = yield from _choose(work, graph, may_leave_some=given is not None or not bounds)
            if plan is not None:
                changes = [_change(node, given) for node in graph if node in plan.sources]
                plan.commit()
                yield from changes
                break
        work.learn()


def _change(node: ir.Node, bounds: Mapping[str, Bounds] | None) -> Change:
    grade, detail = _REMARKS.get(node.op_type, (None, ""))
    return Change(origin(node), detail, graphs.operator(node), Grade.PROFILE if bounds else grade)


def _forbids_data_sizes(work: Workspace, graph: ir.Graph) -> bool:
    is_branch = graph is not work.model.graph and not graph.inputs
    return work.target.has_limit(size_from_data) or (is_branch and work.target.has_limit(branch_size_from_data))


def _may_have_sources(work: Workspace, graph: ir.Graph) -> bool:
    if any(_is_refused(work, node) for node in graph):
        return True
    if not work.options.fixed_outputs and not _forbids_data_sizes(work, graph):
        return False
    has_sizing = any(node.op_type in ("Compress", "NonZero", "Slice", "Range", "TopK") for node in graph)
    return has_sizing and any(node.graph is graph for node in DataSizes.of(work.model).sources)


def _is_refused(work: Workspace, node: ir.Node) -> bool:
    operator = graphs.operator(node)
    if operator == "NonMaxSuppression":
        return lacks_suppression(work, NodeView(node, work.facts))
    if operator == "NonZero" and work.target.has_limit(non_zero):
        return True
    may_vary = operator in ("NonZero", "Resize", "Slice") and work.target.has_limit(loop_sizes_vary)
    return may_vary and is_sized_by_iteration(node, work.facts)


def _choose(work: Workspace, graph: ir.Graph, *, may_leave_some: bool) -> Generator[NeedsOpset, None, _Plan | None]:
    """Yields the opsets that it lacks, and returns the plan to carry out, or None."""
    sources, is_strict = {node for node in graph if _is_refused(work, node)}, _forbids_data_sizes(work, graph)
    wanted = set(sources)
    if is_strict or work.options.fixed_outputs:
        wanted |= {node for node in DataSizes(work.facts).sources if node.graph is graph}
    plan, cuttable = _Plan(work, graph, wanted), set[ir.Node]()
    if plan.lost and not is_strict:  # what the target takes is padded only if no varying size is left then
        wanted = sources
        if work.target.slices_by_data and "non-zero-by-counting" not in work.options.disable:
            cuttable = plan.lost & plan.chained
    while plan.lost:
        plan.discard()
        yield from plan.needs
        if not may_leave_some:
            return None
        if (plan.sources, plan.cuttable) == (wanted, cuttable):
            wanted = wanted - plan.lost
        plan = _Plan(work, graph, wanted, cuttable)
    if not wanted:
        plan.discard()
    return plan if wanted else None


class _Plan:
    """One pass over a graph.

    `lost` holds the sources whose varying size it could not see to an end, and `chained` those that select from each
    other's results. The size of a `cuttable` source needs no end: a node with no padded form gets the real rows.
    """

    def __init__(
        self, work: Workspace, graph: ir.Graph, sources: Set[ir.Node], cuttable: Set[ir.Node] = frozenset()
    ) -> None:
        self._op, self._graph = Padder(work), graph
        self.sources, self.cuttable = sources, cuttable
        self._roots: dict[ir.Value, set[ir.Node]] = {}  # for padded tensors, and for numbers read off their shapes
        self._ends: dict[ir.Node, Sequence[Tensor]] = {}
        self._made: dict[ir.Node, list[ir.Node]] = {}
        self.needs: list[NeedsOpset] = []
        self.lost: set[ir.Node] = set()
        self.chained: set[ir.Node] = set()
        escaping = list(graph.outputs)
        for node in graph if sources else ():
            read = graphs.free_values(node) if graphs.bodies(node) else [x for x in node.inputs if x is not None]
            roots = ({node} & sources).union(*(self._roots.get(value, ()) for value in read))
            self.chained |= roots if node in sources and len(roots) > 1 else set()
            self._op.view, self._op.nodes = NodeView(node, work.facts), self._made.setdefault(node, [])
            self._op.is_source = node in sources
            try:
                self._visit(node, read, roots)
            except (Decline, Unknown) as reason:
                escaping += read
                self.lost |= roots - cuttable | {node} & sources
                self.needs += [reason] if isinstance(reason, NeedsOpset) else []
        padded = self._op.stand_ins.keys() & escaping
        self.lost.update(*(self._roots[value] - cuttable for value in padded))
        if not self.lost:
            self._cut({value for value in padded if self._roots[value]})

    def _visit(self, node: ir.Node, read: Sequence[ir.Value], roots: set[ir.Node]) -> None:
        op = self._op
        is_padded = any(value in op.stand_ins for value in read)
        if not is_padded and node.op_type == "ReduceSum":
            note_count(op)
        if is_padded or node in roots or any(map(self._varies, node.outputs)) or (roots and self._is_sized(node)):
            op.require(op.view.operator in HANDLERS, "it has no padded form")
            op.require(all(x in op.stand_ins for x in read if self._varies(x)), "an input is not padded")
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
            size = symbolic.product(map(op.capacity, op.result.shape))
            if len(op.varying_axes(op.result)) > 1:
                within_budget(op, size, MAX_PAIRS, "elements")
            if roots & self.cuttable:
                within_budget(op, size, MAX_PADDED, "elements")
            op.stand_ins.update(zip(node.outputs, results, strict=True))
            self._roots.update(dict.fromkeys(node.outputs, roots))
        elif roots:
            self._end(node, results)
            if node.op_type in ("Shape", "Size"):
                self._roots[node.outputs[0]] = roots

    def _end(self, node: ir.Node, results: Sequence[Tensor]) -> None:
        op = self._op
        self._ends[node] = [x if x.value.producer() in op.nodes[-1:] else op.Identity(x) for x in results]

    def _cut(self, values: Set[ir.Value]) -> None:
        op = self._op
        for node, op.nodes in self._made.items():
            if not values.isdisjoint(node.outputs):
                self._ends[node] = [op.real_part(op.tensor(value)) for value in node.outputs]

    def discard(self) -> None:
        graphs.detach(new for nodes in self._made.values() for new in nodes)

    def commit(self) -> None:
        op, graph = self._op, self._graph
        for node, op.nodes in self._made.items():
            if node in self._ends:
                op.replace(node, self._ends[node])
            elif op.nodes:
                op.work.insert_before(node, op.nodes)
        involved = {value.producer() for value in [*self._roots, *op.stand_ins]}.union(*self._made.values())
        for node in reversed(graph):
            if node in involved and not any(map(graphs.is_used, node.outputs)):
                graph.remove(node, safe=True)
