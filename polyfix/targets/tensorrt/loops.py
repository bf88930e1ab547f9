"""What TensorRT's loops cannot do, and what the parser gets wrong about them."""

from __future__ import annotations

import onnx_ir as ir

from polyfix import graphs
from polyfix.facts import Fact, NodeView, symbolic
from polyfix.facts.control_flow import first_shapes, runs_to_trip_count, supposing
from polyfix.targets.limits import limit
from polyfix.targets.tensorrt.sizes import is_sized_by_iteration


def has_trip_count(node: NodeView) -> bool:
    """The parser takes a constant of INT32_MAX or more for none."""
    return node.input(0) is not None and not (node.is_initializer(0) and node.ints("M")[0] >= 2**31 - 1)  # type: ignore[index]


def scan_outputs(node: NodeView) -> list[ir.Value]:
    return list(node.node.outputs[max(len(node.inputs) - 2, 0) :])


@limit("Loop", error="Node input was not registered", advice="Give the Loop a condition input.")
def loop_condition_absent(node: NodeView) -> bool:
    """The body of a Loop without a condition input cannot read its condition."""
    return node.input(1) is None and (len(node.inputs) < 2 or bool(node.attr("body").inputs[1].uses()))


@limit("Loop", error="Node input was not registered", advice="Give the Loop a trip count below 2,147,483,647.")
def loop_counter_absent(node: NodeView) -> bool:
    """The body of a Loop without a trip count cannot read the iteration number. INT32_MAX or more counts as none."""
    return not has_trip_count(node) and graphs.is_used(node.attr("body").inputs[0])


_NEEDS_TRIP_COUNT = "Give the Loop a trip count: write it as `for i in range(n)`."


@limit(
    "Loop",
    on="trt>=10.11 rtx",
    error="TensorRT cannot infer the shape of scan output since no trip limit was set",
    advice=_NEEDS_TRIP_COUNT,
)
def scan_output_unbounded(node: NodeView) -> bool:
    """A Loop with scan outputs needs a trip count."""
    return bool(scan_outputs(node)) and not has_trip_count(node)


@limit("Loop", on="trt<10.11", advice=_NEEDS_TRIP_COUNT, misread=True)
def scan_output_of_1024(node: NodeView) -> bool:
    """Without a trip count, a Loop's scan outputs get 1,024 rows, however often it runs."""
    return bool(scan_outputs(node)) and not has_trip_count(node)


@limit("Loop", advice="Count the iterations, and slice the scan outputs to that number.", misread=True)
def scan_output_after_exit(node: NodeView) -> bool:
    """A Loop's scan outputs are as long as its trip count, even when its condition ends it sooner."""
    if not has_trip_count(node) or node.input(1) is None or runs_to_trip_count(node):
        return False
    return not all(_is_trimmed(value, node) for value in scan_outputs(node))


def _is_trimmed(value: ir.Value, loop: NodeView) -> bool:
    """Whether it is only ever cut to a length that the loop itself gives."""
    cuts = [NodeView(user, loop.facts) for user in value.consumers()]
    return not value.is_graph_output() and all(
        cut.operator == "Slice" and cut.input_value("ends") in loop.node.outputs for cut in cuts
    )


def _changes(before: Fact, after: Fact) -> bool:
    if before.shape is None or after.shape is None:
        return False
    return before.rank != after.rank or any(
        symbolic.equal(a, b) is False or (a != b and (a == 1 or symbolic.bounds(b - a)[0] >= 0))
        for a, b in zip(before.dims, after.dims, strict=True)
    )


@limit(
    "Loop",
    error="inputs to IRecurrenceLayer have different shapes",
    advice="Carry a buffer of the final size, and write into it.",
)
def carried_shape_changes(node: NodeView) -> str:
    """A value that a Loop carries must keep its shape."""
    starts, facts = first_shapes(node), node.facts
    if all(facts[value].shape == start.shape for value, start in starts.items()):
        return ""
    with supposing(node, starts):
        pairs = [(value, facts[result]) for value, result in zip(starts, node.attr("body").outputs[1:], strict=False)]
    return " ".join(f"'{x.name}' goes from {starts[x]} to {after}." for x, after in pairs if _changes(starts[x], after))


@limit(
    "Loop",
    "Scan",
    error="Assertion newNodeOrder.size() == g.nodes.size() failed / cannot be used to compute a shape tensor",
    advice="Mask in place of slicing. If x[i:i+k] always lies inside x, give --enable assume-window-inside.",
)
def loop_sizes_vary(node: NodeView) -> str | None:
    """In a loop's body, no size may be computed from the iteration number or from a carried value."""
    inner = next((each for each in graphs.walk(node.attr("body")) if is_sized_by_iteration(each, node.facts)), None)
    return None if inner is None else f"The size of '{graphs.label(inner)}' ({inner.op_type}) varies."


@limit(
    "If",
    "Loop",
    error="No importer registered for op: SequenceInsert",
    advice="Export it with tensors in place of lists: a buffer of the final size, or one output for each element.",
)
def body_with_sequence(node: NodeView) -> bool:
    """TensorRT has no sequences or optionals for a body to return, or for a Loop to pick from."""
    if node.operator == "If":
        return any(node.facts[value].container is not None for value in node.attr("then_branch").outputs)
    body = node.attr("body")
    read = (value for inner in graphs.walk(body) for value in inner.inputs if value is not None)
    return any(node.facts[value].container is not None for value in (*body.inputs, *read))


@limit("Scan", error="ILoopOutputLayer has illegal `axis` of value 7", advice="Count the axes from the front.")
def scan_negative_axis(node: NodeView) -> bool:
    """The parser resolves Scan's negative axes against rank 8."""
    return any(axis < 0 for name in ("scan_input_axes", "scan_output_axes") for axis in node.attr(name) or ())
