"""Finds the node inside a model at which things go wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from polyfix.compare.result import Comparison
from polyfix.compare.subject import Subject, describe, sources
from polyfix.compare.tolerance import FP16_MAX, is_float, widened

# A value below this is taken for a mask constant, which works as well when it saturates.
_MASK_CONSTANT = -1e8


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
    rewritten: bool = False,
) -> tuple[str | None, Comparison]:
    """The first tensor that differs, if any does.

    In a `rewritten` model, a tensor that kept its name and changed its shape is not the same tensor.
    """
    shared = [name for name in subject.computed if name in expected and name in actual]
    shared = [name for name in shared if not rewritten or expected[name].shape == actual[name].shape]
    if not shared:
        return None, Comparison(False, "The two runs share no tensor of the model.")
    absent = len(subject.computed) - len(shared)
    scope = f"{len(shared):,} tensors" + (f" ({absent:,} more are not in both runs)" if absent else "")
    for position, name in enumerate(shared):
        found = compare(name, expected[name], _with_mask_constants(expected[name], actual[name]))
        if not found and (node := subject.computed[name].producer()):
            summary = f"The runs first diverge at {describe(node)}, number {position + 1:,} of {scope}."
            read = dict.fromkeys(value.name or "" for value in sources(node))
            agreed = [source for source in read if source in shared]
            unseen = [source for source in read if source in subject.computed and source not in shared]
            notes = [f"Its inputs {agreed} agree."] if agreed else []
            notes += [f"Its inputs {unseen} are not in both runs, so the fault may be earlier."] if unseen else []
            return name, replace(found, summary=summary, details=(*notes, found.summary, *found.details))
    return None, Comparison(True, f"The runs agree in all {scope}.")


def _with_mask_constants(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    if want.shape != got.shape or not is_float(want) or not is_float(got):
        return got
    saturated = (widened(want) <= _MASK_CONSTANT) & (widened(got) <= -0.9 * FP16_MAX)
    return np.where(saturated, want, got) if saturated.any() else got
