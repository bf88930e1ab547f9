"""The blockers for a narrowing that does not hold, or that may not."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.report import Blocker
from polyfix.rewrite.rewriter import blocker_at
from polyfix.verify.values.domain import Domain, told
from polyfix.verify.values.kinds import Kind, Narrowing

LIMITS = UNKNOWN, TOO_LARGE = "values-unknown", "values-do-not-fit"

_CAUSES = {
    Narrowing.INT64: "The target computes integers in 32 bits or fewer",
    Narrowing.DOUBLE: "The target computes DOUBLE as FLOAT, which has seven digits",
    Narrowing.HTP: "The HTP computes in FP16, which has three digits and ends at 65,504",
    Narrowing.FP16: "FP16 has three digits and ends at 65,504",
}
_REMEDIES = {
    Narrowing.INT64: "Do this arithmetic ahead of the model, or build with TensorRT 10 or later, which has INT64.",
    Narrowing.DOUBLE: "Do this arithmetic ahead of the model, or subtract an offset from the inputs there.",
    Narrowing.HTP: "Scale the inputs down ahead of the model.",
    Narrowing.FP16: "Scale the inputs down ahead of the model, or leave out --fp16.",
}


def blocker(narrowing: Narrowing, node: ir.Node | None, detail: str, advice: str, *, is_question: bool) -> Blocker:
    ending = (
        ", and nothing says which values the inputs hold." if is_question else ", which is too few for these values."
    )
    limit, cause = UNKNOWN if is_question else TOO_LARGE, _CAUSES[narrowing] + ending
    return blocker_at(node, limit, cause, detail, advice, misread=True)


def from_trial(
    narrowing: Narrowing, domain: Domain, model: ir.Model, node: ir.Node | None, kinds: Mapping[str, Kind], fault: str
) -> Blocker:
    """It is a question if the values that went wrong were guessed or made up, and a finding if the user gave them."""
    suspects = list(kinds) or domain.inputs(narrowing)
    names = (inputs_ahead(model, node, suspects) if node is not None else []) or suspects
    guessed = list(filter(domain.is_guessed, names))
    values = told({name: kinds[name] for name in names if name in kinds})
    source = "made-up data" if guessed else "the given values"
    listed = f" for {', '.join(map(repr, names))}" * bool(names)
    detail = f"It goes wrong on {values or source + listed}: {fault}."
    advice = f"{domain.question(guessed)} If the values are that large: {_REMEDIES[narrowing]}"
    return blocker(narrowing, node, detail, advice if guessed else _REMEDIES[narrowing], is_question=bool(guessed))


def inputs_ahead(model: ir.Model, node: ir.Node, among: Collection[str]) -> list[str]:
    """Those of these inputs whose values reach the node, or the loop or branch that it is in."""
    owner = next(each for each in model.graph if node in graphs.walk([each]))
    pending, seen = [owner], set[ir.Value]()
    for current in pending:
        fresh = set(graphs.free_values(current)) - seen if current.op_type not in ("Shape", "Size") else set()
        seen |= fresh
        pending += filter(None, (value.producer() for value in fresh))
    return [value.name or "" for value in model.graph.inputs if value in seen and value.name in among]
