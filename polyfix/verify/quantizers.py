"""Cuts a model at its quantizers, so that each stretch between them can be compared alone.

A quantizer turns a difference in the last bit into a whole step, and later layers spread it. The outputs of two right
models can then be far apart. If each quantizer gets the original's values, no difference is amplified.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.files import Draft, load_model
from polyfix.ir import cuts, graphs
from polyfix.report import Check, Outcome
from polyfix.report.record import OutputError
from polyfix.report.tally import Tally
from polyfix.report.wording import count
from polyfix.rules.quantized.zero_points import FOLD
from polyfix.verify.child import ChildError
from polyfix.verify.ideal import without_rounding
from polyfix.verify.runs import Runnable, Verifier
from polyfix.verify.sameness import Bound, agreement

_QUANTIZING = {
    *("DynamicQuantizeLinear", "QuantizeLinear"),
    *(f"com.microsoft::{name}" for name in ("DynamicQuantizeMatMul", "QuantizeLinear")),
}
# Two models that are each within the noise of the unrounded one, in directions of their own, are this far apart.
_INDEPENDENT = math.sqrt(2)


def amplification(verifier: Verifier, path: Path, bounds: Sequence[Bound], scratch: Path) -> str | None:
    """Why the outputs differ, if they and each quantizer's input are right given the original's quantized tensors."""
    try:
        cut, fault = _compare_stretches(verifier, path, bounds, scratch)
        errors = [] if fault else _errors(verifier, list(verifier.replay(_runnable(path))))
    except ChildError:
        return None
    if fault or any(error.unmatched for error in errors):
        return None
    worst = max(errors, key=lambda error: error.max_error / (error.max_value or 1))
    return (
        f"Quantizers amplify the rounding of the fixes: '{worst.name}', whose values reach {worst.max_value:.3g}, "
        f"differs by up to {worst.max_error:.2g} and by {worst.mean_error:.2g} on average. No rule is at fault: with "
        f"the original's values at {count(cut, 'quantizer')}, each stretch of the model agrees. A quantizer "
        "turns a difference in the last bit into a whole step, and later layers spread it.\n"
        "Fix the model before it is quantized, or pass --no-verify and check the accuracy on your own task"
    )


def within_noise(verifier: Verifier, path: Path, bounds: Sequence[Bound], scratch: Path) -> Check:
    """For a model whose sums round otherwise ahead of quantizers. It sets the verifier's `errors`.

    Each stretch must agree as closely as any other fix, which is what finds a fault. And the outputs may be no further
    from the original's than another draw of the quantizers' rounding would put them.
    """
    assert verifier.original is not None
    try:
        cut, fault = _compare_stretches(verifier, path, bounds, scratch)
        if fault:
            return Check("outputs", Outcome.FAILED, fault)
        fixed = list(verifier.replay(_runnable(path)))
        with Draft(model := without_rounding(load_model(verifier.original.path)), scratch / "unrounded.onnx") as draft:
            unrounded = list(verifier.replay(Runnable.of(model, draft.path)))
    except ChildError as failure:
        return Check("outputs", Outcome.FAILED, f"a model does not run: {failure}")
    verifier.errors, worst = _errors(verifier, fixed), 0.0
    for index, (error, bound) in enumerate(zip(verifier.errors, bounds, strict=True)):
        wanted, got, ideal = (
            [run[index] for run in runs] for runs in ([r.outputs for r in verifier.runs], fixed, unrounded)
        )
        if any(agreement(*pair, bound).fault for pair in zip(wanted, got, strict=True)):
            moved, noise = _distance(wanted, got), _distance(wanted, ideal)
            share = 1 if moved == noise else moved / noise if noise else math.inf
            if share > _INDEPENDENT:
                return Check(
                    "outputs", Outcome.FAILED, f"it moves '{error.name}' by {share:.2g} times the quantizers' noise"
                )
            worst = max(worst, share)
    detail = (
        f"NOT equal: they move by {worst:.2g} times the noise of the model's own quantizers, in "
        f"{count(len(verifier.runs), 'run')}. Given the original's values at its {count(cut, 'quantizer')}, each "
        f"stretch between them agrees. --disable {FOLD} keeps every bit, and loses the INT8 kernels."
    )
    return Check("outputs", Outcome.PASSED, detail)


def _runnable(path: Path) -> Runnable:
    return Runnable.of(load_model(path), path)


def _compare_stretches(verifier: Verifier, path: Path, bounds: Sequence[Bound], scratch: Path) -> tuple[int, str]:
    """The number of cuts, and the first difference. It holds the inner tensors of one run at a time."""
    assert verifier.original is not None
    original, fixed = load_model(verifier.original.path), load_model(path)
    outputs = [value.name or "" for value in original.graph.outputs]
    if verifier.random or not (names := _quantized(original, fixed)):
        return 0, "it changes the outputs, and the model cannot be cut at its quantizers"
    before, after = ([*map(cuts.computed(model).__getitem__, names)] for model in (original, fixed))
    bounds = [*bounds, *[Bound(max(bound.tolerance for bound in bounds))] * len(names)]
    cuts.expose(original, before)
    with contextlib.ExitStack() as files:
        exposed = Runnable.of(original, files.enter_context(Draft(original, scratch / "exposed.onnx")).path)
        severed = None
        for run in verifier.runs:
            wanted = verifier.run(exposed, verifier.runtime, run.feed)
            inner = wanted[len(outputs) :]
            if severed is None:
                types = [ir.DataType.from_numpy(array.dtype) for array in inner]
                ports = [port.name or "" for port in cuts.sever(fixed, after, types)]
                cuts.expose(fixed, after)
                severed = Runnable.of(fixed, files.enter_context(Draft(fixed, scratch / "severed.onnx")).path)
            found = verifier.run(severed, verifier.runtime, run.feed | dict(zip(ports, inner, strict=True)))
            for name, *each in zip([*outputs, *names], wanted, found, bounds, strict=True):
                if fault := agreement(*each).fault:
                    return len(
                        names
                    ), f"it changes '{name}', even given the original's values at each quantizer: {fault}"
    return len(names), ""


def _errors(verifier: Verifier, found: Sequence[Sequence[Any]]) -> list[OutputError]:
    tallies = [Tally(name or "") for name in verifier.output_names]
    for run, outputs in zip(verifier.runs, found, strict=True):
        for tally, *pair in zip(tallies, run.outputs, outputs, strict=True):
            tally.add(*pair)
    return [tally.result() for tally in tallies]


def _distance(wanted: Sequence[Any], found: Sequence[Any]) -> float:
    """The norm of the difference, over all runs. Indices and labels are 1 apart wherever they differ."""
    total = 0.0
    for want, got in zip(wanted, found, strict=True):
        if not isinstance(want, np.ndarray) or want.shape != np.shape(got):
            return math.inf
        differs = (want != got) & ((want == want) | (got == got))  # NaN is the same as NaN
        is_amount = want.dtype.kind == "f" or want.itemsize == 1
        total += np.square(want[differs].astype(np.float64) - got[differs]).sum() if is_amount else differs.sum()
    return math.inf if math.isnan(total) else math.sqrt(total)


def _quantized(original: ir.Model, fixed: ir.Model) -> list[str]:
    """The tensors that the original's main graph quantizes, and that both models compute."""
    shared = cuts.computed(original).keys() & cuts.computed(fixed).keys()
    inputs = (node.inputs[0] for node in original.graph if graphs.operator(node) in _QUANTIZING)
    return list(dict.fromkeys(value.name for value in inputs if value and value.name and value.name in shared))
