"""The operators at which a size begins to vary."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Tensor, Workspace
from polyfix.facts import Dim, NodeView, symbolic
from polyfix.facts.ranges import range_of
from polyfix.facts.view import normal_axis
from polyfix.forms.operators import missing_operator
from polyfix.forms.sizes import size_from_data
from polyfix.passes.varying_sizes.extents import Padder, pads
from polyfix.rules.images.resize import resize_at
from polyfix.rules.images.suppression import padded_selection
from polyfix.rules.indexing.selection import coordinates, padded_places
from polyfix.rules.support.blocks import INT64, clamp, cut, positions, reshape


@pads("NonZero")
def _non_zero(op: Padder, x: Tensor) -> Tensor:
    op.sized.append(op[x].value)
    places, count = padded_places(op, op.filled(x, 0))
    op.note(op.result.shape[1], count, symbolic.product(map(op.capacity, x.shape)))
    return coordinates(op, places, list(map(op.capacity, x.shape)))


@pads("Compress")
def _compress(op: Padder, x: Tensor, condition: Tensor) -> Tensor:
    op.require(op.view.attr("axis") is not None or x.rank == 1, "it flattens its input")
    axis = normal_axis(op.view.attr("axis") or 0, x.rank)
    op.sized.append(op[condition].value)
    places, count = padded_places(op, op.filled(condition, 0))
    op.note(op.result.shape[axis], count, op.capacity(condition.shape[0]))
    return op.Gather(op[x], places, axis=axis)


def lacks_suppression(work: Workspace, view: NodeView) -> bool:
    """Whether a NonMaxSuppression is to be rewritten. It stays where the target has a kernel for it."""
    is_refused = any(each.limit.form is missing_operator for each in work.target.refusals(view))
    return (is_refused or work.target.has_limit(size_from_data)) and "nms-by-loop" not in work.options.disable


@pads("NonMaxSuppression")
def _suppression(op: Padder, boxes: Tensor, scores: Tensor, *_: Tensor) -> Tensor:
    op.require(lacks_suppression(op.work, op.view), "the target has a kernel for it")
    op.require(set(op.varying_axes(scores)) <= {2}, "more than the number of boxes varies")
    op.sized.append(op[scores].value)
    dims = list(map(op.capacity, scores.shape))
    boxes = op.aligned(boxes, [boxes.shape[0], scores.shape[2], 4])
    rows, count, room = padded_selection(op, op.view, boxes, reshape(op, op[scores], dims), op.is_real(scores.shape))
    op.note(op.result.shape[0], count, room)
    return rows


@pads("Resize")
def _resize(op: Padder, x: Tensor, *rest: Tensor | None) -> Tensor:
    dims, given = op.result.shape, op.view.input("sizes")
    changed = [axis for axis, dim in enumerate(dims) if dim != x.shape[axis]]
    op.require(not set(changed) & set(op.varying_axes(x)) and not op.view.attr("axes"), "it mixes padding in")
    if given is None or not given.size:
        return op.same(x, *rest)[0]
    sizes = op.tensor(op.view.input_value("sizes"))
    if not any(dims[axis] in op.extents or op.is_varying(dims[axis]) for axis in changed):
        return op.same(x, None, None, list(map(op.capacity, dims)))[0]
    op.note_sizes(sizes, range_of(sizes.value, op.facts).hi)
    return resize_at(op, op.view, op[x], sizes, {axis: positions(op, op.capacity(dims[axis])) for axis in changed})


@pads("Slice")
def _slice(op: Padder, x: Tensor, *_: Tensor) -> Tensor:
    op.sized.append(op[x].value)
    starts, ends = op.view.formulas("starts") or [], op.view.formulas("ends") or []
    axes = [normal_axis(axis, x.rank) for axis in op.view.ints("axes") or range(len(starts))]
    result = op[x]
    for at, (axis, step) in enumerate(zip(axes, op.view.ints("steps") or [1] * len(axes), strict=True)):
        start, end, own, dim = starts[at], ends[at], x.shape[axis], op.result.shape[axis]
        if own not in op.extents and symbolic.is_formula(start) and symbolic.is_formula(end):
            result = op.Slice(result, [start], [end], [axis], [step])
            continue
        op.require(step == 1, "it slices a varying axis in steps")
        first = _position(op, "starts", at, start, own)
        if dim not in op.extents and dim != own and not symbolic.is_formula(dim):
            is_window = symbolic.is_formula(end - start) and symbolic.bounds(start)[0] >= 0 <= symbolic.bounds(end)[0]
            widest = symbolic.maximum(end - start, 0) if is_window else op.capacity(own)
            if symbolic.bounds(dim)[1] < min(symbolic.bounds(widest)[1], symbolic.MAX_INPUT_DIM):
                widest = symbolic.bounds(dim)[1]
            length = op.Max(_position(op, "ends", at, end, own) - first, 0)
            op.note(dim, length, symbolic.minimum(widest, op.capacity(own)))
        if start == 0 and symbolic.less(op.capacity(own), op.capacity(dim)) is False:
            result = result if op.capacity(dim) == op.capacity(own) else cut(op, result, 0, op.capacity(dim), axis)
        elif start != 0 or op.capacity(dim) != op.capacity(own):
            result = op.Gather(result, op.Min(first + positions(op, op.capacity(dim)), op.capacity(own) - 1), axis=axis)
    return result


def _position(op: Padder, name: str, at: int, item: Dim, dim: Dim) -> Tensor:
    """One of Slice's `starts` or `ends`, counted from the front and clamped."""
    if isinstance(item, int):
        index = op.const([min(max(item, -symbolic.MAX_INPUT_DIM), symbolic.MAX_INPUT_DIM)])
    else:
        index = op.Gather(op.tensor(op.view.input_value(name)).cast(INT64), [at])
    if symbolic.bounds(item)[0] < 0:
        index = op.Where(index < 0, index + op.length(dim), index)
    return clamp(op, index, 0, op.length(dim))


def note_count(op: Padder) -> None:
    """A sum over a mask is at most the mask's size. PyTorch's dynamo exporter sizes the values of `x[mask] = v` so."""
    total, cast = op.result, op.tensor(op.view.input_value(0)).made_by("Cast")
    if cast is None or cast[0].dtype != ir.DataType.BOOL or total.fact.size != 1 or total.dtype != INT64:
        return
    if cast[0].shape is not None and (mask := cast.input_value(0)) is not None and mask not in op.stand_ins:
        op.sized.append(mask)
        (count,) = total.fact.items()
        if op.is_new(count):
            op.note(count, op.Reshape(op.same()[0], [1]), symbolic.product(cast[0].shape))
