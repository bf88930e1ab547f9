"""Compares detections by overlap, class and score, in any order and number."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from polyfix.compare.matching import match
from polyfix.compare.result import Comparison
from polyfix.compare.tolerance import is_float
from polyfix.errors import PolyfixError

_SHOWN = 5
_BOX, _SCORE, _CLASS = slice(4), 4, 5


@dataclass(frozen=True)
class Detections:
    """`boxes` is [N,4] or [batch,N,4]. A fifth column is the score and a sixth the class.

    `counts` says for each image how many rows are real.
    """

    boxes: np.ndarray
    scores: np.ndarray | None = None
    classes: np.ndarray | None = None
    counts: np.ndarray | None = None


def find_roles(outputs: Mapping[str, np.ndarray], named: Sequence[str] = ()) -> dict[str, str]:
    """The output for each field of `Detections`: those `named`, in the fields' order, else by shape and name."""
    shapes = ", ".join(f"'{name}' {list(array.shape)}" for name, array in outputs.items())
    if named:
        if len(named) > 4 or not set(named) <= outputs.keys():
            raise PolyfixError(f"Name up to four outputs: boxes, scores, classes and counts. There are {shapes}.")
        return dict(zip(("boxes", "scores", "classes", "counts"), named, strict=False))
    roles: dict[str, str] = {}

    def pick(role: str, hint: str, fits: Callable[[str, np.ndarray], bool]) -> None:
        names = [name for name, array in outputs.items() if name not in roles.values() and fits(name, array)]
        if len(names) > 1:
            names = [name for name in names if re.search(hint, name, re.I)] or names
        if len(names) > 1 or (role == "boxes" and not names):
            raise PolyfixError(f"Cannot tell which output holds the {role}, of {shapes}. Give --polyfix-box-outputs.")
        roles.update(zip([role], names, strict=False))

    rank = max((x.ndim for x in outputs.values() if x.ndim in (2, 3) and x.shape[-1] in (4, 5, 6)), default=2)
    pick("boxes", "box", lambda _, x: x.ndim == rank and x.shape[-1] in (4, 5, 6) and is_float(x))
    *rows, columns = outputs[roles["boxes"]].shape

    def per_row(array: np.ndarray) -> bool:
        return list(array.shape) in (rows, [*rows, 1])

    def is_count(name: str) -> bool:
        return bool(re.search("num|count|valid", name, re.I))

    if columns < 5:
        pick("scores", "score|conf", lambda n, x: per_row(x) and is_float(x) and not re.search("class|label", n, re.I))
    if columns < 6:
        pick("classes", "class|label", lambda name, x: per_row(x) and not is_count(name))
    pick("counts", "", lambda name, x: x.size == (rows[0] if len(rows) == 2 else 1) and is_count(name))
    return roles


def compare_boxes(
    expected: Detections,
    actual: Detections,
    *,
    iou: float = 0.9,
    score_tolerance: float = 0.02,
    min_score: float = 0,
    box_format: str = "xyxy",
) -> Comparison:
    """Each detection needs a partner of its own, of its class, with at least this `iou` and a close score.

    Rows with a score up to `min_score` need none; with the default, those are the padding. Nor do rows within
    `score_tolerance` of a positive `min_score`, which one side's threshold may have dropped.
    `box_format` is xyxy (corners, also as yxyx), xywh or cxcywh.
    """
    if not 0 < iou <= 1 or not score_tolerance >= 0 or box_format not in ("xyxy", "xywh", "cxcywh"):
        raise PolyfixError("Boxes need 0 < IoU <= 1, a score tolerance of 0 or more, and xyxy, xywh or cxcywh.")
    wants, gots = _tables(expected, box_format), _tables(actual, box_format)
    if len(wants) != len(gots):
        return Comparison(False, f"There are detections for {len(gots)} images, and {len(wants)} were expected.")
    bar = min_score + score_tolerance if min_score > 0 else min_score
    faults: list[str] = []
    overlaps: list[float] = []
    for image, (want, got) in enumerate(zip(wants, gots, strict=True)):
        for word, other, ours, theirs in (("Missing", "found", want, got), ("Unexpected", "expected", got, want)):
            rows = np.flatnonzero(~(ours[:, _SCORE] <= bar))  # which keeps NaN
            for row, partner in zip(rows, _pair(ours[rows], theirs, iou, score_tolerance), strict=True):
                if partner < 0:
                    faults.append(f"{word}: image {image}, row {row}, " + "".join(_explain(ours[row], theirs, other)))
                elif ours is want:
                    overlaps.append(float(_iou(ours[row], theirs[[partner]])[0]))
    missing = sum(fault.startswith("Missing") for fault in faults)
    metrics = {"matched": len(overlaps), "missing": missing, "unexpected": len(faults) - missing}
    summary = "Detections: {matched:,} matched, {missing:,} missing, {unexpected:,} unexpected.".format(**metrics)
    if overlaps:
        summary += f" The least IoU of a match is {min(overlaps):.4f}."
    elif not faults:
        summary += " Neither side detects anything, so this says little."
    return Comparison(not faults, summary, (*faults[: 2 * _SHOWN],), metrics=metrics)


def _tables(found: Detections, box_format: str) -> list[np.ndarray]:
    """For each image, rows of ordered corners, score and class."""
    given = np.asarray(found.boxes, np.float64)
    if given.ndim not in (2, 3) or given.shape[-1] not in (4, 5, 6):
        raise PolyfixError(f"Boxes must be [N,C] or [batch,N,C] with C from 4 to 6, and are {list(given.shape)}.")
    given = given if given.ndim == 3 else given[None]
    table = np.ones((*given.shape[:2], 6))
    table[..., : given.shape[-1]] = given
    counts = np.full(len(table), table.shape[1]) if found.counts is None else np.ravel(found.counts)
    for column, extra in {_SCORE: found.scores, _CLASS: found.classes}.items():
        if extra is not None and np.size(extra) != table[..., column].size:
            raise PolyfixError(f"Scores or classes of shape {list(np.shape(extra))} do not fit {given.shape[1]} boxes.")
        if extra is not None:
            table[..., column] = np.reshape(extra, table.shape[:2])
    if len(counts) != len(table):
        raise PolyfixError(f"There are {len(counts)} counts for {len(table)} images.")
    a, b = table[..., :2], table[..., 2:4]
    a, b = {"xyxy": (a, b), "xywh": (a, a + b), "cxcywh": (a - b / 2, a + b / 2)}[box_format]
    table[..., _BOX] = np.concatenate([np.minimum(a, b), np.maximum(a, b)], -1)
    return [rows[: max(int(count), 0)] for rows, count in zip(table, np.nan_to_num(counts), strict=True)]


def _pair(ours: np.ndarray, theirs: np.ndarray, iou: float, score_tolerance: float) -> np.ndarray:
    def fits(row: int) -> np.ndarray:
        near = np.abs(theirs[:, _SCORE] - ours[row, _SCORE]) <= score_tolerance
        alike = np.flatnonzero(near & (theirs[:, _CLASS] == ours[row, _CLASS]))
        overlap = _iou(ours[row], theirs[alike])
        return alike[np.argsort(-overlap, kind="stable")[: np.count_nonzero(overlap >= iou)]]

    return match(len(ours), len(theirs), fits)


def _iou(one: np.ndarray, many: np.ndarray) -> np.ndarray:
    """Boxes without area overlap fully if their corners are close."""
    with np.errstate(all="ignore"):
        shared = np.clip(np.minimum(one[2:4], many[:, 2:4]) - np.maximum(one[:2], many[:, :2]), 0, None).prod(-1)
        union = (one[2:4] - one[:2]).prod() + (many[:, 2:4] - many[:, :2]).prod(-1) - shared
        return np.nan_to_num(np.where(union > 0, shared / union, np.isclose(many[:, _BOX], one[_BOX], 1e-2).all(-1)))


def _explain(row: np.ndarray, others: np.ndarray, which: str) -> Iterator[str]:
    yield f"class {row[_CLASS]:g}, score {row[_SCORE]:.3f}, corners [{', '.join(f'{x:.5g}' for x in row[_BOX])}]."
    if (overlap := _iou(row, others)).any():
        best = others[overlap.argmax()]
        yield f" The nearest {which} has IoU {overlap.max():.3f}, class {best[_CLASS]:g}, score {best[_SCORE]:.3f}."
