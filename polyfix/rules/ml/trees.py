"""Ensembles of decision trees, walked one level at a time for all samples and trees at once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.ml.scores import as_rows, best_class, class_labels, one_of_two, transformed
from polyfix.rules.support.blocks import FLOAT, widened, within_budget

MAX_DEPTH = 256
MAX_TABLE = 2**28

INT32 = ir.DataType.INT32
# A feature is NaN (0), or less than (1), greater than (2) or equal to (3) the threshold. These take the true branch.
_TRUE_FOR = {"LEQ": (1, 3), "LT": (1,), "GTE": (2, 3), "GT": (2,), "EQ": (3,), "NEQ": (0, 1, 2)}


@dataclass(frozen=True)
class _Forest:
    """The nodes of all the trees, numbered in one run."""

    roots: np.ndarray
    depth: int
    children: np.ndarray  # [node, outcome]. A leaf is its own child
    features: np.ndarray
    thresholds: np.ndarray
    is_leaf: np.ndarray
    weights: np.ndarray  # [node, score]
    has_weight: np.ndarray


def _numbers(op: Site, name: str) -> np.ndarray:
    return np.asarray(op.view.attr(f"{name}_as_tensor", op.view.attr(name, ())))


def _read(op: Site, kind: str, scores: int) -> _Forest:
    """`kind` is how the attributes of the leaves' weights begin."""
    trees, modes = _numbers(op, "nodes_treeids"), _numbers(op, "nodes_modes")
    op.require(len(trees), "it has no tree")
    within_budget(op, len(trees) * scores, MAX_TABLE, "weights in its table of nodes and scores")
    span = _numbers(op, "nodes_nodeids").max() + 1
    keys = trees * span + _numbers(op, "nodes_nodeids")
    order, is_leaf = np.argsort(keys), modes == "LEAF"

    def find(wanted: np.ndarray) -> np.ndarray:
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        op.require((keys[found] == wanted).all(), "it names a node that it does not have")
        return found

    yes, no = (
        find(np.where(is_leaf, keys, trees * span + _numbers(op, f"nodes_{side}nodeids"))) for side in ("true", "false")
    )
    is_true = np.zeros((len(keys), 4), bool)
    for mode in np.unique(modes[~is_leaf]):
        op.require(mode.removeprefix("BRANCH_") in _TRUE_FOR, f"it does not have the mode {mode}")
        is_true[np.ix_(modes == mode, _TRUE_FOR[mode.removeprefix("BRANCH_")])] = True
    if len(tracks := _numbers(op, "nodes_missing_value_tracks_true")):
        is_true[:, 0] |= tracks == 1
    roots = level = np.sort(np.unique(trees, return_index=True)[1])
    depth = 0
    while len(level := level[~is_leaf[level]]):
        level, depth = np.union1d(yes[level], no[level]), within_budget(op, depth + 1, MAX_DEPTH, "levels")
    weights, has_weight = np.zeros((len(keys), scores)), np.zeros((len(keys), scores), bool)
    cells = find(_numbers(op, f"{kind}_treeids") * span + _numbers(op, f"{kind}_nodeids")), _numbers(op, f"{kind}_ids")
    np.add.at(weights, cells, _numbers(op, f"{kind}_weights"))
    has_weight[cells] = True
    children = np.where(is_true, yes[:, None], no[:, None])
    features = np.where(is_leaf, 0, _numbers(op, "nodes_featureids"))
    return _Forest(roots, depth, children, features, _numbers(op, "nodes_values"), is_leaf, weights, has_weight)


def _leaf_weights(op: Site, x: Tensor, forest: _Forest) -> Tensor:
    """[sample, tree, score]."""
    x = as_rows(op, x)
    x = widened(x) if x.dtype.is_floating_point() else x.cast(FLOAT)
    children, features = op.const(forest.children.ravel(), INT32), op.const(forest.features, INT32)
    thresholds = op.const(forest.thresholds, x.dtype)
    node = op.Expand(op.const(forest.roots, INT32), [x.shape[0], len(forest.roots)])
    for _ in range(forest.depth):
        value, threshold = op.GatherElements(x, op.Gather(features, node), axis=1), op.Gather(thresholds, node)
        node = op.Gather(children, node * 4 + (value <= threshold).cast(INT32) + (value >= threshold).cast(INT32) * 2)
    return op.Gather(op.const(forest.weights, x.dtype), node)


def _with_base(op: Site, totals: Tensor) -> Tensor:
    base = _numbers(op, "base_values")
    op.require(len(base) in (0, totals.static(1)), "it has not one base value for each score")
    return (totals + base if len(base) else totals).cast(FLOAT)


@rule("ai.onnx.ml::TreeEnsembleRegressor", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5)
def walk_regression_trees(op: Site, x: Tensor, *, n_targets: int, aggregate_function: str) -> Tensor:
    """Moves every sample down every tree with four gathers a level, and combines the weights of the leaves.

    The work is samples x trees x depth, and the memory samples x trees x targets. A tree has at most 256 levels.
    """
    forest = _read(op, "target", n_targets)
    reduction = {"SUM": "Sum", "AVERAGE": "Mean", "MIN": "Min", "MAX": "Max"}.get(aggregate_function)
    op.require(reduction, f"it does not have the `aggregate_function` {aggregate_function}")
    is_dense = forest.has_weight[forest.is_leaf].all()
    op.require(is_dense or reduction in ("Sum", "Mean"), "some leaves have no weight for some targets")
    totals = op.emit(f"Reduce{reduction}", _leaf_weights(op, x, forest), axes=[1], keepdims=0)
    return transformed(op, _with_base(op, totals))


@rule("ai.onnx.ml::TreeEnsembleClassifier", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-5)
def walk_classification_trees(op: Site, x: Tensor, *, class_ids: list[int], post_transform: str) -> list[Tensor]:
    """Moves every sample down every tree with four gathers a level, and adds up the weights of the leaves.

    The work is samples x trees x depth, and the memory samples x trees x classes. A tree has at most 256 levels.
    Where a forest's votes tie, the rounding of that sum decides the label, as it does in ONNX Runtime.
    """
    classes, is_positive = len(class_labels(op)), (_numbers(op, "class_weights") >= 0).all()
    op.require(classes > 2 or not any(class_ids), "ONNX does not say how two classes with a score each give a label")
    forest = _read(op, "class", classes if classes > 2 else 1)
    weights = _leaf_weights(op, x, forest)
    if post_transform == "NONE" and len(forest.roots) > 1:  # votes often tie, so they are added in the trees' order
        totals = op.Gather(op.CumSum(weights, op.const(1)), op.const(len(forest.roots) - 1), axis=1)
    else:
        totals = op.ReduceSum(weights, axes=[1], keepdims=0)
    if classes <= 2:
        return one_of_two(op, _with_base(op, totals), threshold=0.5 * is_positive, total=int(is_positive))
    op.require(len(_numbers(op, "base_values")) or _can_pick_freely(op, forest), "a class may get no score at all")
    return best_class(op, _with_base(op, totals))


def _can_pick_freely(op: Site, forest: _Forest) -> bool:
    """A class that no leaf has scored cannot be the label. Whether that never matters."""
    leaves, trees = forest.is_leaf, _numbers(op, "nodes_treeids")
    if (forest.weights >= 0).all() and forest.weights[leaves].any(axis=1).all():
        return True
    lacking = (np.unique(trees[leaves & ~scored]) for scored in forest.has_weight.T)
    return all(len(each) < len(forest.roots) for each in lacking)
