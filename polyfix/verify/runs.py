"""Runs the original, then holds other versions of the model to its outputs."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix import spill
from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.files import Draft
from polyfix.files.inputs import Feed
from polyfix.ir import graphs
from polyfix.report import Check, Outcome
from polyfix.report.record import OutputError
from polyfix.report.tally import Tally
from polyfix.report.wording import count
from polyfix.verify import noise, own_operators, reach, standard_forms, steady_noise
from polyfix.verify.child import Child, ChildError, ChildTimeout
from polyfix.verify.sameness import USUAL_TOLERANCE, Agreement, Bound
from polyfix.verify.samples import FLAVOURS, Sampler

ORT, REFERENCE = "ONNX Runtime", "onnx.reference"

_ENOUGH_SIZES = 4
_LARGE_OUTPUTS = 2**26
_SERIAL = ("ScatterND", "TreeEnsembleClassifier")
_CANNOT_RUN = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|No Op registered|Unsupported model IR version"
    r"|only \*guarantees\* support|No corresponding Numpy type|Numpy_type \d+ can't be converted|ATenOperatorExecutor"
)


@dataclass(frozen=True)
class Runnable:
    """A model file, with the types that it takes its inputs in.

    It is `serial` if it needs one thread: ONNX Runtime's ScatterND loses updates of one element to a race, and its
    trees add their votes in another order. `replaced` names what the model runs with in standard form.
    """

    path: Path
    inputs: dict[str, np.dtype | None]
    serial: bool = False
    replaced: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: ir.Model, path: Path) -> Runnable:
        def numpy_type(value: ir.Value) -> np.dtype | None:
            return value.type.dtype.numpy() if isinstance(value.type, ir.TensorType) and value.type.dtype else None

        inputs = {value.name or "": numpy_type(value) for value in model.graph.inputs}
        serial = any(node.op_type in _SERIAL for graph in graphs.all_graphs(model) for node in graph)
        return cls(path, inputs, serial, standard_forms.replaced(model))

    def load_arguments(self, runtime: str = ORT) -> tuple[Any, ...]:
        """Those of `cpu_worker.load`."""
        return str(self.path), runtime, *own_operators.for_runtime(), self.serial

    def adapt(self, feed: Feed) -> Feed:
        """An input with a default is in the feed only if it is frozen."""
        types = {name: dtype for name, dtype in self.inputs.items() if name in feed}
        return {k: feed[k] if dtype is None else np.asarray(feed[k], dtype) for k, dtype in types.items()}


@dataclass
class Run:
    feed: Feed
    outputs: list[Any]


class Verifier:
    def __init__(self, work: Workspace, sampler: Sampler, child: Child, scratch: Path) -> None:
        self._sampler, self._child, self._options = sampler, child, work.options
        self.output_names = [value.name for value in work.model.graph.outputs]
        is_random = reach.random_outputs(work.facts, but=set(steady_noise.steadied(work.model)))
        self.random = {name or "" for name in itertools.compress(self.output_names, is_random)}
        self._given = sampler.given
        self.original: Runnable | None = None
        self.runtime = ORT
        self._loaded: tuple[Path, str] | None = None
        self._scratch, self._standard_form = scratch, contextlib.ExitStack()  # which holds the file of one
        self._failures: list[tuple[Feed, ChildError]] = []
        self.runs: list[Run] = []
        self.errors: list[OutputError] = []  # of the last comparison

    def run(self, model: Runnable, runtime: str, feed: Feed) -> list[Any]:
        self._load(model, runtime)
        outputs = self._child.call("run", model.adapt(feed))
        if size_in_bytes(outputs) >= _LARGE_OUTPUTS:  # the runtime would hold on to their memory during the next run
            self._child.stop()
        return outputs

    def replay(self, model: Runnable, more: Sequence[Feed] = ()) -> Iterator[list[Any]]:
        """Another model's outputs for the input of each run and `more`, in the runtime that ran the original."""
        feeds = zip(self.runs, more or [{}] * len(self.runs), strict=True)
        return (self.run(model, self.runtime, run.feed | extra) for run, extra in feeds)

    def on(self, feeds: Iterable[Feed]) -> list[Run]:
        """More runs of the original. A feed on which it fails is left out."""
        earlier = list(self._failures)
        try:
            return list(self._successes(feeds))
        except ChildTimeout as error:
            raise PolyfixError(f"The original model did not finish: {error}. --no-verify skips the run.") from None
        finally:
            self._failures = earlier

    def _outputs_on(self, feeds: Iterable[Feed]) -> list[list[Any]]:
        return [run.outputs for run in self.on(feeds)]

    def _load(self, model: Runnable, runtime: str) -> None:
        if self._loaded != (model.path, runtime) or not self._child.is_running:
            self._loaded, path = None, model.path
            with self._standard_form.pop_all():  # the last one's file goes once the runtime has let go of it
                if model.replaced:
                    draft = Draft(standard_forms.in_standard_form(path), self._scratch / "standard.onnx")
                    path = self._standard_form.enter_context(draft).path
                self._child.call("load", *replace(model, path=path).load_arguments(runtime))
            self._loaded = (model.path, runtime)

    def run_original(self, original: Runnable, repaired: Callable[[], Runnable]) -> Check:
        """`repaired` gives the original with nothing but its declarations mended, for when those stop a runtime."""
        if self._given is None and (obstacle := self._sampler.obstacle()):
            return Check("original", Outcome.NOT_RUN, f"No data could be made up: {obstacle}.")
        try:
            error = self._attempt(original, ORT)
            if error is not None:
                error = self._attempt(repaired(), ORT)
            if error is not None and "Type Error" not in str(error):
                second = self._attempt(repaired(), REFERENCE)
                if second is not None and "`numpy` function of" in str(second):
                    raise PolyfixError(str(second))
                if second is not None and own_operators.NUMPY_OPERATORS and _CANNOT_RUN.search(str(error)):
                    return Check("original", Outcome.NOT_RUN, f"{REFERENCE} fails on it: {second}")
                error = second and error
        except ChildTimeout as timeout:
            raise PolyfixError(f"The original model did not finish: {timeout}. --no-verify skips the run.") from None
        if error is None:
            how = "" if self.original is original else ", with its declarations repaired"
            forms = standard_forms.remark(original.replaced)
            return Check("original", Outcome.PASSED, f"In {self.runtime}{how}.{forms}{self._left_out()}")
        if _CANNOT_RUN.search(str(error)):
            return Check("original", Outcome.NOT_RUN, f"Neither runtime has all its operators: {error}")
        raise PolyfixError(
            f"The original model is broken, or needs other inputs: ONNX Runtime fails on it before any fix. {error}\n"
            "If the export is sound, give valid shapes (--trt-min-shapes, --trt-max-shapes) or data "
            "(--load-inputs, --val-range), or skip this with --no-verify."
        )

    def _attempt(self, model: Runnable, runtime: str) -> ChildError | None:
        """Collect the runs; the error is why there are none."""
        self.original, self.runtime, self._failures = model, runtime, []
        try:
            self._load(model, runtime)
        except ChildTimeout:
            raise
        except ChildError as error:
            return error
        if self._given is not None:
            self.runs = list(self._successes(self._given))
            if self._failures:
                self.runs = []
        else:
            self._run_on_samples()
        return None if self.runs else self._failures[0][1]

    def _run_on_samples(self) -> None:
        plans, times = self._sampler.plans(), max(1, self._options.iterations)
        enough = times * (_ENOUGH_SIZES if self._sampler.is_guessing else len(plans))
        best: tuple[list[Run], list[tuple[Feed, ChildError]]] | None = None
        for flavour in range(len(FLAVOURS)):
            self._failures = []
            feeds = (self._sampler.draw(plan, flavour) for plan in plans for _ in range(times))
            runs = [run for _, run in zip(range(enough), self._successes(feeds), strict=False)]
            if best is None or _worth(runs) > _worth(best[0]):
                best = runs, self._failures
            if _worth(runs) >= (min(enough, 3) if self._sampler.is_guessing else enough, 0):
                break
        assert best is not None
        self.runs, self._failures = best

    def _successes(self, feeds: Iterable[Feed]) -> Iterator[Run]:
        assert self.original is not None
        for feed in feeds:
            try:
                yield Run(feed, self.run(self.original, self.runtime, feed))
            except ChildTimeout:
                raise
            except ChildError as error:
                self._failures.append((feed, error))

    def _left_out(self) -> str:
        if not self._failures or self._sampler.is_guessing:
            return ""
        feed, error = self._failures[0]
        return f" It FAILS at {describe(feed)}, which is left out of the comparison: {error}"

    def bounds(self, tolerances: Sequence[float]) -> list[Bound]:
        """For outputs of full precision, given the tolerance that the rules ahead of each one state."""
        names = zip(tolerances, self.output_names, strict=True)
        return [Bound(tolerance, is_random=name in self.random) for tolerance, name in names]

    def mismatch(self, model: Runnable, bounds: Sequence[Bound]) -> str | None:
        """How this model's outputs differ from the original's, if they do. It sets `errors`."""
        try:
            return self.compare(model, self.runs, bounds).fault or None
        except ChildError as error:
            return f"the fixed model does not run: {error}"

    def compare(self, model: Runnable, runs: Sequence[Run], bounds: Sequence[Bound]) -> Agreement:
        """The first fault in these runs, or the largest error. Raises `ChildError` if no runtime can run the model.

        A model is run by ONNX Runtime. The reference steps in where that lacks a kernel, or if it ran the original.
        """
        try:
            try:
                found = self._compare(model, ORT, runs, bounds)
            except ChildError as error:
                if isinstance(error, ChildTimeout) or not (self.runtime == REFERENCE or _CANNOT_RUN.search(str(error))):
                    raise
                return self._compare(model, REFERENCE, runs, bounds)
            if found.fault and self.runtime == REFERENCE:
                with contextlib.suppress(ChildError):
                    return self._compare(model, REFERENCE, runs, bounds)
            return found
        except ChildTimeout as error:
            raise PolyfixError(f"The fixed model did not finish: {error}.") from None

    def _compare(self, model: Runnable, runtime: str, runs: Sequence[Run], bounds: Sequence[Bound]) -> Agreement:
        tallies = {name: Tally(name or "") for name in self.output_names if name not in self.random}
        worst = 0.0
        for run in runs:
            outputs = self.run(model, runtime, run.feed)
            for name, want, got in zip(self.output_names, run.outputs, outputs, strict=True):
                if name in tallies:
                    tallies[name].add(want, got)
            self.errors = [tally.result() for tally in tallies.values()]
            agreements = noise.agreements(run.feed, run.outputs, outputs, bounds, self._outputs_on)
            for name, found in zip(self.output_names, agreements, strict=True):
                if found.fault:
                    return Agreement(found.error, f"with {describe(run.feed)}, for the output '{name}', {found.fault}")
                worst = max(worst, found.error)
        return Agreement(worst)

    def passed(self, bounds: Sequence[Bound]) -> Check:
        sizes = list(dict.fromkeys(describe(run.feed) for run in self.runs))
        data = "made-up" if self._given is None else "the given"
        shown = "; ".join(sizes[:6]) + "; ..." * (len(sizes) > 6)
        loose = {
            n: b.tolerance for n, b in zip(self.output_names, bounds, strict=True) if b.tolerance > USUAL_TOLERANCE
        }
        how = "Equal"
        if loose:
            how = f"Within a relative error of {max(loose.values()):g}"
            how += f" for {[*loose]}, and else equal," * (len(loose) < len(set(self.output_names)))
        detail = f"{how} in {count(len(self.runs), 'run')} on {data} data: {shown}."
        if self.random:
            detail += f" Only shapes were compared for the random outputs {sorted(self.random)}."
        if blank := [n for i, n in enumerate(self.output_names) if all(_is_blank(r.outputs[i]) for r in self.runs)]:
            detail += f" That says little of {blank}, which held no finite value; --load-inputs gives real data."
        return Check("outputs", Outcome.PASSED, detail)


def size_in_bytes(arrays: Iterable[Any]) -> int:
    return sum(getattr(array, "nbytes", 0) for array in arrays)


def describe(feed: Feed) -> str:
    shapes = [f"{name}:{list(array.shape)}".replace(" ", "") for name, array in feed.items() if hasattr(array, "shape")]
    return " ".join(shapes[:4]) + " ..." * (len(shapes) > 4) or "no inputs"


def _is_blank(output: Any) -> bool:
    is_float = isinstance(output, np.ndarray) and output.dtype.kind == "f"
    return is_float and not any(np.isfinite(piece).any() for (piece,) in spill.pieces(output))


def _worth(runs: Sequence[Run]) -> tuple[int, int]:
    """More runs are better, then fewer outputs that are all NaN or infinite, since those match anything."""
    return len(runs), -sum(_is_blank(output) and output.size > 0 for run in runs for output in run.outputs)
