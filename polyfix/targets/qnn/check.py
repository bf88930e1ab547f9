"""Compiles the fixed model for the QNN HTP and runs it on the simulator, which gets some accepted graphs wrong."""

from __future__ import annotations

import bisect
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.facts import Fact
from polyfix.facts.fact import declare
from polyfix.files.inputs import Feed
from polyfix.ir import cuts, graphs
from polyfix.ir.provenance import origin
from polyfix.progress import Progress
from polyfix.report import Blocker, Check, Outcome, wording
from polyfix.rewrite.rewriter import blocker_at
from polyfix.targets.qnn import stretches
from polyfix.targets.qnn.accuracy import Yardstick
from polyfix.targets.qnn.bench import Arrays, Bench, Refusals
from polyfix.targets.qnn.search import Search, Version
from polyfix.verify.child import CPU_WORKER, Child, ChildError, ChildTimeout
from polyfix.verify.compiler import Verdict, not_confirmed
from polyfix.verify.runs import Runnable

_ENOUGH_SECONDS = 60
_COMPILED = "QNN HTP compiled it with CPU fallback off"
_REFUSED = "QNN HTP refuses the model, for a reason that no rule knows."
_WRONG = "The HTP simulator compiles the model and computes something else."
HTP_WORKER = "polyfix.targets.qnn.worker"


def confirm(work: Workspace, path: Path, feeds: Sequence[Feed], progress: Progress, searches: bool = False) -> Verdict:
    """On `feeds` the fixed model is known to equal the original on the CPU, so it is what the simulator is held to.

    If it `searches`, the verdict may be on a more accurate version of the model, which its `coarse` describes.
    """
    progress.step("Compiling for the HTP simulator")
    timeout = work.options.timeout
    with Child(HTP_WORKER, timeout, progress) as htp, Child(CPU_WORKER, timeout, progress) as cpu:
        try:
            htp.call("start")
        except ChildError as error:
            return not_confirmed(f"QNN HTP did not start: {error}")
        ports = Runnable.of(work.model, path)
        feeds = [*map(ports.adapt, feeds)] if work.options.check == "build" else []
        if work.options.data is None:  # the user's own data is rounded on the device too, so that error counts
            feeds = [*map(as_half, feeds)]
        try:
            return _Trial(work, Bench(path, htp, cpu, progress)).verdict(feeds, searches)
        except ChildTimeout as error:
            blocker = Blocker("compiler", "QNN HTP did not finish.", "", detail=f"{error}.", advice="Raise --timeout.")
            return Verdict(Check("compiler", Outcome.FAILED, f"QNN HTP: {error}."), [blocker], timed_out=True)


def as_half(feed: Feed) -> Feed:
    """With the floats that FP16 can hold rounded to it, so that both sides start from the same numbers."""

    def rounded(array: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            half = array.astype(np.float16)
        return np.where(np.isfinite(half) & (np.abs(array) >= 2.0**-14), half, array).astype(array.dtype)

    return {k: rounded(v) if isinstance(v, np.ndarray) and v.dtype.kind == "f" else v for k, v in feed.items()}


class _Trial:
    def __init__(self, work: Workspace, bench: Bench) -> None:
        self._work, self._bench, self._progress = work, bench, bench.progress
        self._nodes = list(work.model.graph)

    def verdict(self, feeds: Sequence[Feed], searches: bool) -> Verdict:
        bench = self._bench
        if refusals := bench.compile(bench.path):
            return self._refused(refusals)
        if not feeds:
            return Verdict(Check("compiler", Outcome.PASSED, f"{_COMPILED}; the simulator did not run it."), built=True)
        self._progress.step("Running the HTP simulator")
        try:
            expected = bench.expected(feeds)
        except ChildError as error:
            detail = f"{_COMPILED}; its outputs were not compared, since it does not run on the CPU: {error}"
            return Verdict(Check("compiler", Outcome.PASSED, detail), built=True)
        try:
            results = list(self._runs(feeds))
        except ChildTimeout:
            raise
        except ChildError as error:
            culprit = self._first(lambda part, path: self._fails(part, path, feeds[0]))
            return _wrong(culprit, f"the run fails: {error}.{_goes_wrong(culprit)}", "Change this part at export.")
        yardstick = Yardstick(self._work, bench, feeds[: len(results)], expected[: len(results)])
        version = Version(self._work, yardstick.judge(results))
        version = Search(version, bench, yardstick).best() if searches else version
        verdict = (self._explained if version.accuracy.fault else _passed)(version, yardstick)
        runs = [*zip(yardstick.feeds, version.accuracy.results, strict=True)]
        return replace(verdict, runs=runs, errors=yardstick.tallies(version.accuracy.results), coarse=version.coarse)

    def _runs(self, feeds: Sequence[Feed]) -> Iterator[Arrays]:
        """The feeds have the same shapes, so on a model that takes the simulator minutes one of them will do."""
        start = time.monotonic()
        for feed in feeds:
            yield self._bench.htp.call("run", feed)
            if time.monotonic() - start > _ENOUGH_SECONDS:
                return

    def _explained(self, version: Version, yardstick: Yardstick) -> Verdict:
        """The verdict on wrong outputs, with the node whose own error stands out."""
        accuracy, culprit, where = version.accuracy, None, ""
        if not version.is_cut_short:
            self._progress.step("Looking for the node at fault")
            with contextlib.suppress(ChildError):
                culprit, error = stretches.worst_stretch(
                    version.work, self._bench, yardstick.feeds[accuracy.faulty_run]
                )
                where = f"{_goes_wrong(culprit)} On the CPU's inputs, that is {error:.1e} off." if culprit else ""
        if not yardstick.is_ideal_wrong:
            advice = "The HTP's kernel is at fault, and not the model. Export this part with other operators."
        elif yardstick.is_quantized:
            advice = "The model is quantized too coarsely. Fix the float model, and then quantize it with more bits."
        else:
            advice = "FP16 itself is too coarse here: it has three digits, and ends at 65,504. Scale the values down."
            advice += " Real inputs (--load-inputs) may fare better." * (self._work.options.data is None)
        measured = f"{accuracy.fault}. Over all runs, the relative error is {accuracy.error:.1e}.{version.remark}"
        measured += f" {yardstick}{where}"
        return _wrong(culprit, measured, advice)

    def _fails(self, part: ir.Model, path: Path, feed: Feed) -> bool:
        if self._bench.compile(path):
            return False
        try:
            self._bench.htp.call("run", Runnable.of(part, path).adapt(feed))
        except ChildError:
            return True
        return False

    def _refused(self, refusals: Refusals) -> Verdict:
        crashed, named = self._bench.has_crashed, {node.name: node for node in graphs.walk(self._nodes) if node.name}
        found = [(named.get(name), operator, message) for name, operator, message in refusals]
        if not any(node for node, _, _ in found) and not self._work.facts.has_dynamic_inputs:
            _, operator, message = found[0]
            culprit = self._first(lambda _, path: any(each[1] == operator for each in self._bench.compile(path)))
            found = [(culprit, operator, message)]
        advice = "Change this part at export."
        blockers = [
            blocker_at(node, "compiler", _REFUSED, " ".join(message.split()), advice)
            if node
            else Blocker("compiler", _REFUSED, "", operator, " ".join(message.split()), advice)
            for node, operator, message in found
        ]
        check = Check("compiler", Outcome.FAILED, f"QNN HTP refuses it: {blockers[0].detail}")
        return Verdict(check, blockers, crashed=crashed)

    def _first(self, is_bad: Callable[[ir.Model, Path], bool]) -> ir.Node | None:
        """The node with which the model's beginning turns bad, by bisection."""
        self._progress.step("Looking for the node at fault")

        def ends_badly(count: int) -> bool:
            with contextlib.suppress(ChildError), self._bench.saved(part := self._beginning(count)) as path:
                return is_bad(part, path)
            return False

        index = bisect.bisect_left(range(1, len(self._nodes)), True, key=ends_badly)
        return self._nodes[index] if self._nodes else None

    def _beginning(self, count: int) -> ir.Model:
        """The first nodes as a model, whose outputs are all that the later ones read."""
        kept, facts = set(self._nodes[:count]), self._work.facts
        results = (value for node in self._nodes[:count] for value in node.outputs)
        needed = (value for value in results if value.is_graph_output() or not kept.issuperset(value.consumers()))
        outputs = [value for value in needed if facts[value].dtype is not None and not facts[value].is_constant]
        part, _ = cuts.extract(self._work.model, self._nodes[:count], outputs)
        for value, port in zip(outputs, part.graph.outputs, strict=True):
            declare(port, Fact(facts[value].dtype))
        return part


def _passed(version: Version, yardstick: Yardstick) -> Verdict:
    is_random = any(bound.is_random for bound in yardstick.bounds)
    how = f"a relative error of {version.accuracy.error:.1e}" + ", and the right shapes where it is random," * is_random
    runs = wording.count(len(yardstick.feeds), "run")
    detail = f"{_COMPILED}, and the simulator gave {how} in {runs}.{version.remark} {yardstick}"
    return Verdict(Check("compiler", Outcome.PASSED, detail), built=True)


def _goes_wrong(culprit: ir.Node | None) -> str:
    return "" if culprit is None else f" It goes wrong at {graphs.operator(culprit)} '{origin(culprit)}'."


def _wrong(culprit: ir.Node | None, detail: str, advice: str) -> Verdict:
    blocker = blocker_at(culprit, "compiler", _WRONG, detail, advice, misread=True)
    check = Check("compiler", Outcome.FAILED, f"On the HTP simulator, {detail} {advice}")
    return Verdict(check, [blocker], built=True, miscomputed=True)
