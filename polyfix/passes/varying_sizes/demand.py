"""Bounds that flow back: a ranking need not go further than the rows that are read of it."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from polyfix.authoring import Builder, Change, Decline, NeedsOpset, Workspace, model_pass
from polyfix.facts import Fact, Facts, NodeView, Unknown, symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.operators import missing_operator
from polyfix.forms.reductions import MAX_TOP_K, top_k_too_large
from polyfix.ir import graphs
from polyfix.ir.traits import ELEMENTWISE, REDUCTIONS, RESHAPING
from polyfix.passes.varying_sizes.sources import lacks_suppression

# Where an axis of the operands is an axis of the result too, each row along it comes from the same row of them.
_ROW_BY_ROW = ELEMENTWISE | RESHAPING | REDUCTIONS
_ROW_BY_ROW |= {"ArgMax", "ArgMin", "Concat", "ConstantOfShape", "Expand", "Gather", "GatherND", "Split", "Transpose"}


@model_pass(helps=[top_k_too_large, missing_operator])
def stop_at_later_slice(work: Workspace) -> Iterator[Change | NeedsOpset]:
    """Has a refused TopK or NonMaxSuppression select no more than is read, as in `sort(x)[:1000]` or `keep[:300]`.

    Each use must end in a Slice of the first rows, or in a TopK of the same scores. On the way there, the rows may
    index other tensors and be computed on one by one.
    """
    nodes = [node for node in graphs.walk(work.model.graph) if graphs.operator(node) in ("NonMaxSuppression", "TopK")]
    for node in nodes:
        if node is nodes[0]:
            work.learn()
        view, op = NodeView(node, work.facts), Builder(work)
        try:
            place, limit = _limit(work, view)
            op.require(limit, "the target takes it as it is")
            op.require((rows := _Reading(view).rows()) < limit, "all of it may be read")
            inputs = [value and op.tensor(value) for value in node.inputs]
            inputs[place] = op.const([rows]) if view[place].is_constant else op.Min(inputs[place], rows)
            op.replace(node, op.redo(view, *inputs))
        except NeedsOpset as need:
            yield need
        except (Decline, Unknown):
            continue
        else:
            work.learn()
            yield Change(graphs.label(node), f"Only {rows:,} of its results are read.", graphs.operator(node))


def _limit(work: Workspace, view: NodeView) -> tuple[int, int]:
    """Which input limits the number of results, and the most that it lets through. 0 if the target does not mind."""
    if view.operator == "TopK":
        most = min(symbolic.bounds(view[1].items()[0])[1], symbolic.bounds(view[0].dims[view.attr("axis")])[1])
        return 1, most * (most > MAX_TOP_K and work.target.has_limit(top_k_too_large))
    most = min(symbolic.bounds(view[2].items()[0])[1], symbolic.bounds(view[1].dims[2])[1]) if view[2].size else 0
    return 2, most * lacks_suppression(work, view)


class _Reading:
    """Follows a node's results with their number of rows as an unknown of its own, to see where that matters."""

    def __init__(self, source: NodeView) -> None:
        self._source, self._facts, self._length = source, source.facts, symbolic.unknown_dim(1)
        axis = normal_axis(source.attr("axis", 0), source.outputs[0].rank)
        self._supposed: dict[ir.Value | None, Fact] = {
            value: Fact(fact.dtype, [*fact.dims[:axis], self._length, *fact.dims[axis + 1 :]])
            for value, fact in zip(source.node.outputs, source.outputs, strict=True)
        }
        self._ranked: set[ir.Value | None] = set()  # the indices of a later TopK, which may pick from the rows
        self._most = 0

    def rows(self) -> int:
        """How many of the first rows are read. Raises `Unknown` if any row may be."""
        for node in self._source.node.graph or ():
            read = graphs.free_values(node) if graphs.bodies(node) else node.inputs
            if any(value in self._supposed or value in self._ranked for value in read):
                _require(not graphs.bodies(node))
                inputs = [None if x is None else self._supposed.get(x) or self._facts[x] for x in node.inputs]
                self._visit(NodeView(node, self._facts, inputs))
        _require(self._most and not any(x and x.is_graph_output() for x in (*self._supposed, *self._ranked)))
        return self._most

    def _axes(self, fact: Fact | None) -> list[int]:
        dims = () if fact is None else fact.shape or ()
        return [axis for axis, dim in enumerate(dims) if symbolic.roots(dim) & symbolic.roots(self._length)]

    def _visit(self, view: NodeView) -> None:
        node, axes = view.node, self._axes(view.input(0))
        if not self._ranked.isdisjoint(node.inputs):
            _require(view.operator == "Gather" and axes == [normal_axis(view.attr("axis"), view[0].rank)])
        elif view.operator == "TopK":
            _require(axes == [normal_axis(view.attr("axis"), view[0].rank)] and self._ranks_alike(view))
            self._read(view[1].items()[0])
            self._ranked.add(node.outputs[1])
        elif view.operator != "Slice" or not self._cuts(view, axes):
            results = self._facts.predict(view)
            _require(len(results) == len(node.outputs))
            for value, fact in zip(node.outputs, results, strict=True):
                if self._is_count(view, fact) if fact.is_informative else self._is_rows(view, fact):
                    self._supposed[value] = fact

    def _read(self, count: symbolic.Dim) -> None:
        least, most = symbolic.bounds(count)
        is_clamped = count == symbolic.minimum(most, self._length)
        _require(least >= 0 and (is_clamped or not symbolic.roots(count) & symbolic.roots(self._length)))
        self._most = max(self._most, most)

    def _cuts(self, view: NodeView, rows: list[int]) -> bool:
        """Whether a Slice ends the rows at some number. It raises `Unknown` if it moves them in another way."""
        starts, ends = view.ints("starts") or [], view.formulas("ends") or []
        axes = [normal_axis(axis, view[0].rank) for axis in view.ints("axes") or range(len(starts))]
        for axis, start, end, step in zip(axes, starts, ends, view.ints("steps") or [1] * len(axes), strict=True):
            if axis not in rows:
                _require(isinstance(end, int))
            elif (start, step) != (0, 1) or symbolic.bounds(end)[0] < symbolic.MAX_INPUT_DIM:
                _require(start >= 0 and step > 0 and all(isinstance(x, int) for x in ends if x is not end))
                self._read(end)
                return True
        return False

    def _is_count(self, view: NodeView, fact: Fact) -> bool:
        """Whether shape arithmetic still carries the number of rows. `min(rows, 100)` is right once there are 100."""
        _require(fact.dtype is not None and fact.dtype.is_integer())
        _require(view.operator == "Shape" or all(x is None or x.is_informative for x in view.inputs))
        items = [item for item in fact.items() if item != self._length]
        for item in items:
            if not symbolic.is_formula(item) and not any(item in old.items() for old in self._originals(view, fact)):
                _require(item == symbolic.minimum(symbolic.bounds(item)[1], self._length))
                self._read(item)
        return len(items) < (fact.size or 0)

    def _originals(self, view: NodeView, fact: Fact) -> list[Fact]:
        return [old for old in view.outputs if old.shape == fact.shape and old.is_informative]

    def _is_rows(self, view: NodeView, fact: Fact) -> bool:
        axes = self._axes(fact)
        _require(len(axes) == 1 and fact.dims[axes[0]] == self._length)
        _require(view.operator in _ROW_BY_ROW or view.operator == "Slice")
        operands = [(x, f) for x, f in zip(view.node.inputs, view.inputs, strict=True) if f is not None]
        has_rows = [bool(self._axes(f)) for _, f in operands]
        is_sized = view.operator in ("ConstantOfShape", "Expand", "Reshape")
        counts = [at for at, (x, _) in enumerate(operands) if x in self._supposed and not has_rows[at]]
        _require(not counts or (is_sized and counts == [len(operands) - 1]))
        if view.operator in ("Gather", "GatherND"):
            _require(has_rows == [False, True] or (view.operator == "Gather" and has_rows == [True, False]))
        elif view.operator == "Concat":
            _require(all(has_rows) and normal_axis(view.attr("axis"), fact.rank) not in axes)
        elif view.operator in ("Flatten", "Reshape"):
            _require(has_rows[0])
            before = (symbolic.product(each.dims[: self._axes(each)[0]]) for each in (view[0], fact))
            _require(len(set(before)) == 1)
        return True

    def _ranks_alike(self, view: NodeView) -> bool:
        """Whether a TopK ranks by the scores that the source ranked by."""
        source, scores = self._source, _plain(view.input_value(0), self._facts)
        if source.operator == "TopK":
            is_sorted = source.attr("sorted", 1) and source.attr("largest", 1) == view.attr("largest", 1)
            return bool(is_sorted) and view.input_value(0) is source.node.outputs[0]
        pick = scores.producer()
        if pick is None or pick.op_type not in ("Gather", "GatherND") or not view.attr("largest", 1):
            return False
        table, index = pick.inputs
        if pick.op_type == "GatherND":
            return table is source.input_value(1) and index is source.node.outputs[0]
        column = _plain(index, self._facts).producer()
        if column is None or graphs.operator(column) != "Gather" or column.inputs[0] is not source.node.outputs[0]:
            return False
        is_box = NodeView(column, self._facts).ints("indices") in ([2], [-1]) and source[1].dims[:2] == (1, 1)
        is_same = _plain(table, self._facts) is _plain(source.input_value(1), self._facts)
        return is_box and is_same and table is not None and self._facts[table].rank == 1


def _plain(value: ir.Value | None, facts: Facts) -> ir.Value:
    """The tensor from before the nodes that only reshape it, or cast it to its own type."""
    while value is not None and (node := value.producer()) is not None:
        is_same_type = graphs.operator(node) == "Cast" and NodeView(node, facts)[0].dtype == facts[value].dtype
        if graphs.operator(node) not in RESHAPING and not is_same_type:
            break
        value = node.inputs[0]
    assert value is not None
    return value


def _require(condition: object) -> None:
    if not condition:
        raise Unknown("any row may be read")
