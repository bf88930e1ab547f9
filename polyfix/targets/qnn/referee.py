"""Judges the outputs of a device or of the simulator as the check does, so that `run` passes what the check passed."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from polyfix.files import Draft
from polyfix.files.inputs import Feed
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.rewrite.recipe import Recipe
from polyfix.targets.catalog import choose_target
from polyfix.targets.qnn.accuracy import MAX_ERROR, Yardstick, lost_nan
from polyfix.targets.qnn.bench import Bench
from polyfix.targets.qnn.check import HTP_WORKER
from polyfix.verify import reach
from polyfix.verify.child import CPU_WORKER, Child
from polyfix.verify.runs import Runnable
from polyfix.verify.sameness import Bound, agreement


class Referee:
    def __init__(self, source: Path | onnx.ModelProto) -> None:
        self._recipe = Recipe(source, choose_target("qnn-htp"), Options(), Progress())
        work = self._recipe.start().work
        names = [value.name or "" for value in work.model.graph.outputs]
        self._bounds = dict(zip(names, reach.half_bounds(work.learn(), Bound(half=MAX_ERROR)), strict=True))

    def faults(
        self, feed: Feed | None, wanted: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray]
    ) -> dict[str, str]:
        """For each of the model's outputs in `found`, what is wrong with it, or "". Ideal FP16 needs the `feed`."""
        faults = {
            name: agreement(wanted[name], found[name], self._bounds[name]).fault
            for name in found
            if name in self._bounds
        }
        if any(faults.values()) and feed is not None and self._bounds.keys() <= wanted.keys():
            wrong = self._beyond_rounding(feed, wanted, found)
            faults = {name: fault * (name in wrong) for name, fault in faults.items()}
        return {name: fault or lost_nan(wanted[name], found[name]) for name, fault in faults.items()}

    def _beyond_rounding(
        self, feed: Feed, wanted: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray]
    ) -> set[str]:
        expected = [wanted[name] for name in self._bounds]
        results = [found.get(name, wanted[name]) for name in self._bounds]
        work, progress = self._recipe.start().work, self._recipe.progress
        with (
            tempfile.TemporaryDirectory(prefix="polyfix-") as folder,
            Draft(work.model, Path(folder, "model.onnx")) as draft,
            Child(CPU_WORKER, Options.timeout, progress) as cpu,
        ):
            work.learn()
            bench = Bench(draft.path, Child(HTP_WORKER, Options.timeout, progress), cpu, progress)
            yardstick = Yardstick(work, bench, [Runnable.of(work.model, draft.path).adapt(feed)], [expected])
            return {name for _, name, _ in yardstick.faults([results])}
