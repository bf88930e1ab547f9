"""Which narrowings a run has, and what each one's trial adds to the report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Workspace
from polyfix.report import Check, Fix
from polyfix.report.record import ValueRange
from polyfix.values.kinds import Narrowing

T = ir.DataType
# The rules that write a narrowing into the model. They are left out where one does not hold.
WRITTEN_BY = {Narrowing.INT64: "narrow-int64-ports", Narrowing.DOUBLE: "narrow-double"}


def expected(work: Workspace) -> list[Narrowing]:
    """Those that the target or the options may bring to this model."""
    has_32_bits, is_htp = work.target.within("trt<9 qnn"), work.target.within("qnn")
    found = [Narrowing.INT64] * has_32_bits + [Narrowing.DOUBLE] * _mentions_double(work.model)
    return found + [Narrowing.HTP] * is_htp + [Narrowing.FP16] * work.options.fp16


def _mentions_double(model: ir.Model) -> bool:
    """It is far quicker than learning each value's type."""
    for graph in graphs.all_graphs(model):
        if any((value.const_value or value).dtype == T.DOUBLE for value in graphs.own_values(graph)):
            return True
        for node in graph:
            for name, attribute in node.attributes.data.items():
                is_tensor = attribute.type is ir.AttributeType.TENSOR and not attribute.is_ref()
                named = attribute.value if name in ("dtype", "output_datatype", "to") else None
                if (attribute.value.dtype if is_tensor else named) == T.DOUBLE:
                    return True
    return False


def is_present(narrowing: Narrowing, work: Workspace, fixes: Sequence[Fix]) -> bool:
    """Whether the fixed model has anything that the narrowing touches."""
    if any(fix.rule == WRITTEN_BY.get(narrowing) for fix in fixes):
        return True
    integers = {T.INT32, T.INT64} if work.target.within("qnn") else {T.INT64}
    types = {Narrowing.INT64: integers, Narrowing.DOUBLE: {T.DOUBLE}, Narrowing.HTP: {T.FLOAT}}.get(narrowing, set())
    return any(
        fact.dtype in types and not fact.is_constant
        for node in graphs.walk(work.model.graph)
        for fact in map(work.facts.get, filter(None, (*node.inputs, *node.outputs)))
    )


def with_bindings(check: Check, work: Workspace) -> Check:
    """TensorRT-RTX narrows DOUBLE by itself, so the engine's inputs and outputs are not the declared ones."""
    main = work.model.graph
    ports = [
        v.name for v in dict.fromkeys((*graphs.fed_inputs(main), *main.outputs)) if work.facts[v].dtype is T.DOUBLE
    ]
    if check.name != "double" or not ports or not work.target.within("rtx"):
        return check
    remark = f"The engine takes and gives {', '.join(map(repr, ports))} as FLOAT; --enable narrow-double declares that."
    return replace(check, detail=f"{check.detail} {remark}")


def merged(earlier: Iterable[ValueRange], new: Iterable[ValueRange]) -> list[ValueRange]:
    return list({(each.input, each.narrowing): each for each in (*earlier, *new)}.values())
