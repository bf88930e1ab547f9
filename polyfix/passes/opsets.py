"""Moves a model into the range of opsets that the target was written for."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from polyfix.authoring import Builder, Change, Decline, Tensor, Workspace, limited_by, model_pass
from polyfix.facts import NodeView, Unknown
from polyfix.forms.images import grid_sample_mode_name
from polyfix.forms.quantization import INT4_OPSET
from polyfix.forms.spelling import axes_input
from polyfix.ir import graphs
from polyfix.rules.control.functions import inlined
from polyfix.rules.support.restating import differs, restate

_BICUBIC_OPSET = 19
_ATTRIBUTE_OPSET = 17


@model_pass(error="TensorRT supports ONNX graphs generated with at least opset 7")
def raise_opset(work: Workspace, *, wanted_opset: int) -> Iterator[Change]:
    """Moves the model to a later opset, where it is too old for the target or a fix needs a newer operator.

    It goes no further than needed, and past the target's range only for INT4. A local function is inlined
    only if a node of its body must be written differently. If one node has no equal in the later
    opset, the model keeps its own.
    """
    allowed = work.target.opsets
    reads_int4 = ir.DataType.INT4 not in work.target.absent_types  # a parser may, ahead of the rest of that opset
    wanted = min(wanted_opset, max(allowed[-1], INT4_OPSET if reads_int4 else 0))
    if wanted > work.opset and not any(work.target.refusals(NodeView(n, work.facts)) for n in _nodes(work)):
        wanted = 0  # another rule has done without
    if 0 < work.opset < (opset := max(wanted, allowed[0])):
        yield from move_to(work, opset)


@model_pass()
def lower_opset(work: Workspace) -> Iterator[Change]:
    """Moves the model down to the newest opset that the target knows, and to that opset's IR version.

    If one node has no equal there, the model keeps its opset: the number alone stops no parser.
    """
    if work.opset > (opset := work.target.opsets[-1]):
        yield from move_to(work, opset)


@model_pass(helps=grid_sample_mode_name, needs=limited_by(grid_sample_mode_name))
def name_mode_bicubic(work: Workspace, *, wanted_opset: int) -> Iterator[Change]:
    """Moves a model with a cubic GridSample down to opset 19, where the mode has the name that TensorRT knows."""
    if work.opset <= _BICUBIC_OPSET or wanted_opset > _BICUBIC_OPSET:
        return
    if any(node.op_type == "GridSample" and node.attributes.get_string("mode") == "cubic" for node in _nodes(work)):
        yield from move_to(work, _BICUBIC_OPSET)


@model_pass(helps=axes_input, needs=limited_by(axes_input))
def axes_as_attributes(work: Workspace) -> Iterator[Change]:
    """Moves a model down to opset 17, where Pad has no `axes` and most reductions take theirs as an attribute."""
    views = (NodeView(node, work.facts) for node in _nodes(work) if node.op_type in axes_input.operators)
    if work.opset > _ATTRIBUTE_OPSET and any(map(axes_input.test, views)):
        yield from move_to(work, _ATTRIBUTE_OPSET)


def _nodes(work: Workspace) -> Iterator[ir.Node]:
    return graphs.walk(work.model.graph)


def move_to(work: Workspace, opset: int) -> Iterator[Change]:
    model, old = work.model, work.opset
    stale = {key for key in graphs.called_functions(model) if not _can_stay(work, model.functions[key], opset)}
    if stale:
        yield from _inline(work, stale)
    if (plans := _plan(work, list(_nodes(work)), old, opset)) is None:
        return
    model.opset_imports[""] = opset
    for node, op, results in plans:
        for value, result in zip(node.outputs, results, strict=True):
            work.facts[result.value] = work.facts[value]
        op.replace(node, results)
    called = graphs.called_functions(model)
    for key, function in list(model.functions.items()):
        if key in called or _can_stay(work, function, opset):
            function.opset_imports[""] = opset
        else:
            del model.functions[key]
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    if opset > old or not model.functions:
        model.ir_version = max(model.ir_version, needed) if opset > old else min(model.ir_version, needed)
    yield Change(model.graph.name or "", f"from opset {old} to {opset}", "graph")


def _plan(
    work: Workspace, nodes: list[ir.Node], old: int, opset: int
) -> list[tuple[ir.Node, Builder, list[Tensor]]] | None:
    """What replaces each node that must change, or None if one cannot. The model stays as it is."""
    changed = [node for node in nodes if not node.domain and differs(node.op_type, old, opset)]
    for node in changed:
        NodeView(node, work.facts).outputs  # noqa: B018 - learned now, while the opset is the node's own
    builders = [Builder(work) for _ in changed]
    current, work.model.opset_imports[""] = work.opset, opset
    try:
        results = [restate(op, node, old) for op, node in zip(builders, changed, strict=True)]
    except (Decline, Unknown):
        graphs.detach(node for op in builders for node in op.nodes)
        return None
    finally:
        work.model.opset_imports[""] = current
    return [(node, op, made) for node, op, made in zip(changed, builders, results, strict=True) if made is not None]


def _can_stay(work: Workspace, function: ir.Function, opset: int) -> bool:
    plans = _plan(work, list(graphs.walk(function)), function.opset_imports.get("", work.opset), opset)
    graphs.detach(node for _, op, _ in plans or () for node in op.nodes)
    return plans == []


def _inline(work: Workspace, stale: set[ir.OperatorIdentifier]) -> Iterator[Change]:
    """Inline the calls of these functions, and of those that reach them."""
    functions = work.model.functions
    while callers := {key for key, body in functions.items() if _calls(body, stale)} - stale:
        stale = stale | callers
    while calls := _calls(work.model.graph, stale):
        for call in calls:
            op = Builder(work)
            replacements = {old: new.value for old, new in inlined(op, call).items()}
            work.splice(call, op.nodes, replacements)
            yield Change(graphs.label(call), "inlined", graphs.operator(call))
    work.learn()


def _calls(body: ir.Graph | ir.Function, functions: set[ir.OperatorIdentifier]) -> list[ir.Node]:
    return [node for node in graphs.walk(body) if node.op_identifier() in functions]
