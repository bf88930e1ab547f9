"""A sequence as the tensors that it was made from."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyfix.authoring import Site, Tensor
from polyfix.facts import Dim, NodeView, symbolic
from polyfix.facts.view import normal_axis
from polyfix.ir import graphs
from polyfix.rules.support.blocks import INT64, cut, move_axis, reshape

MAX_LISTED = 1024


@dataclass(frozen=True)
class Run:
    """`count` pieces of `source` along `axis`, from piece `first` on. With no axis, `source` as one element.

    `size` is that of every piece, or a vector with each one's. A `squeezed` piece has lost the axis.
    """

    source: Tensor
    axis: int | None = None
    count: Dim = 1
    first: Dim = 0
    size: Dim | Tensor = 1
    squeezed: bool = False


def runs_of(op: Site, sequence: Tensor) -> list[Run]:
    edits: list[NodeView] = []
    while view := sequence.made_by("Identity", "SequenceErase", "SequenceInsert"):
        edits.append(view)
        sequence = op.tensor(view.input_value(0))
    runs = _created(op, sequence)
    for view in reversed(edits):
        position = view.input_value("position")
        if view.operator == "SequenceInsert":
            before, after = (runs, []) if position is None else divided(op, runs, index_of(op.tensor(position), runs))
            runs = [*before, Run(op.tensor(view.input_value(1))), *after]
        elif view.operator == "SequenceErase":
            before, after = divided(
                op, runs, length(runs) - 1 if position is None else index_of(op.tensor(position), runs)
            )
            runs = before + divided(op, after, 1)[1]
    return runs


def _created(op: Site, sequence: Tensor) -> list[Run]:
    if sequence.made_by("SequenceEmpty"):
        return []
    if view := sequence.made_by("SequenceConstruct"):
        return [Run(op.tensor(value)) for value in view.node.inputs]
    if view := sequence.made_by("SplitToSequence"):
        return [_split(op, view)]
    producer = sequence.value.producer()
    op.decline(f"its sequence comes from '{graphs.label(producer)}'" if producer else "its sequence is an input")


def _split(op: Site, view: NodeView) -> Run:
    x, given = op.tensor(view.input_value(0)), view.input_value(1)
    axis = normal_axis(view.attr("axis"), x.rank)
    op.upstream += filter(None, view.node.inputs)
    if given is None:
        return Run(x, axis, x.shape[axis], squeezed=not view.attr("keepdims"))
    split = op.tensor(given)
    if split.rank == 0:
        (size,) = split.fact.items()
        # Beside `split`, ONNX ignores `keepdims`. PyTorch exports `unbind` as if it did not, and ONNX Runtime agrees.
        op.require(view.attr("keepdims") or size == 1, "runtimes disagree on `keepdims` beside `split`")
        count = symbolic.divide(x.shape[axis] + size - 1, size)
        return Run(x, axis, count, size=size, squeezed=not view.attr("keepdims"))
    fill = (filler := split.made_by("ConstantOfShape")) and filler.attr("value")
    sizes = fill.numpy() if fill else split.fact.value
    is_uniform = sizes is not None and len(set(sizes.flat)) == 1
    return Run(x, axis, split.shape[0], size=int(sizes.flat[0]) if is_uniform else split.cast(INT64))  # type: ignore[union-attr]


def length(runs: list[Run]) -> Dim:
    return sum(run.count for run in runs)


def index_of(position: Tensor, runs: list[Run]) -> Dim:
    """Counted from the front."""
    (index,) = position.fact.items()
    position.builder.require(symbolic.less(index, 0) is not None, "its position is known only at run time")
    return index + length(runs) if symbolic.less(index, 0) else index


def divided(op: Site, runs: list[Run], index: Dim) -> tuple[list[Run], list[Run]]:
    """The elements before this index, and the rest."""
    for at, run in enumerate(runs):
        if index == 0:
            return runs[:at], runs[at:]
        if symbolic.less(index, run.count) is False:
            index -= run.count
            continue
        is_inside = symbolic.less(index, run.count) or at == len(runs) - 1
        op.require(is_inside and run.axis is not None, "its position is known only at run time")
        rest = replace(run, first=run.first + index, count=run.count - index)
        return [*runs[:at], replace(run, count=index)], [rest, *runs[at + 1 :]]
    return runs, []


def element(op: Site, run: Run, index: Dim | Tensor = 0) -> Tensor:
    """An index that is a tensor is a scalar from 0 on."""
    if run.axis is None:
        return run.source
    index = (
        op.dims(run.first + index) if not isinstance(index, Tensor) else index if run.first == 0 else index + run.first
    )
    if run.squeezed:
        return op.Gather(run.source, index, axis=run.axis)
    start = op.Unsqueeze(index, axes=[0])
    if not isinstance(run.size, Tensor) and run.size == 1:
        return op.Gather(run.source, start, axis=run.axis)
    return _span(op, run, start, start + 1)


def _span(op: Site, run: Run, start: Tensor, stop: Tensor) -> Tensor:
    """These pieces of the source, still joined."""
    assert run.axis is not None
    if not isinstance(run.size, Tensor):
        return cut(op, run.source, start * run.size, stop * run.size, run.axis)
    sizes = run.size.fact.value
    offsets = (
        op.CumSum(op.Concat([0], run.size, axis=0), op.const(0)) if sizes is None else op.const([0, *sizes.cumsum()])
    )
    return cut(op, run.source, op.Gather(offsets, start), op.Gather(offsets, stop), run.axis)


def elements(op: Site, runs: list[Run]) -> list[Tensor]:
    op.require(all(isinstance(run.count, int) for run in runs), "the sequence's length is known only at run time")
    op.require(length(runs) <= MAX_LISTED, f"the sequence has over {MAX_LISTED:,} elements")  # type: ignore[operator]
    return [element(op, run, index) for run in runs for index in range(run.count)]  # type: ignore[arg-type]


def joined(op: Site, run: Run, axis: int, *, new_axis: bool) -> list[Tensor]:
    """Tensors whose concatenation along the axis is that of the run's elements, or with `new_axis` their stack."""
    if run.axis is None:
        return [op.Unsqueeze(run.source, axes=[axis]) if new_axis else run.source]
    x, at, size = run.source, run.axis, run.size
    axis = normal_axis(axis, x.rank - run.squeezed + new_axis)
    is_uniform = not isinstance(size, Tensor) and symbolic.divide(x.shape[at], size) * size == x.shape[at]
    is_restored = axis == at and new_axis == run.squeezed
    if not is_uniform and not is_restored:
        return [op.Unsqueeze(each, axes=[axis]) if new_axis else each for each in elements(op, [run])]
    if isinstance(size, Tensor) or run.first != 0 or run.count * size != x.shape[at]:
        x = _span(op, run, op.dims([run.first]), op.dims([run.first + run.count]))
    if is_restored:
        return [x]
    if not run.squeezed:
        x = reshape(op, x, [*x.shape[:at], run.count, size, *x.shape[at + 1 :]])  # type: ignore[list-item]
    x = move_axis(op, x, at, axis)
    if new_axis:
        return [x]
    op.upstream.append(x.value)
    merged = op.dims([x.shape[axis]]) * op.dims([x.shape[axis + 1]])
    return [op.Reshape(x, [*x.shape[:axis], merged, *x.shape[axis + 2 :]], allowzero=1)]
