"""Ways around the internal errors of TensorRT-RTX's builder."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Site, Tensor, rule
from polyfix.targets.tensorrt import faults


@rule("Add", "Sub", cures=faults.number_added_to_conv)
def add_number_per_channel(op: Site, *xs: Tensor) -> Tensor:
    """Repeats the number for each channel of the Conv, which is how the builder expects a bias."""
    at = faults.convolved_input(op.view) or 0
    x, result = xs[at], op.outputs[0]
    op.require(result.rank == 3, "the number has more axes than the Conv")
    (y,) = op.same(x, op.const(np.full([1, x.static(1), 1], faults.single_number(op.view, 1 - at)), x.dtype))
    return y if result.shape == x.shape else op.Expand(y, op.Shape(xs[1 - at]))


@rule("Range", cures=faults.float_range_of_data_size)
def count_range_in_integers(op: Site, start: Tensor, limit: Tensor) -> Tensor:
    """range(0.0, float(n), 1.0) = float(range(0, n, 1)), up to the 16,777,216 to which a float can count."""
    cast = limit.made_by("Cast")
    assert cast is not None
    return op.Range(op.const(0), op.tensor(cast.input_value(0)), op.const(1)).cast(limit.dtype)
