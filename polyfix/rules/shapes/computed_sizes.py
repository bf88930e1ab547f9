"""Sizes that the model computes from its data."""

from __future__ import annotations

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts.symbolic import INT64_MAX
from polyfix.forms.sizes import (
    SIZED_BY_NUMBERS,
    float_range_of_data_size,
    one_step_from_end,
    size_from_unfit_input,
    sizing_inputs,
    unfit_input,
)


@rule("Range", cures=float_range_of_data_size)
def count_range_in_integers(op: Site, start: Tensor, limit: Tensor) -> Tensor:
    """range(0.0, float(n), 1.0) = float(range(0, n, 1)), up to the 16,777,216 to which a float can count."""
    cast = limit.made_by("Cast")
    assert cast is not None
    return op.Range(op.const(0), op.tensor(cast.input_value(0)), op.const(1)).cast(limit.dtype)


@rule(*SIZED_BY_NUMBERS, cures=size_from_unfit_input)
def compute_size_on_device(op: Site, *xs: Tensor | None) -> list[Tensor]:
    """Passes the size through a CumSum of one element, which changes nothing and which the host does not compute.

    The engine then learns the size as it runs.
    """
    sizing = sizing_inputs(op.view)
    return op.same(*(_on_device(op, op.tensor(sizing[at])) if at in sizing else x for at, x in enumerate(xs)))


def _on_device(op: Site, size: Tensor) -> Tensor:
    """Of a list of sizes, the others stay known before the run."""
    if unfit_input(size.value, op.facts) is None:
        return size
    if parts := size.made_by("Concat"):
        return op.redo(parts, *(_on_device(op, op.tensor(x)) for x in parts.node.inputs))[0]
    return op.Squeeze(op.CumSum(op.Unsqueeze(size, axes=[0]), op.const(0)), axes=[0])


@rule("Slice", cures=one_step_from_end)
def slice_before_stepping(op: Site, x: Tensor, *, axes: list[int], steps: list[int]) -> Tensor:
    """x[a:b:step] = x[a:b][::step]."""
    forward = [at for at, step in enumerate(steps) if step > 1]
    starts, ends = (op.tensor(op.view.input_value(name)) for name in ("starts", "ends"))
    part = op.Slice(x, starts, ends, axes or list(range(len(steps))), [min(step, 1) for step in steps])
    along = [(axes or range(len(steps)))[at] for at in forward]
    return op.Slice(part, [0] * len(along), [INT64_MAX] * len(along), along, [steps[at] for at in forward])
