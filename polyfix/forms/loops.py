"""Forms of Loop and Scan."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import Fact, NodeView, symbolic
from polyfix.facts.control_flow import first_shapes, runs_to_trip_count, supposing
from polyfix.forms.form import form
from polyfix.forms.sizes import is_sized_by_iteration
from polyfix.ir import graphs


def has_trip_count(node: NodeView) -> bool:
    """The parser takes a constant of INT32_MAX or more for none."""
    return node.input(0) is not None and not (node.is_initializer(0) and node.ints("M")[0] >= 2**31 - 1)  # type: ignore[index]


def scan_outputs(node: NodeView) -> list[ir.Value]:
    return list(node.node.outputs[max(len(node.inputs) - 2, 0) :])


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


@form("Loop")
def loop_condition_absent(node: NodeView) -> bool:
    """A Loop that has no condition input, and whose body reads its condition."""
    return node.input(1) is None and (len(node.inputs) < 2 or bool(node.attr("body").inputs[1].uses()))


@form("Loop")
def loop_counter_absent(node: NodeView) -> bool:
    """A Loop that has no trip count below 2^31 - 1, and whose body reads the iteration number."""
    return not has_trip_count(node) and graphs.is_used(node.attr("body").inputs[0])


@form("Loop")
def scalar_loop_counter(node: NodeView) -> bool:
    """A Loop with a trip count whose body takes the iteration number for a scalar."""
    number = node.attr("body").inputs[0]
    if not has_trip_count(node) or len(number.shape or ()):
        return False
    return number.is_graph_output() or any(use.node.op_type != "Reshape" or use.idx for use in number.uses())


@form("Loop")
def scan_output_unbounded(node: NodeView) -> bool:
    """A Loop with scan outputs and no trip count."""
    return bool(scan_outputs(node)) and not has_trip_count(node)


@form("Loop")
def scan_output_after_exit(node: NodeView) -> bool:
    """A Loop with scan outputs that its condition can end before its trip count."""
    if not has_trip_count(node) or node.input(1) is None or runs_to_trip_count(node):
        return False
    return not all(_is_trimmed(value, node) for value in scan_outputs(node))


@form("Loop")
def carried_shape_changes(node: NodeView) -> str:
    """A Loop that carries a value whose shape changes."""
    starts, facts = first_shapes(node), node.facts
    if all(facts[value].shape == start.shape for value, start in starts.items()):
        return ""
    with supposing(node, starts):
        pairs = [(value, facts[result]) for value, result in zip(starts, node.attr("body").outputs[1:], strict=False)]
    return " ".join(f"'{x.name}' goes from {starts[x]} to {after}." for x, after in pairs if _changes(starts[x], after))


@form("Loop", "Scan")
def loop_sizes_vary(node: NodeView) -> str | None:
    """A loop whose body computes a size from the iteration number or from a carried value."""
    inner = next((each for each in graphs.walk(node.attr("body")) if is_sized_by_iteration(each, node.facts)), None)
    return None if inner is None else f"The size of '{graphs.label(inner)}' ({inner.op_type}) varies."


def results_of_other_loops(node: NodeView) -> list[ir.Value]:
    """The tensors that this loop's body reads from an earlier loop or If.

    Small ones are left out: facts follow their elements, so `merge-duplicates` would remove an Identity of one.
    """
    inner = list(graphs.walk(node.attr("body")))
    read = dict.fromkeys(value for each in inner for value in each.inputs if value is not None)
    made = {value: source for value in read if (source := value.producer()) is not None}
    outside = (value for value, source in made.items() if graphs.bodies(source) and source not in inner)
    return [value for value in outside if node.facts[value].container is None and not node.facts[value].is_followed]


@form("Loop", "Scan")
def reads_other_loop(node: NodeView) -> bool:
    """A loop whose body reads the output of an earlier loop or If."""
    return bool(results_of_other_loops(node))


@form("If", "Loop")
def body_with_sequence(node: NodeView) -> bool:
    """A body that returns a sequence or an optional, or a Loop that reads one."""
    if node.operator == "If":
        return any(node.facts[value].container is not None for value in node.attr("then_branch").outputs)
    body = node.attr("body")
    read = (value for inner in graphs.walk(body) for value in inner.inputs if value is not None)
    return any(node.facts[value].container is not None for value in (*body.inputs, *read))


@form("Scan")
def scan_negative_axis(node: NodeView) -> bool:
    """Scan with a negative axis."""
    return any(axis < 0 for name in ("scan_input_axes", "scan_output_axes") for axis in node.attr(name) or ())
