"""Finds the kernels whose error reaches the outputs, and tries the model with their accurate forms.

The simulator is far slower than the CPU, so it runs at most three times here: all the kernels, each by itself, and
then one or two versions of the model. The CPU tells what each kernel's error does to the outputs.
"""

from __future__ import annotations

import bisect
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.forms.kernels import Kernel, kernels
from polyfix.ir.copy import Copy
from polyfix.report.wording import count
from polyfix.rewrite.rewriter import Rewriter
from polyfix.targets.qnn import stretches
from polyfix.targets.qnn.accuracy import Accuracy, Yardstick
from polyfix.targets.qnn.bench import Bench
from polyfix.verify.child import ChildError, ChildTimeout
from polyfix.verify.sameness import largest_change

_MAX_CPU_RUNS = 96
_MAX_FEEDS = 8
_SMALL_ELEMENTS = 2**20  # kernels with no more results than this are measured on several feeds
_LEFT_ALONE = 0.5  # the kernels that stay may together cause this share of the error that is allowed
_GAIN = 0.8  # a version with slower kernels must cut the error to this share


@dataclass(frozen=True)
class Version:
    """The fixed model, with accurate forms for the kernels in `coarse`, which `Rewriter.refine` takes."""

    work: Workspace
    accuracy: Accuracy
    coarse: Mapping[str, str] = field(default_factory=dict)
    remark: str = ""
    is_cut_short: bool = False


@dataclass(frozen=True)
class _Suspect:
    """`errors` are those of the outputs, if these kernels were the only ones to round."""

    kernels: Sequence[Kernel]
    errors: Sequence[float]

    def told(self, kernel: Kernel) -> str:
        others = f" and {count(len(self.kernels) - 1, 'neighbour')}" * (len(self.kernels) > 1)
        return f"On the simulator, the error of this {kernel}{others} moves the outputs by {max(self.errors):.1e}."


class Search:
    def __init__(self, start: Version, bench: Bench, yardstick: Yardstick) -> None:
        self._start = self._best = start
        self._bench, self._yardstick = bench, yardstick
        self._deadline = time.monotonic() + start.work.options.timeout

    def best(self) -> Version:
        """A version that the simulator has run, also if the search is cut short."""
        accuracy = self._start.accuracy
        if not accuracy.fault and self._yardstick.excess(accuracy.errors) <= 1:
            return self._start
        try:
            self._search()
        except KeyboardInterrupt:
            self._bench.htp.stop()  # Ctrl-C reaches the children too
            self._bench.cpu.stop()
            ending = "was interrupted"
        except ChildTimeout:
            ending = "ran past the time limit (--timeout)"
        except ChildError as error:
            return replace(self._best, remark=f"{self._best.remark} The search for coarse kernels failed: {error}.")
        else:
            return self._best
        remark = f"{self._best.remark} The search for coarse kernels {ending}."
        return replace(self._best, remark=remark, is_cut_short=True)

    def _step(self, message: str) -> None:
        if time.monotonic() > self._deadline:
            raise ChildTimeout
        self._bench.progress.step(message)

    def _search(self) -> None:
        yardstick = self._yardstick
        if not (found := kernels(self._start.work.facts)):
            return
        self._step(f"The error is {self._start.accuracy.error:.1e}. Measuring {count(len(found), 'kernel')}")
        is_small = sum(self._start.work.facts[v].size or 0 for each in found for v in each.results) <= _SMALL_ELEMENTS
        runs = self._worst_runs()[: min(_MAX_FEEDS, math.ceil(_MAX_CPU_RUNS / len(found))) if is_small else 1]
        effect = self._effect(found, runs)

        self._step("Following their errors to the outputs")
        size = math.ceil(len(found) * len(runs) / _MAX_CPU_RUNS)  # in a deep model, neighbours go together
        groups = (found[at : at + size] for at in range(0, len(found), size))
        suspects = sorted(
            (_Suspect(each, effect(each)) for each in groups), key=lambda each: -yardstick.excess(each.errors)
        )

        def is_enough(needed: int) -> bool:
            """The errors of the others are taken together, since they often lean one way."""
            left = [kernel for each in suspects[needed:] for kernel in each.kernels]
            return yardstick.excess(effect(left)) <= _LEFT_ALONE

        if needed := bisect.bisect_left(range(len(suspects)), True, key=is_enough):
            self._try(suspects[:needed])
        if self._best.accuracy.fault and len(harmful := [each for each in suspects if any(each.errors)]) > needed:
            self._try(harmful)

    def _effect(self, found: Sequence[Kernel], runs: Sequence[int]) -> Callable[[Sequence[Kernel]], list[float]]:
        """Measures the kernels in these runs. The result tells the outputs' errors if only some kernels had theirs."""
        work, bench, yardstick, start = self._start.work, self._bench, self._yardstick, self._start.accuracy
        ends, feeds = [value for kernel in found for value in kernel.results], [yardstick.feeds[run] for run in runs]
        pairs = stretches.measure(work, bench, {node for kernel in found for node in kernel.nodes}, set(ends), feeds)
        model, ports = _with_offsets(work, ends)
        zeros = {ports[value]: np.zeros((), pairs[value][0][0].dtype) for value in ends}
        bench.on_cpu(model, [])
        # These runs stand for all, in the measure in which they have a share of the whole error.
        pieces = enumerate(zip(start.results, yardstick.wanted, strict=True))
        sampled = yardstick.errors([got if run in runs else want for run, (got, want) in pieces])
        weights = np.divide(start.errors, np.maximum(sampled, 1e-12)).clip(1, len(yardstick.feeds))

        def effect(chosen: Sequence[Kernel]) -> list[float]:
            results, values = list(yardstick.wanted), [value for kernel in chosen for value in kernel.results]
            for at, run in enumerate(runs):
                offsets = {ports[v]: np.nan_to_num(pairs[v][1][at] - pairs[v][0][at]) for v in values}
                (results[run],) = bench.again_on_cpu([feeds[at] | zeros | offsets])
            bench.progress.beat()
            return (weights * yardstick.errors(results)).tolist()

        return effect

    def _worst_runs(self) -> list[int]:
        """Each output's furthest run comes first, then its next, and so on. A run with a fault leads."""
        wanted, accuracy = self._yardstick.wanted, self._start.accuracy
        sizes = [
            [largest_change(*pair) for pair in zip(*run, strict=True)]
            for run in zip(wanted, accuracy.results, strict=True)
        ]
        ranked = np.argsort(-np.array(sizes), axis=0, kind="stable").ravel().tolist()
        return list(dict.fromkeys([accuracy.faulty_run] * bool(accuracy.fault) + ranked))

    def _try(self, suspects: Sequence[_Suspect]) -> None:
        start, bench, yardstick = self._start, self._bench, self._yardstick
        coarse = {kernel.results[0].name or "": each.told(kernel) for each in suspects for kernel in each.kernels}
        self._step(f"Running the HTP simulator with accurate forms for {count(len(coarse), 'kernel')}")
        work = Workspace(start.work.model.clone(), start.work.target, start.work.options, start.work.profiles)
        changed = Rewriter(work).refine(coarse)
        if not changed:
            return
        with bench.saved(work.model) as path:
            accuracy = yardstick.judge(bench.on_htp(path, yardstick.feeds))
        best = self._best.accuracy
        is_closer = yardstick.excess(accuracy.errors) < _GAIN * yardstick.excess(best.errors)
        if is_closer if bool(accuracy.fault) == bool(best.fault) else best.fault:
            remark = f" It was {start.accuracy.error:.1e} before {count(changed, 'kernel')} got an accurate form."
            self._best = Version(work, accuracy, coarse, remark)


def _with_offsets(work: Workspace, values: Sequence[ir.Value]) -> tuple[ir.Model, dict[ir.Value, str]]:
    """A copy that adds a new input to each of these tensors, and the names of those inputs."""
    copy, names = Copy(work.model), {}
    for value in values:
        names[value] = copy.value_names.claim("offset")
        port = ir.Value(name=names[value], type=ir.TensorType(work.facts[value].dtype or ir.DataType.FLOAT))
        copy.model.graph.inputs.append(port)
        copy.divert(copy[value], lambda x, port=port: copy.behind(x, "Add", port), outputs=True)  # type: ignore[misc]
    return copy.model, names
