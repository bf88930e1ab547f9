"""Copies a loop's body so that a tensor whose size changes with the iteration is never made.

In its place stand its sizes, and a function that computes its elements at given positions. A later tensor of a known
size asks for just the positions that it needs, so the sizes on the way need no bound.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from polyfix.authoring import Site, Tensor
from polyfix.facts import Dim, NodeView, symbolic
from polyfix.facts.control_flow import steady_shapes
from polyfix.facts.view import normal_axis
from polyfix.ir import graphs
from polyfix.ir.traits import ELEMENTWISE
from polyfix.rules.images.resize import resize_at
from polyfix.rules.support.blocks import INT64, clamp, gather_windows, positions, reshape, scalar, unsqueeze


@dataclass(frozen=True)
class _Lazy:
    """`sizes` are INT64 vectors of one element. `at` takes a vector of positions for each axis.

    Its result broadcasts to their lengths. A position outside the tensor gives any number.
    """

    sizes: Sequence[Tensor]
    at: Callable[[Sequence[Tensor]], Tensor]


class OnDemand:
    """The body of the Loop at hand, on these inputs and without the `skipped` nodes. `copy[value]` is a value's twin.

    Unless it `is_needed`, all tensors are made as they were.
    """

    def __init__(
        self, op: Site, body: ir.Graph, inputs: Sequence[Tensor], *, skipped: Collection[ir.Node], is_needed: bool
    ) -> None:
        self._op, self.has_resized = op, False
        weights = {value: graphs.copy_value(value) for value in body.initializers.values()}
        self._copier = graphs.Copier(weights | {old: x.value for old, x in zip(body.inputs, inputs, strict=True)})
        self._lazy: dict[ir.Value, _Lazy] = {}
        steady = steady_shapes(op.view) if is_needed else None
        for node in body:
            if node in skipped:
                continue
            view, (result, *_) = NodeView(node, op.facts), node.outputs
            is_lazy = any(value in self._lazy for value in graphs.free_values(node))
            if is_lazy and view.operator == "Shape":
                sizes = self._of(node.inputs[0]).sizes[view.attr("start", 0) : view.attr("end")]
                self._copier.values[result] = op.Concat(*sizes, axis=0).value
            elif is_lazy or (steady is not None and result not in steady and view.operator in _SOURCES):
                handler = _HANDLERS.get(view.operator) or (_elementwise if view.operator in ELEMENTWISE else None)
                if handler is None:
                    op.decline(f"the size of '{graphs.label(node)}' ({node.op_type}) may change")
                self._lazy[result] = handler(self, op, view)
            else:
                op.add(self._copier.node(node))

    def __getitem__(self, value: ir.Value | None) -> Tensor:
        self._op.require(value not in self._lazy, "a tensor of a changing size is read as a whole")
        return self._op.tensor(self._copier[value])

    def with_shape(self, value: ir.Value, dims: Sequence[Dim]) -> Tensor:
        """The twin of a value that has this shape in any run that the specification defines."""
        op = self._op
        if value not in self._lazy:
            return reshape(op, self[value], dims)
        return op.Expand(self._lazy[value].at([positions(op, dim) for dim in dims]), list(dims))

    def _of(self, value: ir.Value | None) -> _Lazy:
        if value in self._lazy:
            return self._lazy[value]
        op, x = self._op, self[value]
        op.require(
            all(symbolic.less(0, dim) for dim in x.shape), "a part may be empty (--trt-min-shapes rules that out)"
        )

        def at(places: Sequence[Tensor]) -> Tensor:
            result = x
            for axis, place in enumerate(places):
                result = result if x.shape[axis] == 1 else gather_windows(op, result, axis, place)
            return result

        return _Lazy(_elements(op, op.Shape(x), x.rank), at)

    def operand(self, view: NodeView, which: int) -> _Lazy:
        return self._of(view.input_value(which))


def _elements(op: Site, vector: Tensor, count: int) -> list[Tensor]:
    return [op.Gather(vector.cast(INT64), [at]) for at in range(count)]


def _with(items: Sequence[Tensor], axis: int, item: Tensor) -> list[Tensor]:
    return [*items[:axis], item, *items[axis + 1 :]]


def _resize(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    x, sizes, dims = copy[view.input_value(0)], copy[view.input_value("sizes")], view.outputs[0].dims
    changed = [axis for axis, dim in enumerate(dims) if dim != view[0].dims[axis]]
    copy.has_resized = True

    def at(places: Sequence[Tensor]) -> Tensor:
        result = x
        for axis, place in enumerate(places):
            result = result if axis in changed or dims[axis] == 1 else gather_windows(op, result, axis, place)
        return resize_at(op, view, result, sizes, {axis: places[axis] for axis in changed})

    return _Lazy(_elements(op, sizes, x.rank), at)


def _constant_of_shape(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    rank = view.outputs[0].rank
    return _Lazy(_elements(op, copy[view.input_value(0)], rank), lambda _: op.redo(view, [1] * rank)[0])


def _slice(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    x, count = copy.operand(view, 0), view[1].size or 0
    op.require(count and set(view.ints("steps") or [1]) == {1}, "it slices a tensor of a changing size in steps")
    starts, ends = (_elements(op, copy[view.input_value(name)], count) for name in ("starts", "ends"))
    sizes, firsts = list(x.sizes), {}
    for axis, *both in zip(view.ints("axes") or range(count), starts, ends, strict=True):
        axis = normal_axis(axis, len(sizes))
        firsts[axis], last = (_position(op, end, sizes[axis]) for end in both)
        sizes[axis] = op.Max(last - firsts[axis], 0)
    return _Lazy(sizes, lambda places: x.at([p + firsts[at] if at in firsts else p for at, p in enumerate(places)]))


def _position(op: Site, index: Tensor, size: Tensor) -> Tensor:
    if (known := index.fact.value) is not None and abs(known.item()) >= symbolic.MAX_INPUT_DIM:
        return size if known.item() > 0 else op.const([0])
    return clamp(op, op.Where(index < 0, index + size, index), 0, size)


def _concat(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    parts = [copy.operand(view, at) for at in range(len(view.inputs))]
    rank = len(parts[0].sizes)
    axis, ends = normal_axis(view.attr("axis"), rank), [parts[0].sizes[view.attr("axis")]]
    for part in parts[1:]:
        ends.append(ends[-1] + part.sizes[axis])

    def at(places: Sequence[Tensor]) -> Tensor:
        result = parts[0].at(places)
        for part, start in zip(parts[1:], ends, strict=False):
            is_before = unsqueeze(op, places[axis] < start, before=axis, after=rank - 1 - axis)
            result = op.Where(is_before, result, part.at(_with(places, axis, places[axis] - start)))
        return result

    return _Lazy(_with(parts[0].sizes, axis, ends[-1]), at)


def _pad(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    op.require(view.attr("mode") == "constant" and view.input("axes") is None, "its Pad does more than to fill")
    x, value = copy.operand(view, 0), view.input_value("constant_value")
    rank = len(x.sizes)
    amounts = _elements(op, copy[view.input_value("pads")], 2 * rank)
    fill = 0 if value is None else scalar(op, copy[value])

    def at(places: Sequence[Tensor]) -> Tensor:
        inner = [place - before for place, before in zip(places, amounts, strict=False)]
        result = x.at(inner)
        for axis, (place, size) in enumerate(zip(inner, x.sizes, strict=True)):
            is_inside = unsqueeze(op, (place > -1) & (place < size), before=axis, after=rank - 1 - axis)
            result = op.Where(is_inside, result, fill)
        return result

    return _Lazy([size + amounts[axis] + amounts[rank + axis] for axis, size in enumerate(x.sizes)], at)


def _drop_axes(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    """Squeeze, or Gather of one fixed index."""
    x, is_gather = copy.operand(view, 0), view.operator == "Gather"
    index = view.setting("indices") if is_gather else 0
    given = [view.attr("axis")] if is_gather else view.ints("axes")
    op.require(given and isinstance(index, int) and index >= 0, "it picks from a tensor of a changing size")
    axes = sorted(normal_axis(axis, len(x.sizes)) for axis in given or ())

    def at(places: Sequence[Tensor]) -> Tensor:
        inner = list(places)
        for axis in axes:
            inner.insert(axis, op.const([index]))
        return op.Squeeze(x.at(inner), axes=axes)

    return _Lazy([size for axis, size in enumerate(x.sizes) if axis not in axes], at)


def _unsqueeze(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    x, rank = copy.operand(view, 0), view.outputs[0].rank
    axes, sizes = sorted(normal_axis(axis, rank) for axis in view.ints("axes") or ()), list(x.sizes)
    for axis in axes:
        sizes.insert(axis, op.const([1]))
    return _Lazy(
        sizes, lambda places: op.Unsqueeze(x.at([p for at, p in enumerate(places) if at not in axes]), axes=axes)
    )


def _elementwise(copy: OnDemand, op: Site, view: NodeView) -> _Lazy:
    """Of one tensor and single numbers."""
    wide = [at for at, fact in enumerate(view.inputs) if fact is not None and fact.size != 1]
    is_plain = len(wide) == 1 and view[wide[0]].rank == view.outputs[0].rank
    op.require(
        is_plain and not (view.operator in ("Div", "Mod") and wide == [1]), "it combines tensors of changing sizes"
    )
    x = copy.operand(view, wide[0])

    def at(places: Sequence[Tensor]) -> Tensor:
        inputs = [x.at(places) if i in wide else value and copy[value] for i, value in enumerate(view.node.inputs)]
        return op.redo(view, *inputs)[0]

    return _Lazy(x.sizes, at)


_SOURCES = {"ConstantOfShape": _constant_of_shape, "Pad": _pad, "Resize": _resize, "Slice": _slice}
_HANDLERS = _SOURCES | {"Concat": _concat, "Gather": _drop_axes, "Squeeze": _drop_axes, "Unsqueeze": _unsqueeze}
