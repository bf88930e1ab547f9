"""Ways around the internal errors of TensorRT-RTX's builder."""

from __future__ import annotations

import functools

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts.control_flow import branches
from polyfix.targets.tensorrt import faults, sizes
from polyfix.targets.tensorrt.conditionals import branch_facts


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


@rule(*sizes.SIZED_BY_NUMBERS, cures=sizes.size_from_unfit_input)
def compute_size_on_device(op: Site, *xs: Tensor | None) -> list[Tensor]:
    """Passes the size through a CumSum of one element, which changes nothing and which the host does not compute.

    The engine then learns the size as it runs.
    """
    sizing = sizes.sizing_inputs(op.view)
    return op.same(*(_on_device(op, op.tensor(sizing[at])) if at in sizing else x for at, x in enumerate(xs)))


def _on_device(op: Site, size: Tensor) -> Tensor:
    """Of a list of sizes, the others stay known before the run."""
    if sizes.unfit_input(size.value, op.facts) is None:
        return size
    if parts := size.made_by("Concat"):
        return op.redo(parts, *(_on_device(op, op.tensor(x)) for x in parts.node.inputs))[0]
    return op.Squeeze(op.CumSum(op.Unsqueeze(size, axes=[0]), op.const(0)), axes=[0])


@rule("If", cures=faults.branches_partly_share_shape, order=10)
def return_branches_flat(op: Site, condition: Tensor) -> list[Tensor]:
    """Returns an output as a vector, and reshapes it after the If to the sizes that the condition selects."""
    pairs, flat = branch_facts(op.view), faults.partly_shared_outputs(op.view)

    def flattened(body: ir.Graph) -> list[Tensor]:
        return [op.Reshape(x, [-1]) if at in flat else x for at, x in enumerate(op.inline(body))]

    then, otherwise = (op.graph(functools.partial(flattened, body)) for body in branches(op.node))
    results = op.If(condition, then_branch=then, else_branch=otherwise, outputs=len(pairs))
    is_then = op.Reshape(condition, [1])
    for at in flat:
        both = zip(*(fact.dims for fact in pairs[at]), strict=True)
        dims = [m if m == n else op.Where(is_then, op.dims([m]), op.dims([n])) for m, n in both]
        results[at] = op.Reshape(results[at], dims, allowzero=1)
    return results
