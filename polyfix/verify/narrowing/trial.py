"""Settles one narrowing: by proof, or by running the model as the target computes it on each kind of values."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.files import Draft
from polyfix.passes.fp16.units import Layout
from polyfix.report import Blocker, Check, Outcome
from polyfix.report.record import ValueRange
from polyfix.report.wording import count
from polyfix.verify import reach
from polyfix.verify.child import ChildError
from polyfix.verify.fp16 import scale
from polyfix.verify.fp16.trials import Trials
from polyfix.verify.narrowing import proof
from polyfix.verify.narrowing.twins import Twins
from polyfix.verify.original import Original
from polyfix.verify.runs import Run, Runnable, Verifier
from polyfix.verify.sameness import USUAL_TOLERANCE, Bound
from polyfix.verify.values import doubts
from polyfix.verify.values.domain import USUAL, Occasion, told
from polyfix.verify.values.kinds import SECONDS, Kind, Narrowing

# A guess may lie far from the user's values, where a sound model is ill-conditioned. Only a gross error counts there.
GUESSED_TOLERANCE = 1e-2
HTP_ERROR = 0.05
CHECK_NAMES = {Narrowing.INT64: "int64", Narrowing.DOUBLE: "double", Narrowing.HTP: "htp-fp16"}


@dataclass
class Finding:
    """`check` is None where the narrowing touches nothing."""

    check: Check | None = None
    ranges: list[ValueRange] = field(default_factory=list)
    blocker: Blocker | None = None


class Trial:
    """`unnarrowed` gives the fixed model without the rules that write a narrowing into it."""

    def __init__(
        self,
        narrowing: Narrowing,
        work: Workspace,
        tolerances: Sequence[float],
        original: Original,
        unnarrowed: Callable[[], Workspace],
        is_simulated: bool,
    ) -> None:
        self._narrowing, self._work, self._tolerances, self._unnarrowed = narrowing, work, tolerances, unnarrowed
        self._domain, self._verifier, self._original = original.domain, original.verifier, original
        self._progress, self._is_simulated = original.recipe.progress, is_simulated

    def _check(self, outcome: Outcome, detail: str) -> Check:
        return Check(CHECK_NAMES[self._narrowing], outcome, detail)

    def settle(self) -> Finding:
        narrowing, domain, unproven = self._narrowing, self._domain, None
        names = domain.inputs(narrowing)
        if narrowing is Narrowing.INT64:
            spans = {name: ends for name in names if (ends := domain.span_of(name, narrowing))}
            untried = domain.untried(narrowing)
            spans |= {name: (kind.low, kind.high) for name, kind in untried.items()}
            gaps = list(proof.gaps(self._work, spans))
            if self._work.options.verify and (blocker := self._beyond_trials(self._work, gaps, untried)):
                wide = self._unnarrowed()  # its nodes have the names that the user knows
                blocker = self._beyond_trials(wide, list(proof.gaps(wide, spans)), untried) or blocker
                return Finding(self._check(Outcome.FAILED, "See the blocker."), blocker=blocker)
            if (unproven := gaps[0].node if gaps else None) is None:
                kinds = [{name: kind} for name in names for kind in domain.kinds(name, narrowing)]
                ranges = domain.relied_on(narrowing, [], kinds)
                ranges += [ValueRange(n, k.low, k.high, USUAL, narrowing.value, k.title) for n, k in untried.items()]
                basis = "within the ranges listed" if ranges else "for any input"
                return Finding(self._check(Outcome.PASSED, f"Bounds prove that each value fits, {basis}."), ranges)
        if self._verifier is None:
            return self._untried("the original did not run" if self._work.options.verify else "--no-verify", unproven)
        try:
            return self._try(self._verifier)
        except ChildError as error:
            return self._untried(f"the narrowed model does not run on the CPU: {error}", unproven)

    def _beyond_trials(self, work: Workspace, gaps: Sequence[proof.Gap], untried: Mapping[str, Kind]) -> Blocker | None:
        """Runs at small sizes would not show these overflows."""
        domain, is_guessing = self._domain, work.options.data is None
        for gap in gaps:
            if gap.is_open_sum and is_guessing:
                names = doubts.inputs_ahead(work.model, gap.node, domain.inputs(self._narrowing))
                detail = f"It sums large values of {', '.join(map(repr, names))} along an axis that nothing bounds."
                advice = (
                    "Give the largest sizes with --trt-min-shapes and --trt-max-shapes, or data with --load-inputs."
                )
                if names:
                    return doubts.blocker(self._narrowing, gap.node, detail, advice, is_question=True)
            if gap.is_scaling and (names := doubts.inputs_ahead(work.model, gap.node, untried)):
                kinds, fault = {name: untried[name] for name in names}, "the product passes 32 bits"
                return doubts.from_trial(self._narrowing, domain, work.model, gap.node, kinds, fault)
        return None

    def _untried(self, reason: str, unproven: ir.Node | None) -> Finding:
        """With neither proof nor trial, only the user's word on the inputs' values, or --no-verify, lets it pass."""
        narrowing, domain = self._narrowing, self._domain
        check = self._check(Outcome.NOT_RUN, f"Not tried: {reason}.")
        if not self._work.options.verify or narrowing is Narrowing.HTP:
            return Finding(check)
        names = [name for name in domain.inputs(narrowing) if domain.span_of(name, narrowing)]
        if narrowing is Narrowing.DOUBLE:
            names = list(filter(domain.is_guessed, names))
            ports = (value for value in self._work.model.graph.inputs if value.name in names)
            unproven = next((node for value in ports for node in value.consumers()), None)
        if unproven is None or not (names := doubts.inputs_ahead(self._work.model, unproven, names)):
            return Finding(check)
        advice = f"{domain.question(names)} Or pass --no-verify, and check the engine yourself."
        detail = f"No bound proves that it holds for {', '.join(map(repr, names))}, and {reason}."
        return Finding(check, blocker=doubts.blocker(narrowing, unproven, detail, advice, is_question=True))

    def _try(self, verifier: Verifier) -> Finding:
        narrowing, domain, is_htp = self._narrowing, self._domain, self._narrowing is Narrowing.HTP
        # The simulator judges the ordinary runs far better, so they are left to it.
        is_simulated = is_htp and (self._is_simulated or self._work.options.check != "build")
        ordinary = Occasion({}, verifier.runs)
        occasions = list(domain.occasions(verifier, narrowing))
        if is_simulated and not occasions:
            return Finding(ranges=domain.relied_on(narrowing, verifier.runs, []))
        self._progress.step(f"Trying {narrowing}")
        passed, remarks = [], ""
        with Draft(
            Twins(self._work.facts, narrowing, self._work.target).twin(), self._original.scratch / "twin.onnx"
        ) as draft:
            twin = Runnable.of(self._work.model, draft.path)
            for occasion in [ordinary, *occasions]:
                if blocker := self._too_wide(occasion):
                    return Finding(self._check(Outcome.FAILED, "See the blocker."), blocker=blocker)
                fault = verifier.compare(twin, self._runs(occasion), self._bounds(occasion)).fault
                if not fault:
                    passed.append(occasion)
                elif is_simulated and occasion is ordinary:
                    detail = f"Not tried on larger values, since FP16 is too coarse for small ones: {fault}."
                    return Finding(self._check(Outcome.NOT_RUN, detail), domain.relied_on(narrowing, verifier.runs, []))
                elif occasion.kinds and occasion.is_vague:
                    remarks += f" It does NOT hold for {told(occasion.kinds)}."
                elif is_htp and self._is_foreign(verifier, occasion):
                    remarks += f" It does NOT hold for {told(occasion.kinds)}, {scale.FOREIGN}."
                elif blocker := self._doubt(verifier, occasion, fault):
                    return Finding(self._check(Outcome.FAILED, "See the blocker."), blocker=blocker)
                elif occasion is ordinary:  # another rule is at fault, which the comparison of the outputs will name
                    return Finding()
        runs = count(sum(len(each.runs) for each in passed), "run")
        how = f"within {HTP_ERROR:.0%}" if is_htp else "the same"
        detail = f"Computed so on the CPU, the outputs are {how} in {runs}.{remarks}"
        ranges = domain.relied_on(narrowing, verifier.runs, [each.kinds for each in passed])
        return Finding(self._check(Outcome.PASSED, detail), ranges)

    def _too_wide(self, occasion: Occasion) -> Blocker | None:
        """An input that 32 bits cannot hold never reaches the target whole, even if the errors would cancel."""
        for name in self._domain.inputs(self._narrowing) if self._narrowing is Narrowing.INT64 else ():
            arrays = [array for run in occasion.runs if (array := np.asarray(run.feed[name])).dtype.kind in "iu"]
            if wide := [x[x != x.astype(np.int32)][0] for x in arrays if np.any(x != x.astype(np.int32))]:
                model = self._unnarrowed().model
                readers = (node for port in model.graph.inputs if port.name == name for node in port.consumers())
                fault = f"'{name}' cannot hold {wide[0]} there"
                return doubts.from_trial(
                    self._narrowing, self._domain, model, next(readers, None), occasion.kinds, fault
                )
        return None

    def _is_foreign(self, verifier: Verifier, occasion: Occasion) -> bool:
        if not self._domain.may_be_foreign(occasion):
            return False
        trials, layout = Trials(verifier, self._original.scratch, self._progress), Layout(self._work)
        usual, peaks = trials.peaks(layout, [[run.feed for run in each] for each in (verifier.runs, occasion.runs)])
        return scale.is_foreign(layout, usual, peaks)

    def _is_guess(self, occasion: Occasion) -> bool:
        return any(self._domain.is_guessed(name) or kind.is_close for name, kind in occasion.kinds.items())

    def _runs(self, occasion: Occasion) -> list[Run]:
        """The HTP has no infinity, so the end of its range stands for one."""

        def finite(array: object) -> object:
            is_float = isinstance(array, np.ndarray) and array.dtype.kind == "f"
            return np.nan_to_num(array, nan=np.nan, posinf=65504, neginf=-65504) if is_float else array  # type: ignore[call-overload]

        if self._narrowing is not Narrowing.HTP:
            return occasion.runs
        return [Run(run.feed, [*map(finite, run.outputs)]) for run in occasion.runs]

    def _bounds(self, occasion: Occasion) -> list[Bound]:
        assert self._verifier is not None
        if self._narrowing is Narrowing.HTP:
            return reach.half_bounds(self._work.facts, Bound(half=HTP_ERROR))
        is_rounded = self._narrowing is Narrowing.DOUBLE
        has_times = SECONDS in occasion.kinds.values()  # a time of day that is a minute off is still within 1%
        least = GUESSED_TOLERANCE if is_rounded and self._is_guess(occasion) and not has_times else USUAL_TOLERANCE
        return self._verifier.bounds([max(least, tolerance) for tolerance in self._tolerances])

    def _doubt(self, verifier: Verifier, occasion: Occasion, fault: str) -> Blocker | None:
        """Narrow more and more of the nodes, up to the one with which the outputs go wrong.

        None if the fault lies elsewhere, and a later check will name it.
        """
        self._progress.step("Looking for the node at fault")
        work = self._unnarrowed()
        twins = Twins(work.learn(), self._narrowing, work.target)

        def is_wrong(nodes: int) -> bool:
            with Draft(twins.twin(nodes), self._original.scratch / "part.onnx") as draft:
                runnable = Runnable.of(work.model, draft.path)
                return bool(verifier.compare(runnable, self._runs(occasion), self._bounds(occasion)).fault)

        try:
            first = bisect.bisect_left(range(len(twins.nodes) + 1), True, key=is_wrong)
        except ChildError:  # ONNX Runtime has few kernels for DOUBLE
            first = 1
        is_rule_wrong, is_twin_right = first == 0, first > len(twins.nodes)
        if (is_rule_wrong and not occasion.kinds) or (is_twin_right and self._has_rounded_doubles):
            return None
        node = twins.nodes[min(first, len(twins.nodes)) - 1] if first and twins.nodes else None
        return doubts.from_trial(self._narrowing, self._domain, work.model, node, occasion.kinds, fault)

    @property
    def _has_rounded_doubles(self) -> bool:
        """Whether the trial of DOUBLE, which follows this one, has something to try."""
        return self._narrowing is Narrowing.INT64 and ir.DataType.DOUBLE in self._unnarrowed().facts.types()
