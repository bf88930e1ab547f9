"""Which outputs of a run belong together when their order is free."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from polyfix.compare.subject import Subject
from polyfix.compare.tolerance import is_float
from polyfix.ir import graphs


@dataclass(frozen=True)
class Pick:
    """The names of a TopK's outputs and input, each "" where there is none to see."""

    values: str = ""
    indices: str = ""
    data: str = ""
    axis: int = -1
    largest: bool = True


def top_k_groups(outputs: Mapping[str, np.ndarray], subject: Subject | None) -> list[Pick]:
    """Without the model, a float and an integer output of one shape, and no other, count as a TopK's."""
    if subject is None:
        floats, others = ([name for name, x in outputs.items() if is_float(x) == kind] for kind in (True, False))
        if len(floats) == len(others) == 1 and outputs[floats[0]].shape == outputs[others[0]].shape != ():
            ordered = np.sort(outputs[others[0]])
            if ordered.dtype.kind in "iu" and np.diff(ordered).all():
                return [Pick(floats[0], others[0])]
        return []
    picks: dict[object, Pick] = {}
    for name in outputs:
        value = subject.outputs.get(name) or subject.computed.get(name)
        while value and (node := value.producer()) and graphs.operator(node) in ("Identity", "Cast"):
            value = node.inputs[0]
        if value and (node := value.producer()) and graphs.operator(node) == "TopK" and (data := node.inputs[0]):
            axis, largest = node.attributes.get_int("axis", -1), node.attributes.get_int("largest", 1)
            pick = picks.get(node, Pick(data=data.name or "", axis=axis, largest=bool(largest)))
            picks[node] = replace(pick, indices=name) if value.index() else replace(pick, values=name)
    return list(picks.values())


def row_groups(outputs: Mapping[str, np.ndarray], axis: int | None) -> list[tuple[list[str], int | None]]:
    """The outputs that share their rows, with the axis of those; None for an output that has no rows.

    By default rows lie on the last axis but one. Scores of [batch,N] go with boxes of [batch,N,4].
    """
    groups: dict[object, tuple[list[str], int | None]] = {}
    for name, array in sorted(outputs.items(), key=lambda item: -item[1].ndim):
        if not array.ndim or (axis is not None and not -array.ndim <= axis < array.ndim):
            groups[name] = [name], None
            continue
        own = max(array.ndim - 2, 0) if axis is None else axis % array.ndim
        key = array.shape if axis is None and array.shape in groups else array.shape[: own + 1]
        groups.setdefault(key, ([], own))[0].append(name)
    return list(groups.values())
