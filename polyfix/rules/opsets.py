"""Moves a model into the range of opsets that the target was written for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Builder, Change, Decline, Site, Stage, Tensor, Workspace, model_rule, rule
from polyfix.facts import NodeView, Unknown, symbolic
from polyfix.rules.support import editing, versions
from polyfix.targets.tensorrt.opsets import opset_range, resize_axes, split_num_outputs
from polyfix.targets.tensorrt.quantization import INT4_OPSET, WITH_INT4


@model_rule(Stage.AFTER, error="TensorRT supports ONNX graphs generated with at least opset 7", order=-50)
def raise_opset(work: Workspace) -> Iterator[Change]:
    """Moves the model to a later opset, where it is too old for the target or a fix needs a newer operator.

    It goes no further than needed, and past the target's range only for INT4. A local function is inlined
    only if a node of its body must be written differently. If one node has no equal in the later
    opset, the model keeps its own.
    """
    allowed = opset_range(work.target)
    reads_int4 = work.target.within(WITH_INT4)  # since 10.0, ahead of the rest of that opset
    wanted = min(work.wanted_opset, max(allowed[-1], INT4_OPSET if reads_int4 else 0))
    if wanted > work.opset and not any(work.limits.refusals(NodeView(n, work.facts)) for n in _nodes(work)):
        wanted = 0  # another rule has done without
    if 0 < work.opset < (opset := max(wanted, allowed[0])):
        yield from move_to(work, opset)


@model_rule(Stage.FINISH, order=-50)
def lower_opset(work: Workspace) -> Iterator[Change]:
    """Moves the model down to the newest opset that the target knows, and to that opset's IR version.

    If one node has no equal there, the model keeps its opset: the number alone stops no parser.
    """
    if work.opset > (opset := opset_range(work.target)[-1]):
        yield from move_to(work, opset)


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
        editing.replace(op, node, results)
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
    changed = [node for node in nodes if not node.domain and versions.differs(node.op_type, old, opset)]
    for node in changed:
        NodeView(node, work.facts).outputs  # noqa: B018 - learned now, while the opset is the node's own
    builders = [Builder(work) for _ in changed]
    current, work.model.opset_imports[""] = work.opset, opset
    try:
        results = [versions.restate(op, node, old) for op, node in zip(builders, changed, strict=True)]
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
            function, op = functions[call.op_identifier()], Builder(work)
            op.nodes, results = graphs.instantiate(function, call)
            for node in graphs.walk(op.nodes):
                node.name = work.node_names.claim(f"{graphs.label(call)}/{graphs.label(node)}")
                for value in (*node.outputs, *(v for body in graphs.bodies(node) for v in graphs.own_values(body))):
                    value.name = value.name and work.value_names.claim(value.name)
            for domain, version in function.opset_imports.items():
                work.model.opset_imports.setdefault(domain, version)
            editing.replace(op, call, [op.Identity(op.tensor(value)) for value in results[: len(call.outputs)]])
            yield Change(graphs.label(call), "inlined", graphs.operator(call))
    work.learn()


def _calls(body: ir.Graph | ir.Function, functions: set[ir.OperatorIdentifier]) -> list[ir.Node]:
    return [node for node in graphs.walk(body) if node.op_identifier() in functions]


@rule("Split", cures=split_num_outputs)
def name_split_sizes(op: Site, x: Tensor, *, axis: int, num_outputs: int) -> list[Tensor]:
    """Gives Split its sizes: ceil(length / n) for each part, and what is left for the last."""
    length = x.shape[axis]
    part = symbolic.divide(length + num_outputs - 1, num_outputs)
    return op.same(split=[*[part] * (num_outputs - 1), length - part * (num_outputs - 1)], num_outputs=None)


@rule("Resize", cures=resize_axes, order=10)
def resize_all_axes(
    op: Site, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, *, axes: list[int]
) -> list[Tensor]:
    """Gives Resize a scale or a size for every axis: 1, or the present size, for those that `axes` leaves out."""
    op.require(op.view.attr("keep_aspect_ratio_policy") == "stretch", "the aspect ratio is kept over `axes` alone")
    op.require(op.view.attr("coordinate_transformation_mode") != "tf_crop_and_resize", "it also crops")
    places = np.arange(x.rank)
    places[list(axes)] = x.rank + np.arange(len(axes))
    if sizes is not None:
        return op.same(x, None, None, op.Gather(op.Concat(op.Shape(x), sizes, axis=0), places), axes=None)
    return op.same(x, None, op.Gather(op.Concat([1] * x.rank, scales, axis=0), places), axes=None)
