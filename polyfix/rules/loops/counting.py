"""A Loop's trip count, condition and iteration number."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact
from polyfix.facts.control_flow import behind_identities, runs_to_trip_count
from polyfix.facts.schemas import RANDOM_OPERATORS
from polyfix.rules.support.blocks import INT64, cut
from polyfix.rules.support.loops import loop, require_few_copies, scalar, start_condition, state_of, trip_count
from polyfix.targets.tensorrt import loops

_UNBOUNDED = (loops.scan_output_unbounded, loops.scan_output_of_1024)


@rule("Loop", cures=loops.loop_condition_absent, order=-20)
def state_loop_condition(op: Site, trips: Tensor | None, _: Tensor | None, *state: Tensor) -> list[Tensor]:
    """Gives a Loop the condition `true`, where its body never ends it."""
    return op.same(trips, start_condition(op), *state)


@rule(
    "Loop",
    cures=[
        *_UNBOUNDED,
        loops.body_with_sequence,
        loops.carried_shape_changes,
        loops.loop_counter_absent,
        loops.loop_sizes_vary,
    ],
    order=-15,
)
def derive_trip_count(op: Site, *, body: ir.Graph) -> list[Tensor] | None:
    """Gives a `while i < n` loop its trip count, where `i` counts up by 1 and `n` comes from outside.

    PyTorch exports a `for` loop like that if it has a `break`, and in the dynamo exporter's EmbeddingBag.
    """
    if loops.has_trip_count(op.view):
        return None
    conditions = list(_conjuncts(op.tensor(body.outputs[0])))
    found = next(filter(None, (_counter(op, body, condition) for condition in conditions)), None)
    if found is None:
        op.decline("its condition does not compare a counter with a bound")
    at, start, end = found
    is_tested_first = start_condition(op).fact.items() == (start < end).fact.items()
    is_plain = is_tested_first and len(conditions) == 1
    trips = op.Max(end - start, int(not is_tested_first))
    op.require(trips.fact.value is None or trips.constant < 2**31 - 1, "its bound counts as none")

    def step(number: Tensor, going: Tensor, *state: Tensor) -> list[Tensor]:
        carried = list(state)
        if at is not None:
            carried[at] = op.Reshape((start + number).cast(state[at].dtype), list(state[at].shape))
        condition, *results = op.inline(body, number, going, *carried)
        return [going if is_plain else condition, *results]

    return loop(op, trips, state_of(op), step, op.const(True) if is_plain else None)


def _conjuncts(condition: Tensor) -> Iterator[Tensor]:
    node = condition.made_by("And", "Identity", "Cast")
    if node is None or node[0].dtype != ir.DataType.BOOL:
        yield condition
        return
    for value in node.node.inputs:
        yield from _conjuncts(condition.builder.tensor(value))


def _counter(op: Site, body: ir.Graph, condition: Tensor) -> tuple[int | None, Tensor, Tensor] | None:
    """For `i + 1 < n`: which carried value `i` is (None for the iteration number), its start, and `n`."""
    test = condition.made_by("Less")
    if test is None or test[0].size != 1 or test[1].size != 1 or test[1].dtype not in (INT64, ir.DataType.INT32):
        return None
    following, end = (op.tensor(behind_identities(value)) for value in filter(None, test.node.inputs))
    step = following.made_by("Add")
    if step is None or step[1].value != 1 or (end.value.graph is body and end.fact.value is None):
        return None
    end = scalar(op, op.const(end.constant) if end.value.graph is body else end).cast(INT64)
    if step.input_value(0) is body.inputs[0]:
        return None, op.const(0), end
    for at, (before, after) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False)):
        if step.input_value(0) is before and behind_identities(after) is following.value:
            return at, scalar(op, op.tensor(op.node.inputs[2 + at])).cast(INT64), end
    return None


def _counted(op: Site, trips: Tensor | None, body: ir.Graph, *, scans: bool = True) -> tuple[Tensor, list[Tensor]]:
    """The Loop again with a carried counter: how often it ran, as a vector, and its own outputs."""

    def step(number: Tensor, going: Tensor, count: Tensor, *state: Tensor) -> list[Tensor]:
        if not loops.has_trip_count(op.view):
            number = count if number.rank else scalar(op, count)
        condition, *results = op.inline(body, number, going, *state)
        return [condition, count + 1, *(results if scans else results[: len(state)])]

    count, *results = loop(op, trips, [(op.const([0]), Fact(INT64, [1])), *state_of(op)], step)
    return count, results


@rule("Loop", cures=loops.loop_counter_absent, order=-10)
def carry_iteration_number(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Counts the iterations in a carried value."""
    return _counted(op, trips, body)[1]


@rule("Loop", cures=loops.scan_output_after_exit, order=20)
def trim_scan_outputs(op: Site, trips: Tensor, *, body: ir.Graph) -> list[Tensor]:
    """Counts the iterations in a carried value, and cuts the scan outputs to that length."""
    count, results = _counted(op, trips, body)
    carried = len(op.node.inputs) - 2
    return [*results[:carried], *(cut(op, scanned, 0, count) for scanned in results[carried:])]


@rule("Loop", cures=_UNBOUNDED, last_resort=True, order=20)
def count_iterations_first(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Runs the Loop once to count its iterations, and again with that trip count to collect the scan outputs.

    That takes up to twice the time. The body must not draw random numbers.
    """
    is_repeatable = not any(node.domain or node.op_type in RANDOM_OPERATORS for node in graphs.walk(body))
    op.require(is_repeatable, "its body may not compute the same twice")
    count = _counted(op, trips, body, scans=False)[0]

    def step(number: Tensor, going: Tensor, *carried: Tensor) -> list[Tensor]:
        return [going, *op.inline(body, number, going, *carried)[1:]]

    return loop(op, scalar(op, count), state_of(op), step, condition=op.const(True))


@rule(
    "Loop",
    cures=[loops.body_with_sequence, loops.carried_shape_changes, loops.loop_sizes_vary],
    last_resort=True,
    order=30,
)
def unroll_loop(op: Site, *xs: Tensor, body: ir.Graph) -> list[Tensor]:
    """Copies the body for each iteration, where their number is fixed. The budget is 4,096 nodes."""
    count = trip_count(op)
    if not isinstance(count, int) or not runs_to_trip_count(op.view):
        op.decline("the number of iterations is not fixed")
    op.require(count or not loops.scan_outputs(op.view), "with no iteration its scan outputs have no shape")
    require_few_copies(op, body, count)
    number, going = ([1] * len(value.shape or ()) for value in body.inputs[:2])
    state, rows = list(xs[2:]), []
    for index in range(count):
        _, *results = op.inline(body, op.const(np.full(number, index)), op.const(np.full(going, True)), *state)
        state = results[: len(state)]
        rows.append([op.Unsqueeze(x, axes=[0]) for x in results[len(state) :]])
    return [*state, *(op.Concat(*column, axis=0) for column in zip(*rows, strict=True))]


@rule("Scan", cures=loops.scan_negative_axis)
def count_scan_axes_from_front(op: Site, *xs: Tensor, num_scan_inputs: int) -> list[Tensor]:
    """Turns Scan's negative axes into positive ones."""
    scanned = {"scan_input_axes": xs[-num_scan_inputs:], "scan_output_axes": op.outputs[len(xs) - num_scan_inputs :]}
    return op.same(
        **{
            name: [axis + x.rank if axis < 0 else axis for axis, x in zip(axes, tensors, strict=True)]
            for name, tensors in scanned.items()
            if (axes := op.view.attr(name))
        }
    )
