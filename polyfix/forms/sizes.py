"""Sizes that depend on the data, or on a loop's iteration."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from polyfix.facts import Facts, NodeView, symbolic
from polyfix.facts.data_sizes import DataSizes
from polyfix.facts.origins import how_to_settle
from polyfix.forms.form import Finding, form
from polyfix.ir import graphs
from polyfix.ir.traits import ELEMENTWISE, REDUCTIONS, RESHAPING, SELECTING, SIZING_INPUTS

SIZED_BY_NUMBERS = [operator for operator in SIZING_INPUTS if operator not in (*SELECTING, "Resize")]
# What the builder computes on the host, where a size needs it. It then wants each static input behind that there too.
_ON_HOST = ELEMENTWISE - {"IsInf", "IsNaN", "Mean", "PRelu"} | REDUCTIONS | RESHAPING
_ON_HOST |= {"Concat", "Expand", "Gather", "MatMul", "Slice", "Split", "Transpose"}
_MAX_HOST_ELEMENTS = 64
_SIZED_BY_INPUT = ("ConstantOfShape", "Expand", "Pad", "Range", "Reshape", "Resize", "Slice", "Tile", "TopK")


def _sizing_values(node: ir.Node, facts: Facts) -> Iterator[ir.Value]:
    """The tensors inside bodies whose values, and not just shapes, go into the size of the node's output."""
    pending = [node.inputs[at] for at in SIZING_INPUTS.get(graphs.operator(node), ()) if at < len(node.inputs)]
    seen = set()
    while pending:
        value = pending.pop()
        if value is None or value in seen or value.graph is facts.model.graph or facts[value].is_constant:
            continue
        seen.add(value)
        yield value
        if (producer := value.producer()) is not None and graphs.operator(producer) not in ("Shape", "Size"):
            pending += [*producer.inputs, *(x for inner in graphs.walk([producer]) for x in inner.inputs)]


def is_sized_by_iteration(node: ir.Node, facts: Facts) -> bool:
    """Whether the size of its output is computed from the iteration number or the state of a loop around it."""
    if node.graph is facts.model.graph:
        return False
    return any(value.is_graph_input() for value in _sizing_values(node, facts))


def unfit_input(size: ir.Value | None, facts: Facts) -> ir.Value | None:
    """An input of the model that the builder would need on the host for this size, and cannot have there."""
    pending, seen = [size], set()
    while pending:
        value = pending.pop()
        if value is None or value in seen or (fact := facts[value]).is_constant:
            continue
        seen.add(value)
        if fact.is_informative and all(item is not None and symbolic.is_formula(item) for item in fact.items()):
            continue
        if (producer := value.producer()) is not None:
            if graphs.operator(producer) in _ON_HOST:
                pending += producer.inputs
        elif value.graph is facts.model.graph and fact.size is not None:
            is_index = fact.dtype in (ir.DataType.INT32, ir.DataType.INT64)
            if not is_index or fact.size > _MAX_HOST_ELEMENTS:
                return value
    return None


def sizing_inputs(node: NodeView) -> dict[int, ir.Value]:
    inputs = {at: node.input_value(at) for at in SIZING_INPUTS[node.operator]}
    return {at: value for at, value in inputs.items() if value is not None}


@form(*sorted(SELECTING), *_SIZED_BY_INPUT)
def size_from_data(node: NodeView) -> bool:
    """A result whose shape depends on the data."""
    if node.facts.has_dynamic_inputs or any(fact is not None and fact.size is None for fact in node.inputs):
        return False
    return node.outputs[0].size is None


@form(*SIZED_BY_NUMBERS)
def size_from_unfit_input(node: NodeView) -> str | None:
    """A size that plain arithmetic computes from an input of floats, or of more than 64 integers."""
    sources = (unfit_input(value, node.facts) for value in sizing_inputs(node).values())
    return next((f"It is computed from '{source.name}'." for source in sources if source is not None), None)


@form("Resize")
def scales_from_unfit_input(node: NodeView) -> Finding | None:
    """Resize whose scales are computed from a float input."""
    scales = node.input_value("scales")
    if scales is None or (source := unfit_input(scales, node.facts)) is None:
        return None
    return Finding(f"They are computed from '{source.name}'.", how_to_settle(scales, node.facts))


@form("NonZero")
def non_zero(node: NodeView) -> bool:
    """NonZero, which PyTorch exports for indexing with a boolean mask."""
    return True


@form("Range")
def float_range_of_data_size(node: NodeView) -> bool:
    """A Range of floats from 0 to a size that depends on the data."""
    cast = node.producer(1, "Cast")
    if cast is None or node[1].dtype != ir.DataType.FLOAT or cast[0].dtype != ir.DataType.INT64:
        return False
    return bool(node[0].value == 0 and node[2].value == 1) and not symbolic.is_formula(cast[0].items()[0])


@form("Slice")
def one_step_from_end(node: NodeView) -> bool:
    """A Slice such as `x[-2::2]` along a dynamic axis, in a model that has a size which follows the data."""
    starts, steps = node.ints("starts") or [], node.ints("steps") or []
    slices = zip(starts, steps, node.ints("axes") or range(len(starts)), strict=False)
    is_one = any(-step <= start < -1 and not isinstance(node[0].dims[axis], int) for start, step, axis in slices)
    return is_one and bool(DataSizes.of(node.facts.model).sources)
