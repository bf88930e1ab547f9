"""Outputs of one size in every run, under `--fixed-outputs`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Change, Grade, Tensor, Workspace, model_pass
from polyfix.errors import PolyfixError
from polyfix.facts import Dim, Fact, Sym, symbolic
from polyfix.facts.data_sizes import DataSizes
from polyfix.facts.fact import declare
from polyfix.rules.support.blocks import INT32, cut, zero_padded

MAX_FIXED_ROWS = 2**24


@model_pass(grade=Grade.INTERFACE, flag="fixed_outputs")
def fix_output_sizes(work: Workspace, *, tidy: Callable[[ir.Model], None]) -> Iterator[Change]:
    """Pads each output whose length follows the data to N rows of which the last are zeros, under `--fixed-outputs N`.

    A new output `NAME_count`, of INT32, has the length that the output would have had. If that is over N, the first N
    rows are kept. It has one element for each axis that follows the data. `pad-varying-sizes` then fixes the sizes
    inside the model too, where it can.
    """
    rows = work.options.fixed_outputs or 0
    tidy(rewritten := work.model.clone())  # far more is known of shapes once lists and loops are rewritten
    sizes = DataSizes.of(rewritten)
    for value, twin in dict(zip(work.model.graph.outputs, rewritten.graph.outputs, strict=True)).items():
        shape, name = sizes.facts[twin].shape, value.name or ""
        if shape is None and not (value.shape is not None and value.shape.is_static()):
            raise PolyfixError(f"--fixed-outputs cannot tell the size of '{name}', which is no tensor of a known rank.")
        if shape and (axes := [axis for axis, dim in enumerate(shape) if sizes.follows_data(dim)]):
            if doubtful := [axis for axis in axes if _may_cancel(shape[axis], sizes)]:
                raise PolyfixError(
                    f"--fixed-outputs cannot tell whether axis {doubtful[0]} of '{name}' follows the data: it is the "
                    "quotient of two sizes that do, as in `x[mask].view(mask.sum(), -1)`. Spell it out at export."
                )
            if work.value_names.claim(count := f"{name}_count") != count:
                raise PolyfixError(f"--fixed-outputs needs the name '{count}', which the model uses already.")
            work.facts[value] = Fact(value.dtype, [d if isinstance(d, int) else symbolic.unknown_dim() for d in shape])
            _pad(work, value, axes, rows, count)
            yield Change(
                name, f"has {rows:,} rows on axis {' and '.join(map(str, axes))}; '{count}' counts them", "output"
            )


def _may_cancel(dim: Dim, sizes: DataSizes) -> bool:
    """Whether it divides one size from the data by another. It may then be a row's width, which must not be cut."""
    return any(
        (atom.op == "div" and all(map(sizes.follows_data, atom.args))) or any(_may_cancel(x, sizes) for x in atom.args)
        for atom in (set(dim.atoms()) if isinstance(dim, Sym) else ())
    )


def _pad(work: Workspace, value: ir.Value, axes: Sequence[int], rows: int, count_name: str) -> None:
    def behind(build: Callable[[Builder, Tensor], Tensor]) -> ir.Value:
        op, place = Builder(work), work.behind(value, "Identity").producer()
        assert place is not None
        op.replace(place, [result := build(op, op.tensor(value))])
        return result.value

    def padded(op: Builder, x: Tensor) -> Tensor:
        for axis in axes:
            x = zero_padded(op, cut(op, x, 0, rows, axis), axis, op.const(np.arange(rows)))
        return x

    count, result = behind(lambda op, x: op.Gather(op.Shape(x), op.const(axes)).cast(INT32)), behind(padded)
    dims = work.facts[value].dims
    declared = value.shape if value.shape is not None and len(value.shape) == len(dims) else [None] * len(dims)
    known = [dim if isinstance(dim, int) else name for dim, name in zip(dims, declared, strict=True)]
    result.type, result.shape = value.type, ir.Shape(rows if at in axes else dim for at, dim in enumerate(known))
    work.return_instead(value, result)
    count.name = count_name
    declare(count, Fact(INT32, [len(axes)]))
    work.model.graph.outputs.append(count)
