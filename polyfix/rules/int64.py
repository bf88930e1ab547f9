"""INT64 on a TensorRT that computes it as INT32."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Change, Grade, Site, Stage, Tensor, Workspace, model_rule, rule
from polyfix.facts import NodeView
from polyfix.rules.support import retyping
from polyfix.targets import ANY
from polyfix.targets.tensorrt.types import INT32_MAX, INT32_MIN, int64_constant, overflowing_inputs

T = ir.DataType
_TAKING_INT32 = {("Cast", 0), ("Gather", 1), ("GatherElements", 1), ("ScatterElements", 1), ("Shape", 0)}
_PICKING = ("Concat", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Where")


@model_rule(
    Stage.AFTER,
    error="Your ONNX model has been generated with INT64 weights, while TensorRT does not natively support INT64",
    grade=Grade.INTERFACE,
    order=-40,
)
def narrow_int64_ports(work: Workspace) -> Iterator[Change]:
    """Declares INT64 inputs and outputs as INT32, which is how TensorRT 8.6 binds them without telling the caller.

    Their values must fit. Gather takes such an input as it is; other users get it cast back, which costs nothing.
    """
    if not work.target.within("trt<9"):
        return
    main, changes = work.model.graph, []
    for port in main.inputs:
        if port.type == ir.TensorType(T.INT64) and not port.is_initializer():
            direct = [use for use in port.uses() if (graphs.operator(use.node), use.idx) in _TAKING_INT32]
            if len(direct) < len(port.uses()):
                retyping.cast_input(work, port, T.INT64)
                for user, index in direct:
                    user.replace_input_with(index, port)
            port.type = ir.TensorType(T.INT32)
            changes.append(Change(port.name or "", "is now INT32, and was INT64", "input"))
    for port in dict.fromkeys(main.outputs):
        if work.facts[port].dtype == T.INT64 and not port.is_graph_input() and _may_fit(work, port):
            changes.append(Change(port.name or "", "is now INT32, and was INT64", "output"))
            retyping.cast_output(work, port, T.INT32)
    if changes:
        work.learn()
    yield from changes


def _may_fit(work: Workspace, port: ir.Value) -> bool:
    """An output that depends on a constant that does not fit stays INT64, so that the model keeps its values."""
    pending, seen = [port.producer()], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            if int64_constant.test(NodeView(node, work.facts)):
                return False
            pending += [v.producer() for v in node.inputs if v is not None and work.facts[v].dtype == T.INT64]
    return True


@rule(ANY, cures=int64_constant)
def clamp_open_bounds(op: Site, *inputs: Tensor) -> list[Tensor] | None:
    """Writes "no bound" as the end of INT32's range in place of INT64's.

    That is exact for Slice and for the number of boxes of NonMaxSuppression, since no size lies beyond.
    For the idle side of Clip, Min and Max it assumes that the data fits in INT32, as the engine does.
    Any other such constant is a blocker.
    """
    if not (indices := overflowing_inputs(op.view)):
        return None
    given = list(inputs)
    for index in indices:
        array = inputs[index].constant
        match op.view.operator, index:
            case ("Slice", 1 | 2 | 4) | ("NonMaxSuppression", 2):
                is_idle = True
            case ("Min", _) | ("Clip", 2):
                is_idle, op.grade = array.min() >= INT32_MIN, Grade.ASSUMPTION
            case ("Max", _) | ("Clip", 1):
                is_idle, op.grade = array.max() <= INT32_MAX, Grade.ASSUMPTION
            case _:
                is_idle = _only_bounds_slices(op.node)
        op.require(is_idle, "the constant is a value, and clamping would change it")
        given[index] = op.const(np.clip(array, INT32_MIN, INT32_MAX))
    op.detail = "assumes that the data fits in INT32" if op.grade else ""
    return op.same(*given)


def _only_bounds_slices(node: ir.Node) -> bool:
    """Whether the node's INT64 inputs end up nowhere but in the starts, ends and steps of Slice nodes."""
    is_idle_cast = graphs.operator(node) == "Cast" and node.attributes.get_int("to") == T.INT64
    if not (graphs.operator(node) in _PICKING or is_idle_cast) or node.outputs[0].is_graph_output():
        return False
    uses = node.outputs[0].uses()
    return all((graphs.operator(user) == "Slice" and index > 0) or _only_bounds_slices(user) for user, index in uses)
