"""Finds the node inside a model at which things go wrong."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from polyfix.compare.result import Comparison
from polyfix.compare.subject import Subject, describe, sources
from polyfix.compare.tolerance import FP16_MAX, is_float, widened
from polyfix.report.wording import count

# A value below this is taken for a mask constant, which works as well when it saturates.
_MASK_CONSTANT = -1e8
_DRIFT_EXCESS, _DRIFT_SHARE = 10, 0.1


def first_overflow(subject: Subject, tensors: Mapping[str, Any], names: Iterable[str]) -> str | None:
    """The first of the named tensors that FP16 cannot hold. In a model with FP16 types, only those count."""
    for name in names:
        tensor = tensors.get(name)
        if not isinstance(tensor, np.ndarray) or tensor.dtype != (np.float16 if subject.narrow_float else np.float32):
            continue
        real = tensor[(widened(tensor) > _MASK_CONSTANT) & (bool(subject.narrow_float) | np.isfinite(tensor))]
        if (peak := float(np.abs(real).max(initial=0))) > FP16_MAX and (node := subject.computed[name].producer()):
            return f"FP16 overflow. {describe(node)} reaches {peak:.6g} on this input, and FP16 ends at {FP16_MAX:.0f}."
    return None


def first_divergence(
    subject: Subject,
    expected: Mapping[str, np.ndarray],
    actual: Mapping[str, np.ndarray],
    compare: Callable[[str, np.ndarray, np.ndarray], Comparison],
    *,
    rewritten: bool,
    outputs_agree: bool,
) -> tuple[str | None, Comparison]:
    """The first tensor that differs by more than drift. Failing that, if the outputs differ, the first that drifts.

    In a `rewritten` model, a tensor that kept its name and changed its shape is not the same tensor.
    """
    shared = [name for name in subject.computed if name in expected and name in actual]
    shared = [name for name in shared if not rewritten or expected[name].shape == actual[name].shape]
    if not shared:
        return None, Comparison(False, "The two runs share no tensor of the model.")
    absent = len(subject.computed) - len(shared)
    scope = f"{len(shared):,} tensors" + (f" ({absent:,} more are not in both runs)" if absent else "")

    def located(name: str, found: Comparison, *notes: str) -> tuple[str, Comparison]:
        node = subject.computed[name].producer()
        assert node is not None
        summary = f"The runs first diverge at {describe(node)}, number {shared.index(name) + 1:,} of {scope}."
        read = dict.fromkeys(value.name or "" for value in sources(node))
        agreed = [source for source in read if source in shared]
        unseen = [source for source in read if source in subject.computed and source not in shared]
        lines = [f"Its inputs {agreed} agree{' up to drift' * (not drifting.keys().isdisjoint(agreed))}."] * bool(
            agreed
        )
        lines += [f"Its inputs {unseen} are not in both runs, so the fault may be earlier."] * bool(unseen)
        return name, replace(found, summary=summary, details=(*lines, *notes, found.summary, *found.details))

    drifting: dict[str, Comparison] = {}
    for name in shared:
        found = compare(name, expected[name], _with_mask_constants(expected[name], actual[name]))
        if not found and not _is_drift(found):
            return located(name, found, *_drift_note(drifting))
        if not found:
            drifting[name] = found
    if drifting and not outputs_agree:
        return located(*next(iter(drifting.items())), "No node stands out: the error grows gradually from here.")
    return None, Comparison(True, f"The runs agree in all {scope}.", _drift_note(drifting))


def _is_drift(found: Comparison) -> bool:
    """Rounding adds up over a deep model. Blaming the first stray value would hide the fault that comes later."""
    return found.metrics.get("excess", np.inf) <= _DRIFT_EXCESS and found.metrics["share_wrong"] <= _DRIFT_SHARE


def _drift_note(drifting: Collection[str]) -> tuple[str, ...]:
    if not drifting:
        return ()
    first = next(iter(drifting))
    return (
        f"Drift: a few values are a little past the tolerance in {count(len(drifting), 'tensor')}, from '{first}' on.",
    )


def _with_mask_constants(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    if want.shape != got.shape or not is_float(want) or not is_float(got):
        return got
    saturated = (widened(want) <= _MASK_CONSTANT) & (widened(got) <= -0.9 * FP16_MAX)
    return np.where(saturated, want, got) if saturated.any() else got
