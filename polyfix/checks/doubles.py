"""Tells of the DOUBLE tensors that TensorRT-RTX narrows by itself."""

from __future__ import annotations

import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Workspace
from polyfix.report import Check, Outcome


def narrowed_by_parser(work: Workspace) -> list[Check]:
    """A check that did not run, if the fixed model keeps DOUBLE: no comparison saw what the engine computes."""
    if not work.target.within("rtx") or ir.DataType.DOUBLE not in work.facts.types():
        return []
    main = work.model.graph

    def is_double(value: ir.Value) -> bool:
        return work.facts[value].dtype is ir.DataType.DOUBLE

    ports = [f"'{v.name}'" for v in dict.fromkeys((*graphs.fed_inputs(main), *main.outputs)) if is_double(v)]
    if not ports and not any(is_double(value) for node in graphs.walk(main) for value in node.outputs):
        return []
    binding = f", and the engine takes and gives {', '.join(ports)} as FLOAT" if ports else ""
    detail = f"The model keeps DOUBLE, which TensorRT-RTX computes as FLOAT{binding}."
    return [Check("double", Outcome.NOT_RUN, f"{detail} --enable narrow-double writes and compares that form.")]
