"""Compiles the fixed model for the QNN HTP and runs it on the simulator, which gets some accepted graphs wrong."""

from __future__ import annotations

import bisect
import contextlib
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.errors import brief
from polyfix.facts import Fact
from polyfix.facts.fact import declare
from polyfix.files.inputs import Feed
from polyfix.ir import cuts, graphs
from polyfix.ir.provenance import origin
from polyfix.progress import Progress
from polyfix.report import Blocker, Check, Outcome, wording
from polyfix.rewrite.rewriter import blocker_at
from polyfix.verify import noise, reach
from polyfix.verify.child import CPU_WORKER, Child, ChildCrash, ChildError, ChildTimeout
from polyfix.verify.compiler import Verdict, not_confirmed
from polyfix.verify.runs import ORT, Runnable
from polyfix.verify.sameness import Agreement, Bound, agreement, overall_error

Arrays = Sequence[np.ndarray]

MAX_ERROR = 0.02  # of each output's norm
# Past this relative error an output is wrong, even if each step is right and the model only amplifies the rounding.
_MOST_AMPLIFIED = 0.05
_ENOUGH_SECONDS = 60
_REFUSED = "QNN HTP refuses the model, for a reason that no rule knows."
_WRONG = "The HTP simulator compiles the model and computes something else."
_WRONG_ADVICE = "The HTP computes in FP16: three digits, up to 65,504. Real inputs (--load-inputs) may fare better."
HTP_WORKER = "polyfix.targets.qnn.worker"


def confirm(work: Workspace, path: Path, feeds: Sequence[Feed], progress: Progress) -> Verdict:
    """On `feeds` the fixed model is known to equal the original on the CPU, so it is what the simulator is held to."""
    progress.step("Compiling for the HTP simulator")
    timeout = work.options.timeout
    with Child(HTP_WORKER, timeout, progress) as htp, Child(CPU_WORKER, timeout, progress) as cpu:
        try:
            htp.call("start")
        except ChildError as error:
            return not_confirmed(f"QNN HTP did not start: {error}")
        ports = Runnable.of(work.model, path)
        halves = [as_half(ports.adapt(feed)) for feed in feeds] if work.options.check == "build" else []
        try:
            return _Trial(work, path, htp, cpu, progress).verdict(halves)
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
    def __init__(self, work: Workspace, path: Path, htp: Child, cpu: Child, progress: Progress) -> None:
        self._work, self._path, self._htp, self._cpu, self._progress = work, path, htp, cpu, progress
        self._nodes = list(work.model.graph)
        self._bounds = reach.half_bounds(work.facts, Bound(half=MAX_ERROR))
        self._is_random = any(bound.is_random for bound in self._bounds)
        has_steps = any(bound.has_steps for bound in self._bounds)
        self._inner = Bound(
            half=MAX_ERROR, has_steps=has_steps, is_random=self._is_random, saturates=True, noise=math.inf
        )
        self._crashed = False

    def verdict(self, feeds: Sequence[Feed]) -> Verdict:
        if refusals := self._compile(self._path):
            return self._refused(refusals)
        detail = "QNN HTP compiled it with CPU fallback off"
        if not feeds:
            return Verdict(Check("compiler", Outcome.PASSED, f"{detail}; the simulator did not run it."), built=True)
        self._progress.step("Running the HTP simulator")
        try:
            expected = self._on_cpu(self._path, feeds)
        except ChildError as error:
            detail += f"; its outputs were not compared, since {ORT} does not run it on the CPU: {error}"
            return Verdict(Check("compiler", Outcome.PASSED, detail), built=True)
        try:
            results = list(self._runs(feeds))
        except ChildTimeout:
            raise
        except ChildError as error:
            return self._wrong(self._trace(feeds[0])[0], f"the run fails: {error}")
        worst, remark = 0.0, ""
        for feed, wanted, outputs in zip(feeds, expected, results, strict=False):
            found = self._agreements(feed, wanted, outputs)
            worst = max(worst, *(each.error for each in found))
            pairs = zip(self._work.model.graph.outputs, found, strict=True)
            if fault := next((f"for the output '{v.name}', {each.fault}" for v, each in pairs if each.fault), ""):
                overall = max(map(overall_error, wanted, outputs))
                culprit, is_rounding = self._trace(feed, outputs if overall <= _MOST_AMPLIFIED else ())
                if not is_rounding:
                    return self._wrong(culprit, fault)
                worst, remark = max(worst, overall), f" The model itself amplifies FP16 rounding: {fault}."
        how = f"a relative error of {worst:.1e}" + ", and the right shapes where it is random," * self._is_random
        detail += f", and the simulator gave {how} in {wording.count(len(results), 'run')}.{remark}"
        return Verdict(Check("compiler", Outcome.PASSED, detail), built=True, runs=[*zip(feeds, results, strict=False)])

    def _compile(self, path: Path) -> list[tuple[str, str, str]]:
        try:
            return self._htp.call("compile_model", str(path))
        except ChildCrash as error:
            self._crashed = True
            return [("", "", f"QNN HTP: {error}.")]

    def _on_cpu(self, path: Path, feeds: Sequence[Feed]) -> list[list[np.ndarray]]:
        self._cpu.call("load", str(path), ORT)
        return [self._cpu.call("run", feed) for feed in feeds]

    def _runs(self, feeds: Sequence[Feed]) -> Iterator[Arrays]:
        """The feeds have the same shapes, so on a model that takes the simulator minutes one of them will do."""
        start = time.monotonic()
        for feed in feeds:
            yield self._htp.call("run", feed)
            if time.monotonic() - start > _ENOUGH_SECONDS:
                return

    def _agreements(self, feed: Feed, wanted: Arrays, outputs: Arrays) -> list[Agreement]:
        def on_cpu(feeds: Sequence[Feed]) -> list[list[np.ndarray]]:
            with contextlib.suppress(ChildError):
                return self._on_cpu(self._path, feeds)
            return []

        return noise.agreements(feed, wanted, outputs, self._bounds, on_cpu)

    def _refused(self, refusals: Sequence[tuple[str, str, str]]) -> Verdict:
        crashed, named = self._crashed, {node.name: node for node in graphs.walk(self._nodes) if node.name}
        found = [(named.get(name), operator, message) for name, operator, message in refusals]
        if not any(node for node, _, _ in found) and not self._work.facts.has_dynamic_inputs:
            _, operator, message = found[0]
            culprit = self._first(lambda _, path: any(each[1] == operator for each in self._compile(path)))
            found = [(culprit, operator, message)]
        advice = "Change this part at export."
        blockers = [
            blocker_at(node, "compiler", _REFUSED, brief(message), advice)
            if node
            else Blocker("compiler", _REFUSED, "", operator, brief(message), advice)
            for node, operator, message in found
        ]
        check = Check("compiler", Outcome.FAILED, f"QNN HTP refuses it: {blockers[0].detail}")
        return Verdict(check, blockers, crashed=crashed)

    def _trace(self, feed: Feed, final: Arrays = ()) -> tuple[ir.Node | None, bool]:
        """The node at which the simulator strays, and whether rounding alone explains its `final` outputs.

        It does if there is a cut at which the simulator's values are right, and from which those outputs follow.
        """
        is_rounding = False

        def differs(part: ir.Model, path: Path) -> bool:
            nonlocal is_rounding
            if is_rounding or self._compile(path):
                return False
            (wanted,) = self._on_cpu(path, [own := Runnable.of(part, path).adapt(feed)])
            try:
                outputs = self._htp.call("run", own)
            except ChildError:
                return True
            if any(agreement(*pair, self._inner).fault for pair in zip(wanted, outputs, strict=True)):
                return True
            sound = {port.name or "": array for port, array in zip(part.graph.outputs, outputs, strict=True)}
            is_rounding = bool(final) and self._follows_from(sound, feed, final)
            return False

        culprit = self._first(differs)
        return culprit, is_rounding

    def _follows_from(self, values: Feed, feed: Feed, outputs: Arrays) -> bool:
        """Whether the CPU, going on from these inner values of the simulator's, arrives at the simulator's outputs."""
        model = self._work.model.clone()
        inner, types = cuts.computed(model), [ir.DataType.from_numpy(array.dtype) for array in values.values()]
        ports = cuts.sever(model, [inner[name] for name in values], types)
        given = {port.name or "": array for port, array in zip(ports, values.values(), strict=True)}
        with contextlib.suppress(ChildError), self._beside(model) as path:
            (computed,) = self._on_cpu(path, [feed | given])
            wanted = [values.get(port.name or "", x) for port, x in zip(model.graph.outputs, computed, strict=True)]
            return not any(found.fault for found in self._agreements(feed, wanted, outputs))
        return False

    def _wrong(self, culprit: ir.Node | None, fault: str) -> Verdict:
        where = "" if culprit is None else f" It goes wrong at {graphs.operator(culprit)} '{origin(culprit)}'."
        blocker = blocker_at(culprit, "compiler", _WRONG, f"{fault}.", _WRONG_ADVICE, misread=True)
        check = Check("compiler", Outcome.FAILED, f"On the HTP simulator, {fault}.{where} {_WRONG_ADVICE}")
        return Verdict(check, [blocker], built=True, miscomputed=True)

    def _first(self, is_bad: Callable[[ir.Model, Path], bool]) -> ir.Node | None:
        """The node with which the model's beginning turns bad, by bisection."""
        self._progress.step("Looking for the node at fault")

        def ends_badly(count: int) -> bool:
            with contextlib.suppress(ChildError), self._beside(part := self._beginning(count)) as path:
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

    @contextlib.contextmanager
    def _beside(self, model: ir.Model) -> Iterator[Path]:
        """As a file beside the whole model, so that it finds external weights with no copy of them."""
        path = self._path.with_name(f".polyfix-{secrets.token_hex(6)}.onnx")
        try:
            ir.save(model, path)
            yield path
        finally:
            path.unlink(missing_ok=True)
