"""Runs versions of a model on the inputs that the original ran on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.files import Draft
from polyfix.files.inputs import Feed
from polyfix.passes.fp16.units import Layout
from polyfix.progress import Progress
from polyfix.verify.child import ChildError, ChildTimeout
from polyfix.verify.fp16.probes import Probes
from polyfix.verify.runs import Runnable, Verifier


class Trials:
    def __init__(self, verifier: Verifier, scratch: Path, progress: Progress) -> None:
        self.verifier, self._scratch, self._progress = verifier, scratch, progress

    @contextlib.contextmanager
    def runnable(self, model: ir.Model) -> Iterator[Runnable]:
        """This consumes the model, as a `Draft` does."""
        with Draft(model, self._scratch / "trial.onnx", self._progress, external=True) as draft:
            yield Runnable.of(model, draft.path)

    def peaks(self, layout: Layout, groups: Sequence[Sequence[Feed]]) -> list[dict[ir.Value, float]]:
        """For each group of feeds, the largest magnitude of each tensor. The first feed of each must run."""
        probes, found = Probes(layout), []
        with self.runnable(probes.model) as runnable:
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
