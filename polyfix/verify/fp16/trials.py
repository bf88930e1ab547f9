"""Runs versions of a model on the inputs that the original ran on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.files import Draft
from polyfix.files.inputs import Feed
from polyfix.passes.fp16.units import Layout
from polyfix.progress import Progress
from polyfix.report.record import OutputError
from polyfix.verify.child import ChildError, ChildTimeout
from polyfix.verify.fp16.probes import Probes
from polyfix.verify.fp16.rounding import rounded
from polyfix.verify.runs import Run, Runnable, Verifier
from polyfix.verify.sameness import Bound

# 1% of the norm of each output, in each run, is a cosine of at least 0.99995.
BOUND = Bound(half=0.01, row=0.03, may_be_noise=False)


class Trials:
    def __init__(self, verifier: Verifier, scratch: Path, progress: Progress) -> None:
        self.verifier, self._scratch, self._progress = verifier, scratch, progress
        self.count = 0
        self.error = 0.0  # these two are of the last trial that passed
        self.outputs: list[OutputError] = []

    def peaks(self, layout: Layout, groups: Sequence[Sequence[Feed]]) -> list[dict[ir.Value, float]]:
        """For each group of feeds, the largest magnitude of each tensor. The first feed of each must run."""
        probes, found = Probes(layout), []
        with Draft(probes.model, self._scratch / "probes.onnx", self._progress) as draft:
            runnable = Runnable.of(probes.model, draft.path)
            for feeds in groups:
                rows: list[np.ndarray] = []
                for feed in feeds:
                    try:
                        rows.append(self.verifier.run(runnable, self.verifier.runtime, feed)[0])
                    except ChildTimeout as error:
                        raise PolyfixError(f"Measuring the ranges did not finish: {error}.") from None
                    except ChildError:
                        if not rows:
                            raise
                found.append(dict(zip(probes.values, np.max(rows, axis=0).tolist(), strict=True)))
        return found

    def fault(self, model: ir.Model, runs: Sequence[Run], bounds: Sequence[Bound]) -> str | None:
        """How the outputs differ from the original's when each FP16 tensor is rounded, if they do."""
        self.count += 1
        twin = rounded(model)
        with Draft(twin, self._scratch / "trial.onnx", self._progress, external=True) as draft:
            try:
                found = self.verifier.compare(Runnable.of(twin, draft.path), runs, bounds)
            except ChildError as error:
                return f"the model does not run: {error}"
        if not found.fault:
            self.error, self.outputs = found.error, self.verifier.errors
        return found.fault or None
