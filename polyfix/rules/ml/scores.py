"""Linear models, and what all the models do with their scores."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.ml.features import require_numbers
from polyfix.rules.support.blocks import FLOAT, INT64, unsqueeze


def as_rows(op: Site, x: Tensor) -> Tensor:
    """[sample, feature]. A vector is one sample."""
    require_numbers(op, x)
    op.require(x.rank in (1, 2), "its input is no matrix")
    return unsqueeze(op, x, before=2 - x.rank)


def transformed(op: Site, scores: Tensor) -> Tensor:
    """The node's `post_transform`."""
    kind = op.view.attr("post_transform")
    if kind == "NONE":
        return scores
    op.require(scores.static(1) > 1, f"ONNX Runtime's versions differ on {kind} of a single score")
    op.require(kind in ("LOGISTIC", "SOFTMAX"), f"it does not have the `post_transform` {kind}")
    return op.Sigmoid(scores) if kind == "LOGISTIC" else op.Softmax(scores, axis=1)


def class_labels(op: Site) -> list[int]:
    labels = op.view.attr("classlabels_ints") or op.view.attr("classlabels_int64s")
    op.require(labels, "its labels are strings that the model goes on to compute with")
    return list(labels)


def best_class(op: Site, scores: Tensor) -> list[Tensor]:
    """A classifier's outputs, from a score for each class."""
    labels = class_labels(op)
    op.require(len(labels) == scores.static(1), "it has not one score for each label")
    return [op.Gather(op.const(labels), op.ArgMax(scores, axis=1, keepdims=0)), transformed(op, scores)]


def one_of_two(op: Site, score: Tensor, threshold: float, total: float) -> list[Tensor]:
    """A classifier's outputs, from the score of the second class. Unless they are logits, both add up to `total`."""
    labels, kind = class_labels(op), op.view.attr("post_transform")
    op.require(len(labels) == 2 and kind in ("NONE", "LOGISTIC"), "ONNX does not say what its single score means")
    label = op.Gather(op.const(labels), op.Squeeze(score > threshold, axes=[1]).cast(INT64))
    return [label, transformed(op, op.Concat((total if kind == "NONE" else 0) - score, score, axis=1))]


def _linear(op: Site, x: Tensor, count: int) -> Tensor:
    intercepts = op.view.attr("intercepts")
    op.require(count > 0 and len(intercepts or [0] * count) == count, "it has not one intercept for each score")
    weights = np.reshape(op.view.attr("coefficients"), (count, -1)).T
    scores = as_rows(op, x).cast(FLOAT) @ weights
    return scores + list(intercepts) if intercepts else scores


@rule("ai.onnx.ml::LinearRegressor", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5)
def expand_linear_regressor(op: Site, x: Tensor, *, targets: int) -> Tensor:
    """x @ coefficients' + intercepts."""
    return transformed(op, _linear(op, x, targets))


@rule("ai.onnx.ml::LinearClassifier", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5, finite_only=True)
def expand_linear_classifier(op: Site, x: Tensor, *, intercepts: list[float] | None) -> list[Tensor]:
    """The scores are x @ coefficients' + intercepts, and the label is that of the best one."""
    scores = _linear(op, x, len(intercepts or ()))
    return best_class(op, scores) if scores.static(1) > 1 else one_of_two(op, scores, threshold=0, total=1)


@rule("ai.onnx.ml::ZipMap", cures=missing_operator, grade=Grade.INTERFACE)
def drop_zip_map(op: Site, scores: Tensor) -> Tensor:
    """Gives the scores as a matrix with a column for each class, in place of a dictionary for each sample."""
    result = op.node.outputs[0]
    op.require(not result.uses(), "other nodes read its dictionaries")
    labels = op.view.attr("classlabels_int64s") or op.view.attr("classlabels_strings")
    op.detail = f"is gone, so '{result.name}' is a matrix whose columns are the classes {listed(labels)}"
    return op.Identity(scores)


def listed(labels: Sequence[int | str] | np.ndarray, most: int = 12) -> str:
    items = [
        each.decode(errors="replace") if isinstance(each, bytes) else each
        for each in np.asarray(labels).ravel().tolist()
    ]
    return ", ".join(map(repr, items[:most])) + ", ..." * (len(items) > most)
