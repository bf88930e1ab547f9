"""What a model is made of, and all that the target's tables hold against it as it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.facts import NodeView
from polyfix.facts.fact import declared_type
from polyfix.ir import graphs
from polyfix.report import Blocker
from polyfix.report.record import Overview, Port
from polyfix.rewrite.rewriter import as_blocker
from polyfix.targets.target import Target


def overview(model: ir.Model, target: Target) -> Overview:
    operators = Counter(graphs.operator(node) for graph in graphs.all_graphs(model) for node in graph)
    return Overview(
        f"{model.producer_name or ''} {model.producer_version or ''}".strip(),
        model.ir_version,
        dict(sorted(model.opset_imports.items())),
        _opset_note(model, target),
        [*map(_port, graphs.fed_inputs(model.graph))],
        [*map(_port, model.graph.outputs)],
        dict(operators.most_common()),
    )


def _opset_note(model: ir.Model, target: Target) -> str:
    opset, read = model.opset_imports.get(""), target.opsets
    if read.stop > onnx.defs.onnx_opset_version():
        note = f"No range of opsets is recorded for {target}, so each operator is judged by itself."
    else:
        where = "outside" if opset is not None and opset not in read else "within"
        note = f"{target} was written for opsets {read[0]} to {read[-1]}; this model is {where} that."
    if model.ir_version > onnx.IR_VERSION:
        return f"{note} Its IR version is past {onnx.IR_VERSION}, the newest that the installed onnx knows."
    return f"{note} No limit on the IR version is known."


def old_opset(model: ir.Model, target: Target) -> Blocker | None:
    """A newer opset than the target's stops no parser by itself."""
    opset, oldest = model.opset_imports.get("", 0), target.opsets[0]
    if not 0 < opset < oldest:
        return None
    cause, advice = f"{target} reads opsets from {oldest} on.", f"Export with opset {oldest} or later."
    return Blocker("old-opset", cause, "", detail=f"The model has opset {opset}.", advice=advice)


def _port(value: ir.Value) -> Port:
    fact = declared_type(value)
    if fact.container is not None or value.shape is None:
        return Port(value.name or "", str(fact), () if fact.container is not None else ("its rank",))
    dims = [str(dim) if isinstance(dim, int) else dim.value or "?" for dim in value.shape]
    dynamic = [
        f"axis {axis}" if text in ("?", "-1") else text
        for axis, (dim, text) in enumerate(zip(value.shape, dims, strict=True))
        if not isinstance(dim, int) or dim < 0
    ]
    return Port(value.name or "", str(fact).replace("...", ",".join(dims)), tuple(dynamic))


def refusals(work: Workspace, nodes: Iterable[ir.Node]) -> Iterator[Blocker]:
    """In all bodies, and in each call of a local function under the names that inlining it would give."""
    work.facts.learn_all(nodes)
    for node in graphs.walk(nodes):
        view, function = NodeView(node, work.facts), work.model.functions.get(node.op_identifier())
        if work.target.plugins.serves(node, work.model):
            continue
        yield from (as_blocker(refusal, node) for refusal in work.target.refusals(view))
        if node.domain and function:
            body, _ = graphs.instantiate(function, node)
            yield from refusals(work, body)
            graphs.detach(body)
