"""Comparison functions for `Comparator.compare_accuracy`. Each logs its findings and gives a verdict by output."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from polygraphy.comparator import IterationResult
from polygraphy.logger import G_LOGGER, LogMode

from polyfix.compare import Comparison, Detections, TopK, compare, compare_boxes, compare_rows, compare_top_k
from polyfix.compare.boxes import find_roles
from polyfix.compare.groups import row_groups, top_k_groups
from polyfix.compare.layers import first_divergence, first_overflow
from polyfix.compare.masks import aligned
from polyfix.compare.subject import Subject
from polyfix.compare.tensors import spread
from polyfix.compare.tolerance import coarsest
from polyfix.errors import PolyfixError
from polyfix.extension.backend.adapters import as_numpy
from polyfix.extension.backend.loaders import Model, resolve
from polyfix.extension.backend.messages import polygraphy_errors
from polyfix.report.terminal import printable
from polyfix.targets.qnn.referee import Referee
from polyfix.verify.ideal import distance

Arrays: TypeAlias = dict[str, np.ndarray]
Findings: TypeAlias = Iterator[tuple[Sequence[str], Comparison]]


class _Comparator:
    """The reference is ONNX Runtime's result if just one is; else the second, as in Polygraphy."""

    def __init__(self) -> None:
        self._failures: dict[str, list[str]] = {}

    def recap(self) -> None:
        """Log the first failure of each output again, in short: Polygraphy's own statistics have scrolled it away."""
        for lines in self._failures.values():
            G_LOGGER.error("\n".join(lines))

    def __call__(self, first: IterationResult, second: IterationResult) -> dict[str, bool]:
        is_cpu = [result.runner_name.startswith("onnxrt") for result in (first, second)]
        expected, actual = (first, second) if is_cpu == [True, False] else (second, first)
        want, got = ({name: as_numpy(array) for name, array in result.items()} for result in (expected, actual))
        if not want.keys() & got.keys():
            G_LOGGER.critical(f"The runs share no output: one has {list(want)}, and the other {list(got)}.")
        verdicts: dict[str, bool] = {}
        with polygraphy_errors():
            for names, found in self._compare(want, got, (first.runner_name, second.runner_name)):
                head, *rest = map(printable, found.lines())
                title = f"{'PASSED' if found else 'FAILED'} | {', '.join(map(repr, names))} | {head}"
                (G_LOGGER.finish if found else G_LOGGER.error)("\n".join([title, *rest]))
                if not found:
                    self._failures.setdefault(repr(names), [title, *rest[len(found.details) :]])
                verdicts.update({name: bool(found) and verdicts.get(name, True) for name in names})
        return verdicts

    def _compare(self, want: Arrays, got: Arrays, runners: tuple[str, str]) -> Findings:
        raise NotImplementedError


class _ModelComparator(_Comparator):
    def __init__(
        self,
        *,
        precision: str | None = None,
        tolerance: float | Mapping[str, float] | None = None,
        model: Model | None = None,
        fixed: Model | None = None,
        inputs: Mapping[int, Mapping[str, Any]] | Sequence[Mapping[str, Any]] = (),
    ) -> None:
        """
        Args:
            precision: What the runner under test computes in: tf32, fp16, bf16 or int8.
            tolerance: The relative tolerance in place of the precision's; or one by output, with "" for the rest.
            model: The original model, and `fixed` the one that the runner under test got, if that is another.
            inputs: The feed of each iteration.
        """
        super().__init__()
        self._given_precision, self._inputs = precision, inputs
        self._tolerances = tolerance if isinstance(tolerance, Mapping) else {"": tolerance}
        self._model, self._fixed = model, fixed
        self._iterations: Counter[tuple[str, str]] = Counter()

    @functools.cached_property
    def _original(self) -> Subject | None:
        return None if self._model is None else Subject(resolve(self._model))

    @functools.cached_property
    def _tested(self) -> Subject | None:
        return self._original if self._fixed is None else Subject(resolve(self._fixed))

    @functools.cached_property
    def _precision(self) -> str | None:
        if self._given_precision == "fp32" or self._tested is None:
            return self._given_precision
        return coarsest(self._given_precision, self._tested.precision)

    def _settings(self, name: str) -> dict[str, Any]:
        return {"precision": self._precision, "tolerance": self._tolerances.get(name, self._tolerances.get(""))}

    def _next_feed(self, runners: tuple[str, str]) -> Mapping[str, Any] | None:
        self._iterations[runners] += 1
        try:
            return self._inputs[self._iterations[runners] - 1]
        except LookupError:
            return None

    def _shared(self, want: Arrays, got: Arrays, names: Sequence[str]) -> list[str]:
        if unknown := self._tolerances.keys() - {"", *want}:
            raise PolyfixError(f"There is a tolerance for '{min(unknown)}', which is not an output.")
        if lone := [name for name in names if (name in want) != (name in got)]:
            G_LOGGER.warning(f"Not compared, since only one run has them: {lone}", mode=LogMode.ONCE)
        return [name for name in names if name in want and name in got]


class CompareOutputs(_ModelComparator):
    """`--compare polyfix`. `mask` names an input that is zero at padded positions.

    `layers` also names the first node that diverges, for runners of models that `ExposeTensors` loaded.
    With `on_htp`, an output that is past the precision's tolerance passes if the HTP's check would pass it.
    """

    def __init__(self, *, mask: str | None = None, layers: bool = False, on_htp: bool = False, **settings: Any) -> None:
        super().__init__(**settings)
        self._mask, self._layers, self._on_htp = mask, layers, on_htp
        self._explained = False
        if layers and self._model is None:
            G_LOGGER.critical("Comparing layers needs the model.")

    def _compare(self, want: Arrays, got: Arrays, runners: tuple[str, str]) -> Findings:
        feed, original = self._next_feed(runners), self._original
        names = self._shared(want, got, list(original.outputs if self._layers and original else want | got))
        if self._mask is not None and all(self._mask_for(name, want[name], feed) is None for name in names):
            raise PolyfixError(f"The mask '{self._mask}' fits the shape of no output.")

        def one(name: str, expected: np.ndarray, actual: np.ndarray) -> Comparison:
            return compare(expected, actual, mask=self._mask_for(name, expected, feed), **self._settings(name))

        found = {name: one(name, want[name], got[name]) for name in names}
        found |= self._as_on_htp({name: result for name, result in found.items() if not result}, want, got, feed)
        found |= self._with_overflow({name: result for name, result in found.items() if not result}, feed)
        yield from (([name], result) for name, result in found.items())
        if self._layers and original:
            culprit, result = first_divergence(
                original, want, got, one, rewritten=self._fixed is not None, outputs_agree=all(found.values())
            )
            yield [f"{culprit} (layers)" if culprit else "(layers)"], result

    def _mask_for(self, name: str, array: np.ndarray, feed: Mapping[str, Any] | None) -> np.ndarray | None:
        if self._mask is None:
            return None
        if feed is None:
            raise PolyfixError("A mask needs the inputs: use a runner, and leave out --use-subprocess.")
        if self._mask not in feed:
            raise PolyfixError(f"The mask '{self._mask}' is not an input. The inputs are {list(feed)}.")
        values = self._original.inputs | self._original.outputs if self._original else {}
        declared = [values[key].shape if key in values else None for key in (self._mask, name)]
        return aligned(np.asarray(feed[self._mask]), array.shape, *declared)

    @functools.cached_property
    def _referee(self) -> Referee | None:
        model = self._model if self._fixed is None else self._fixed
        return Referee(resolve(model)) if self._on_htp and model is not None else None

    def _as_on_htp(
        self, failed: dict[str, Comparison], want: Arrays, got: Arrays, feed: Mapping[str, Any] | None
    ) -> dict[str, Comparison]:
        """Over a deep model, FP16's rounding moves single values further than a fixed tolerance can allow."""
        names = [n for n in failed if want[n].shape == got[n].shape and self._settings(n)["tolerance"] is None]
        if not names or self._referee is None:
            return {}
        seen = {name: got[name] for name in names}
        for name in names:
            if (mask := self._mask_for(name, want[name], feed)) is not None:
                seen[name] = np.where(spread(mask, want[name].shape), got[name], want[name])
        judged = {}
        for name, fault in self._referee.faults(None if feed is None else dict(feed), want, seen).items():
            result, error = failed[name], distance([want[name]], [seen[name]]).relative
            causes = tuple(cause for cause in result.causes if not cause.startswith("rounding"))
            if fault:
                judged[name] = replace(result, causes=causes or (f"more than FP16's rounding: {fault}.",))
            elif self._precision in ("fp16", "int8"):
                summary = f"Within the HTP's rounding: the relative error is {error:.1e}."
                judged[name] = Comparison(True, summary, result.details[:1], (), result.metrics)
            else:
                cause = "FP16's rounding on the HTP. --polyfix-precision fp16 allows it."
                judged[name] = replace(result, causes=causes or (cause,))
        return judged

    def _with_overflow(self, failed: dict[str, Comparison], feed: Mapping[str, Any] | None) -> dict[str, Comparison]:
        """An overflow inside can leave outputs finite and merely wrong. It takes a run to see, so look once."""
        failed = {name: found for name, found in failed.items() if found.metrics or found.causes}
        if not failed or feed is None or self._tested is None or self._precision != "fp16" or self._explained:
            return {}
        self._explained = True
        try:
            tensors = self._tested.evaluate(feed, self._tested.computed)
        except PolyfixError as error:
            G_LOGGER.warning(printable(f"Could not look for an overflow inside the model. {error}"))
            return {}
        return {
            name: replace(found, causes=(cause, *(c for c in found.causes if not re.search("overflow|^more than", c))))
            for name, found in failed.items()
            if (cause := first_overflow(self._tested, tensors, self._tested.upstream(name)))
        }


class CompareUnordered(_ModelComparator):
    """`--compare polyfix-unordered`. `row_axis` is the axis whose order is free."""

    def __init__(self, *, row_axis: int | None = None, **settings: Any) -> None:
        super().__init__(**settings)
        self._axis = row_axis

    def _compare(self, want: Arrays, got: Arrays, runners: tuple[str, str]) -> Findings:
        feed, original = self._next_feed(runners), self._original
        rest = {name: want[name] for name in self._shared(want, got, list(want | got))}
        picks = top_k_groups(rest, original) if original or self._axis is None else []
        data = original.evaluate(feed, [pick.data for pick in picks]) if picks and original and feed else {}
        for pick in picks:
            expected, actual = (TopK(side.get(pick.values), side.get(pick.indices)) for side in (want, got))
            names = [name for name in (pick.values, pick.indices) if rest.pop(name, None) is not None]
            how: dict[str, Any] = {"data": data.get(pick.data), "axis": pick.axis, "largest": pick.largest}
            yield names, compare_top_k(expected, actual, **how, **self._settings(names[0]))
        for names, axis in row_groups(rest, self._axis):
            settings = self._settings(names[0])
            if axis is None:
                yield names, compare(want[names[0]], got[names[0]], **settings)
            else:
                yield names, compare_rows([want[n] for n in names], [got[n] for n in names], axis=axis, **settings)


class CompareBoxes(_Comparator):
    """`--compare polyfix-boxes`. `box_outputs` names the boxes, then scores, classes and counts.

    `settings` are those of `polyfix.compare.compare_boxes`.
    """

    def __init__(self, *, box_outputs: Sequence[str] = (), **settings: Any) -> None:
        super().__init__()
        self._outputs, self._settings = box_outputs, settings

    def _compare(self, want: Arrays, got: Arrays, runners: tuple[str, str]) -> Findings:
        roles = find_roles({name: array for name, array in want.items() if name in got}, self._outputs)
        if others := [name for name in want | got if name not in roles.values()]:
            G_LOGGER.warning(f"Not compared as detections: {others}", mode=LogMode.ONCE)
        sides = (Detections(**{role: side[name] for role, name in roles.items()}) for side in (want, got))
        yield list(roles.values()), compare_boxes(*sides, **self._settings)
