"""Cuts a model at its quantizers, so that each stretch between them can be compared alone.

A quantizer turns a difference in the last bit into a whole step, and later layers spread it. The outputs of two right
models can then be far apart. If each quantizer gets the original's values, no difference is amplified.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from polyfix import graphs
from polyfix.checks.child import ChildError
from polyfix.checks.difference import difference
from polyfix.checks.verify import Runnable, Verifier
from polyfix.files import Draft, load_model
from polyfix.report.tally import Tally
from polyfix.report.wording import count

_QUANTIZING = {
    *("DynamicQuantizeLinear", "QuantizeLinear"),
    *(f"com.microsoft::{name}" for name in ("DynamicQuantizeMatMul", "QuantizeLinear")),
}


def amplification(verifier: Verifier, path: Path, tolerance: float, scratch: Path) -> str | None:
    """Why the outputs differ, if they and each quantizer's input are right given the original's quantized tensors."""
    assert verifier.original is not None
    original, fixed = load_model(verifier.original.path), load_model(path)
    outputs = [value.name or "" for value in original.graph.outputs]
    whole = Runnable.of(fixed, path)
    if verifier.random or not (cuts := _cuts(original, fixed)):
        return None
    try:
        _expose(original, cuts)
        with Draft(original, scratch / "exposed.onnx") as draft:
            wanted = list(verifier.replay(Runnable.of(original, draft.path)))
        ports = _sever(fixed, cuts, [ir.DataType.from_numpy(array.dtype) for array in wanted[0][len(outputs) :]])
        forced = [dict(zip(ports, arrays[len(outputs) :], strict=True)) for arrays in wanted]
        with Draft(fixed, scratch / "severed.onnx") as draft:
            for want, got in zip(wanted, verifier.replay(Runnable.of(fixed, draft.path), forced), strict=True):
                if any(difference(*pair, tolerance) for pair in zip(want, got, strict=True)):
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
        f"the original's values at {count(len(cuts), 'quantizer')}, each stretch of the model agrees. A quantizer "
        "turns a difference in the last bit into a whole step, and later layers spread it.\n"
        "Fix the model before it is quantized, or pass --no-verify and check the accuracy on your own task"
    )


def _computed(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name: value for node in model.graph for value in node.outputs if value.name}


def _cuts(original: ir.Model, fixed: ir.Model) -> list[str]:
    """The tensors that the original's main graph quantizes, and that both models compute."""
    shared = _computed(original).keys() & _computed(fixed).keys()
    inputs = (node.inputs[0] for node in original.graph if graphs.operator(node) in _QUANTIZING)
    return list(dict.fromkeys(value.name for value in inputs if value and value.name and value.name in shared))


def _expose(model: ir.Model, cuts: Sequence[str]) -> None:
    """Add these tensors to the outputs."""
    values, names = _computed(model), graphs.value_names(graphs.all_graphs(model))
    for cut in cuts:
        node = ir.Node("", "Identity", [values[cut]], outputs=[ir.Value(name=names.claim(cut))])
        model.graph.append(node)
        model.graph.outputs.append(node.outputs[0])


def _sever(model: ir.Model, cuts: Sequence[str], types: Sequence[ir.DataType]) -> list[str]:
    """Expose these tensors, and give their readers new inputs in their place. Returns the names of those."""
    values, names = _computed(model), graphs.value_names(graphs.all_graphs(model))
    ports = [names.claim(cut) for cut in cuts]
    for cut, port, dtype in zip(cuts, ports, types, strict=True):
        model.graph.inputs.append(given := ir.Value(name=port, type=ir.TensorType(dtype)))
        for reader, index in list(values[cut].uses()):
            reader.replace_input_with(index, given)
    _expose(model, cuts)
    return ports
