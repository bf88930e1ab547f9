"""Runs versions of a model on the inputs that the original ran on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.checks.child import ChildError, ChildTimeout
from polyfix.checks.half import agreement
from polyfix.checks.verify import Runnable, Verifier, describe
from polyfix.errors import PolyfixError
from polyfix.files import Draft
from polyfix.fp16.probes import Probes
from polyfix.fp16.rounding import rounded
from polyfix.fp16.units import Layout
from polyfix.progress import Progress
from polyfix.report.record import OutputError
from polyfix.report.tally import Tally

# Of the norm of each output, in each run. That is a cosine of at least 0.99995.
MAX_ERROR = 0.01
# Of the norm of each row, such as one token's vector, or of the usual norm if that is larger.
MAX_ROW_ERROR = 0.03
_SHORTEST_ROW = 32


class Trials:
    """`folder` holds the weights of the FP32 model, if they are external."""

    def __init__(self, verifier: Verifier, folder: Path, progress: Progress) -> None:
        self.verifier, self._folder, self._progress = verifier, folder, progress
        self.count = 0
        self.error = 0.0  # these two are of the last trial that passed
        self.outputs: list[OutputError] = []

    def _outputs(self, model: ir.Model, path: Path) -> Iterator[list[Any]]:
        try:
            yield from self.verifier.replay(Runnable.of(model, path))
        except ChildTimeout as error:
            raise PolyfixError(f"A trial for --fp16 did not finish: {error}.") from None

    def peaks(self, layout: Layout) -> dict[ir.Value, float]:
        probes, path = Probes(layout), self._folder / "probes.onnx"
        path.write_bytes(ir.serde.serialize_model(probes.model).SerializeToString())
        peaks = np.max([outputs[0] for outputs in self._outputs(probes.model, path)], axis=0)
        path.unlink()
        return dict(zip(probes.values, peaks.tolist(), strict=True))

    def fault(self, model: ir.Model) -> str | None:
        """How the outputs differ from the original's when each FP16 tensor is rounded, if they do."""
        self.count += 1
        twin, names = rounded(model), [value.name or "" for value in model.graph.outputs]
        tallies, worst = {name: Tally(name) for name in names if name not in self.verifier.random}, 0.0
        with Draft(twin, self._folder / "trial.onnx", self._progress, external=True) as draft:
            try:
                for run, outputs in zip(self.verifier.runs, self._outputs(twin, draft.path), strict=True):
                    for name, want, got in zip(names, run.outputs, outputs, strict=True):
                        if name in tallies:
                            tallies[name].add(want, got)
                            error, fault = _distance(want, got)
                            if fault:
                                return f"with {describe(run.feed)}, for the output '{name}', {fault}"
                            worst = max(worst, error)
            except ChildError as error:
                return f"the model does not run: {error}"
        self.error, self.outputs = worst, [tally.result() for tally in tallies.values()]
        return None


def _distance(want: Any, got: Any) -> tuple[float, str]:
    """Integers may differ in a few places, since rounding decides a near tie otherwise."""
    if isinstance(want, list):
        if len(want) != len(got):
            return 0, "the sequences differ in length"
        parts: Sequence[tuple[float, str]] = [*map(_distance, want, got)]
        return max(parts, key=lambda part: (bool(part[1]), part[0]), default=(0, ""))
    want, got = np.asarray(want), np.asarray(got)
    if want.dtype.kind in "OUS":
        return 0, "" if np.array_equal(want, got) else "the values differ"
    if want.dtype.kind == "b" or "int" in want.dtype.name:
        found = agreement(want, got.astype(want.dtype) if want.dtype == np.uint64 else got, has_steps=True)
        return found.error, found.fault
    want, got = want.astype(np.float64), got.astype(np.float64)
    size = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    scale = size if 0 < size < 1 else 1  # so that an output does not pass merely by being small
    found = agreement(want / scale, got / scale)
    if found.fault or found.error > MAX_ERROR:
        return found.error, found.fault or f"the relative error is {found.error:.2g}"
    worst = _row_error(want, got)
    return found.error, f"the relative error of one row is {worst:.2g}" if worst > MAX_ROW_ERROR else ""


def _row_error(want: np.ndarray, got: np.ndarray) -> float:
    if not want.size or want.ndim < 2 or want.shape[-1] < _SHORTEST_ROW:
        return 0
    a, b = (np.where(np.isfinite(want), x, 0) for x in (want, got))
    norms = np.linalg.norm(a, axis=-1)
    usual = np.sqrt(np.mean(np.square(norms)))
    return float(np.max(np.linalg.norm(a - b, axis=-1) / np.maximum(norms, usual))) if usual else 0
