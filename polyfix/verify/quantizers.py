"""Cuts a model at its quantizers, so that each stretch between them can be compared alone.

A quantizer turns a difference in the last bit into a whole step, and later layers spread it. The outputs of two right
models can then be far apart. If each quantizer gets the original's values, no difference is amplified.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from polyfix.files import Draft, load_model
from polyfix.ir import cuts, graphs
from polyfix.report.tally import Tally
from polyfix.report.wording import count
from polyfix.verify.child import ChildError
from polyfix.verify.runs import Runnable, Verifier
from polyfix.verify.sameness import Bound, agreement

_QUANTIZING = {
    *("DynamicQuantizeLinear", "QuantizeLinear"),
    *(f"com.microsoft::{name}" for name in ("DynamicQuantizeMatMul", "QuantizeLinear")),
}


def amplification(verifier: Verifier, path: Path, bounds: Sequence[Bound], scratch: Path) -> str | None:
    """Why the outputs differ, if they and each quantizer's input are right given the original's quantized tensors."""
    assert verifier.original is not None
    original, fixed = load_model(verifier.original.path), load_model(path)
    outputs = [value.name or "" for value in original.graph.outputs]
    whole = Runnable.of(fixed, path)
    if verifier.random or not (names := _quantized(original, fixed)):
        return None
    before, after = ([*map(cuts.computed(model).__getitem__, names)] for model in (original, fixed))
    bounds = [*bounds, *[Bound(max(bound.tolerance for bound in bounds))] * len(names)]
    try:
        cuts.expose(original, before)
        with Draft(original, scratch / "exposed.onnx") as draft:
            wanted = list(verifier.replay(Runnable.of(original, draft.path)))
        types = [ir.DataType.from_numpy(array.dtype) for array in wanted[0][len(outputs) :]]
        ports = [port.name or "" for port in cuts.sever(fixed, after, types)]
        cuts.expose(fixed, after)
        forced = [dict(zip(ports, arrays[len(outputs) :], strict=True)) for arrays in wanted]
        with Draft(fixed, scratch / "severed.onnx") as draft:
            for want, got in zip(wanted, verifier.replay(Runnable.of(fixed, draft.path), forced), strict=True):
                if any(agreement(*each).fault for each in zip(want, got, bounds, strict=True)):
                    return None
        tallies = [Tally(name) for name in outputs]
        for run, got in zip(verifier.runs, verifier.replay(whole), strict=True):
            for tally, *pair in zip(tallies, run.outputs, got, strict=True):
                tally.add(*pair)
    except ChildError:
        return None
    errors = [tally.result() for tally in tallies]
    if any(error.unmatched for error in errors):
        return None
    worst = max(errors, key=lambda error: error.max_error / (error.max_value or 1))
    return (
        f"Quantizers amplify the rounding of the fixes: '{worst.name}', whose values reach {worst.max_value:.3g}, "
        f"differs by up to {worst.max_error:.2g} and by {worst.mean_error:.2g} on average. No rule is at fault: with "
        f"the original's values at {count(len(names), 'quantizer')}, each stretch of the model agrees. A quantizer "
        "turns a difference in the last bit into a whole step, and later layers spread it.\n"
        "Fix the model before it is quantized, or pass --no-verify and check the accuracy on your own task"
    )


def _quantized(original: ir.Model, fixed: ir.Model) -> list[str]:
    """The tensors that the original's main graph quantizes, and that both models compute."""
    shared = cuts.computed(original).keys() & cuts.computed(fixed).keys()
    inputs = (node.inputs[0] for node in original.graph if graphs.operator(node) in _QUANTIZING)
    return list(dict.fromkeys(value.name for value in inputs if value and value.name and value.name in shared))
