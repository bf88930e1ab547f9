"""Ordinary patterns on which the builder of TensorRT-RTX stops with an internal error."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import Facts, NodeView, symbolic
from polyfix.facts.control_flow import decided
from polyfix.targets.limits import limit
from polyfix.targets.tensorrt.conditionals import branch_facts, sizes_differ


def _producer(value: ir.Value | None, facts: Facts, *operators: str) -> NodeView | None:
    node = None if value is None else value.producer()
    return NodeView(node, facts) if node is not None and graphs.operator(node) in operators else None


def single_number(node: NodeView, at: int) -> np.ndarray | None:
    """The input, if it is a constant of one element or that expanded to a dynamic shape."""
    fact = node[at]
    if fact.size is None and (maker := _producer(node.input_value(at), node.facts, "ConstantOfShape", "Expand")):
        if maker.operator == "ConstantOfShape":
            return np.zeros((), np.float32) if maker.attr("value") is None else maker.attr("value").numpy()
        fact = maker[0]
    return fact.value if fact.size == 1 else None


def convolved_input(node: NodeView) -> int | None:
    """Which input is a 1-D Conv of several channels that nothing else reads."""
    for at, value in enumerate(node.node.inputs[: 1 if node.operator == "Sub" else 2]):
        if value is None or not _producer(value, node.facts, "Conv") or node[at].rank != 3 or node[at].dims[1] == 1:
            continue
        if all(user is node.node or user.op_type == "Shape" for user in value.consumers()):
            return at
    return None


@limit(
    "Add",
    "Sub",
    on="rtx",
    error="CHECK(nbdims_bias == 4 || nbdims_bias == 5) failed",
    advice="Fold the number into the bias at export.",
)
def number_added_to_conv(node: NodeView) -> bool:
    """A single number cannot be added to the result of a 1-D Conv."""
    return (at := convolved_input(node)) is not None and single_number(node, 1 - at) is not None


@limit("Range", on="rtx", error="Assertion bound >= 0 failed. In checkVolume", advice="Count in integers, then cast.")
def float_range_of_data_size(node: NodeView) -> bool:
    """The builder's bound on sizes overflows after a float Range from 0 to a size that depends on the data."""
    cast = _producer(node.input_value(1), node.facts, "Cast")
    if cast is None or node[1].dtype != ir.DataType.FLOAT or cast[0].dtype != ir.DataType.INT64:
        return False
    return bool(node[0].value == 0 and node[2].value == 1) and not symbolic.is_formula(cast[0].items()[0])


def partly_shared_outputs(node: NodeView) -> list[int]:
    """The outputs of an If whose branches have one dynamic dimension in common, by name too, and differ in another."""
    return [
        at
        for at, (a, b) in enumerate(branch_facts(node))
        if sizes_differ(a, b)
        and all(map(symbolic.is_formula, (*a.dims, *b.dims)))
        and any(not isinstance(m, int) and str(m) == str(n) for m, n in zip(a.dims, b.dims, strict=True))
    ]


@limit(
    "If",
    on="rtx",
    error="CHECK(static_cast<size_t>(i) < op->input_size()) failed",
    advice="Give both branches' outputs the same shape.",
)
def branches_partly_share_shape(node: NodeView) -> bool:
    """The branches of an If cannot give an output that shares one dynamic dimension and differs in another."""
    return decided(node[0]) is None and bool(partly_shared_outputs(node))
