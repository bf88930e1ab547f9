"""A Loop's trip count, condition and iteration number."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import Fact
from polyfix.facts.control_flow import behind_identities, runs_to_trip_count
from polyfix.forms.loops import (
    body_with_sequence,
    carried_shape_changes,
    has_trip_count,
    loop_condition_absent,
    loop_counter_absent,
    loop_sizes_vary,
    reads_other_loop,
    results_of_other_loops,
    scalar_loop_counter,
    scan_negative_axis,
    scan_output_after_exit,
    scan_output_unbounded,
    scan_outputs,
)
from polyfix.forms.operators import missing_operator
from polyfix.ir import graphs
from polyfix.ir.traits import RANDOM_OPERATORS
from polyfix.rules.support.blocks import INT64, cut, scalar
from polyfix.rules.support.loops import loop, require_few_copies, start_condition, state_of, trip_count, unit_shapes


@rule("Loop", cures=loop_condition_absent)
def state_loop_condition(op: Site, trips: Tensor | None, _: Tensor | None, *state: Tensor) -> list[Tensor]:
    """Gives a Loop the condition `true`, where its body never ends it."""
    return op.same(trips, start_condition(op), *state)


@rule(
    "Loop",
    cures=[
        scan_output_unbounded,
        body_with_sequence,
        carried_shape_changes,
        loop_counter_absent,
        loop_sizes_vary,
        scan_output_after_exit,
        missing_operator,
    ],
)
def derive_trip_count(op: Site, given: Tensor | None, *, body: ir.Graph) -> list[Tensor] | None:
    """Gives a `while i < n` loop its trip count, where `i` counts up by 1 and `n` stays the same.

    If that is the whole condition, the condition goes. TensorFlow's loops are exported like that, and PyTorch's
    if they have a `break`.
    """
    tests = [_counter(op, body, condition) for condition in _conjuncts(op.tensor(body.outputs[0]))]
    counters, is_bounded = [test for test in tests if test], has_trip_count(op.view)
    if not counters:
        return None
    passed = functools.reduce(operator.and_, (start < end for _, start, end in counters))
    is_tested_first = start_condition(op).fact.items() == passed.fact.items()
    is_plain = is_tested_first and all(tests)
    if is_bounded and not is_plain:
        return None
    bounds = [end - start for _, start, end in counters] + (
        [scalar(op, given)] if given is not None and is_bounded else []
    )
    trips = op.Max(functools.reduce(op.Min, bounds), int(not is_tested_first))
    op.require(trips.fact.value is None or trips.constant < 2**31 - 1, "its bound counts as none")

    def step(number: Tensor, going: Tensor, *state: Tensor) -> list[Tensor]:
        carried = list(state)
        for at, start, _ in counters:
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
    if test is None or test[0].size != 1 or test[1].dtype not in (INT64, ir.DataType.INT32):
        return None
    following, bound = (behind_identities(value) for value in filter(None, test.node.inputs))
    step = op.tensor(following).made_by("Add")
    if step is None or step[1].size != 1 or step[1].value != 1:
        return None
    counter, starts = behind_identities(op.tensor(step.input_value(0)).value), op.node.inputs[2:]
    nexts = dict(zip(body.inputs[2:], map(behind_identities, body.outputs[1:]), strict=False))
    if nexts.get(bound) is bound:
        end = op.tensor(starts[list(nexts).index(bound)])
    elif bound.graph is not body:
        end = op.tensor(bound)
    elif test[1].value is not None:
        end = op.const(test[1].value)
    else:
        return None
    if counter is body.inputs[0]:
        return None, op.const(0), scalar(op, end).cast(INT64)
    if nexts.get(counter) is not following:
        return None
    at = list(nexts).index(counter)
    return at, scalar(op, op.tensor(starts[at])).cast(INT64), scalar(op, end).cast(INT64)


def _counted(op: Site, trips: Tensor | None, body: ir.Graph, *, scans: bool = True) -> tuple[Tensor, list[Tensor]]:
    """The Loop again with a carried counter: how often it ran, as a vector, and its own outputs."""

    def step(number: Tensor, going: Tensor, count: Tensor, *state: Tensor) -> list[Tensor]:
        if not has_trip_count(op.view):
            number = count if number.rank else scalar(op, count)
        condition, *results = op.inline(body, number, going, *state)
        return [condition, count + 1, *(results if scans else results[: len(state)])]

    count, *results = loop(op, trips, [(op.const([0]), Fact(INT64, [1])), *state_of(op)], step)
    return count, results


@rule("Loop", cures=loop_counter_absent)
def carry_iteration_number(op: Site, trips: Tensor | None, *, body: ir.Graph) -> list[Tensor]:
    """Counts the iterations in a carried value."""
    return _counted(op, trips, body)[1]


@rule("Loop", cures=scalar_loop_counter)
def reshape_iteration_number(op: Site, trips: Tensor, *, body: ir.Graph) -> list[Tensor]:
    """Reshapes the iteration number to a scalar, which it is already in all but one parser."""
    return loop(op, trips, state_of(op), lambda number, *rest: op.inline(body, op.Reshape(number, []), *rest))


@rule("Loop", cures=scan_output_after_exit)
def trim_scan_outputs(op: Site, trips: Tensor, *, body: ir.Graph) -> list[Tensor]:
    """Counts the iterations in a carried value, and cuts the scan outputs to that length."""
    count, results = _counted(op, trips, body)
    carried = len(op.node.inputs) - 2
    return [*results[:carried], *(cut(op, scanned, 0, count) for scanned in results[carried:])]


@rule("Loop", cures=scan_output_unbounded, cost="The loop runs twice.")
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
    cures=[body_with_sequence, carried_shape_changes, loop_sizes_vary, missing_operator],
)
def unroll_loop(op: Site, *xs: Tensor, body: ir.Graph) -> list[Tensor]:
    """Copies the body for each iteration, where their number is fixed. The budget is 4,096 nodes."""
    count = trip_count(op)
    if not isinstance(count, int) or not runs_to_trip_count(op.view):
        op.decline("the number of iterations is not fixed")
    op.require(count or not scan_outputs(op.view), "with no iteration its scan outputs have no shape")
    require_few_copies(op, body, count)
    number, going = unit_shapes(body)
    state, rows = list(xs[2:]), []
    for index in range(count):
        _, *results = op.inline(body, op.const(np.full(number, index)), op.const(np.full(going, True)), *state)
        state = results[: len(state)]
        rows.append([op.Unsqueeze(x, axes=[0]) for x in results[len(state) :]])
    return [*state, *(op.Concat(*column, axis=0) for column in zip(*rows, strict=True))]


@rule("Scan", cures=scan_negative_axis)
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


@rule("Loop", "Scan", cures=reads_other_loop)
def separate_loops(op: Site, *, body: ir.Graph) -> list[Tensor]:
    """Puts an Identity between the output of a loop or an If, and the body of a later loop."""
    copies = {x: op.Identity(op.tensor(x)).value for x in results_of_other_loops(op.view)}
    formals = [op.facts[value] for value in body.inputs]
    return op.same(body=op.graph(lambda *inputs: op.inline(body, *inputs, instead=copies), *formals))
