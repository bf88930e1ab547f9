"""INT64 on a target that binds it as INT32."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from polyfix.authoring import Change, Grade, Need, Workspace, model_pass
from polyfix.facts import NodeView
from polyfix.forms.shapes import MAX_RANK, rank_above_five
from polyfix.forms.types import int64_constant
from polyfix.ir import graphs

T = ir.DataType
_TAKING_INT32 = {("Cast", 0), ("Gather", 1), ("GatherElements", 1), ("ScatterElements", 1), ("Shape", 0)}


@model_pass(
    error="Your ONNX model has been generated with INT64 weights, while TensorRT does not natively support INT64",
    grade=Grade.INTERFACE,
    needs=Need(lambda target: T.INT64 in target.absent_types or target.has_limit(rank_above_five)),
)
def narrow_int64_ports(work: Workspace) -> Iterator[Change]:
    """Declares INT64 inputs and outputs as INT32, which is how TensorRT 8.6 binds them without telling the caller.

    Their values must fit. Gather takes such an input as it is; other users get it cast back, which costs nothing.
    On the HTP only those of five axes change, since it has no such tensor in INT64.
    """
    main, changes = work.model.graph, []

    def is_too_wide(port: ir.Value) -> bool:
        fact = work.facts[port]
        return fact.dtype == T.INT64 and (T.INT64 in work.target.absent_types or len(fact.shape or ()) == MAX_RANK)

    for port in main.inputs:
        if is_too_wide(port) and not port.is_initializer():
            if others := [use for use in port.uses() if (graphs.operator(use.node), use.idx) not in _TAKING_INT32]:
                wide = work.cast(port, T.INT64)
                for user, index in others:
                    user.replace_input_with(index, wide)
            work.retype(port, T.INT32)
            changes.append(Change(port.name or "", "is now INT32, and was INT64", "input"))
    for port in dict.fromkeys(main.outputs):
        if is_too_wide(port) and not port.is_graph_input() and _may_fit(work, port):
            changes.append(Change(port.name or "", "is now INT32, and was INT64", "output"))
            work.return_instead(port, work.cast(port, T.INT32))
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
