"""Finds the nodes at which ONNX Runtime departs from the specification, which the rules follow.

The fixed model then differs from what the user gets in ONNX Runtime, and no rule is at fault. `onnx.reference` stands
for the specification. It is far too slow for a whole model, so it runs only the nodes at which the two differ.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.files import Draft, load_model
from polyfix.ir import cuts, graphs
from polyfix.report import Blocker
from polyfix.rewrite.rewriter import blocker_at
from polyfix.verify import reach
from polyfix.verify.child import ChildError
from polyfix.verify.runs import ORT, REFERENCE, Runnable, Verifier
from polyfix.verify.sameness import Bound, agreement, difference

LIMIT = "runtime-departs-from-specification"
_CAUSE = "ONNX Runtime computes this node otherwise than the specification says. The fixed model follows the latter."
_ADVICE = (
    "If you rely on ONNX Runtime's result, export this part another way, such as with explicit padding. "
    "If the specification's result is the one that you want, use the written model."
)


def departures(
    verifier: Verifier, path: Path, rewritten: Collection[str], bounds: Sequence[Bound], scratch: Path
) -> list[Blocker]:
    """A blocker for each such node, if together they explain all that differs. `rewritten` has the nodes' names."""
    if verifier.original is None or verifier.runtime != ORT:
        return []
    original, fixed = load_model(verifier.original.path), load_model(path)
    cuts.forget_shapes(original)
    survivors = cuts.computed(fixed)
    # A node of an inlined function is named after the call, as "call/node".
    names = {name[:end] for name in rewritten for end, letter in enumerate(f"{name}/") if letter == "/"}
    suspects = [
        node
        for node in original.graph
        if any(graphs.label(inner) in names for inner in graphs.walk([node]))
        and any(value.name in survivors for value in node.outputs)
    ]
    try:
        faults = _compare(verifier, original, fixed, suspects, bounds, scratch) if suspects else {}
    except ChildError:
        return []
    return [_blocker(node, fault, outputs) for node, (fault, outputs) in faults.items()]


def _compare(
    verifier: Verifier,
    original: ir.Model,
    fixed: ir.Model,
    suspects: Sequence[ir.Node],
    bounds: Sequence[Bound],
    scratch: Path,
) -> dict[ir.Node, tuple[str, list[str]]]:
    """The original runs with the fixed model's results in the place of each suspect's, so no difference spreads."""
    count, survivors, outputs = len(bounds), cuts.computed(fixed), list(original.graph.outputs)
    results = [value for node in suspects for value in node.outputs if value.name in survivors]
    cuts.expose(fixed, [survivors[value.name or ""] for value in results])
    cuts.expose(probe := load_model(verifier.original.path), [cuts.computed(probe)[v.name or ""] for v in results])  # type: ignore[union-attr]
    cuts.forget_shapes(probe)
    theirs, ours = _replay(verifier, probe, scratch), _replay(verifier, fixed, scratch)
    tolerance = max(bound.tolerance for bound in bounds)
    differing = {
        value: index
        for index, value in enumerate(results, count)
        if all(isinstance(got[index], np.ndarray) for got in ours)
        and any(difference(want[index], got[index], tolerance) for want, got in zip(theirs, ours, strict=True))
    }
    reached = {value: reach.downstream(original, lambda node, v=value: v in node.outputs) for value in differing}  # type: ignore[misc]
    ports = cuts.sever(original, [*differing], [ir.DataType.from_numpy(theirs[0][i].dtype) for i in differing.values()])
    operands = [*dict.fromkeys(x for value in differing for x in graphs.free_values(value.producer()))]  # type: ignore[arg-type]
    cuts.expose(original, [*differing, *operands])
    forced = [{port.name or "": got[i] for port, i in zip(ports, differing.values(), strict=True)} for got in ours]
    faults: dict[ir.Node, tuple[str, list[str]]] = {}
    for want, got in zip(_replay(verifier, original, scratch, forced), ours, strict=True):
        pairs = zip(outputs, want, got, bounds, strict=False)
        if any(agreement(*pair).fault for output, *pair in pairs if output not in differing):
            return {}
        arrays = dict(zip(operands, want[count + len(differing) :], strict=True))
        for (value, index), own in zip(differing.items(), want[count:], strict=False):
            if (fault := difference(own, got[index], tolerance)) and (node := value.producer()):
                if difference(_by_specification(verifier, original, value, arrays, scratch), got[index], tolerance):
                    return {}
                names = [output.name or "" for output, hit in zip(outputs, reached[value], strict=True) if hit]
                faults.setdefault(node, (fault, names))
    return faults


def _replay(verifier: Verifier, model: ir.Model, scratch: Path, more: Sequence[dict] = ()) -> list[list[Any]]:
    with Draft(model.clone(), scratch / "opened.onnx") as draft:
        return list(verifier.replay(Runnable.of(model, draft.path), more))


def _by_specification(
    verifier: Verifier, model: ir.Model, result: ir.Value, arrays: dict[ir.Value, Any], scratch: Path
) -> Any:
    """One result of one node, from these operands."""
    node = result.producer()
    assert node is not None
    alone, _ = cuts.extract(model, [node], [result])
    with Draft(alone, scratch / "node.onnx") as draft:
        feed = {value.name or "": arrays[value] for value in graphs.free_values(node)}
        return verifier.run(Runnable.of(alone, draft.path), REFERENCE, feed)[0]


def _blocker(node: ir.Node, fault: str, outputs: Sequence[str]) -> Blocker:
    names = ", ".join(f"'{name}'" for name in outputs)
    detail = f"Beside ONNX Runtime's result, {fault}. That changes the output{'s' * (len(outputs) != 1)} {names}."
    return blocker_at(node, LIMIT, _CAUSE, detail, _ADVICE, misread=True)
