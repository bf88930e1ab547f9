import collections

import numpy as np
import pytest
from dice import Dice, Static, check, declined, drawn, one_node

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


def forest(dice, kind, scores, draw, trees=4, modes=MODES):
    """`scores(tree)` are the ids that a tree's leaves have a weight for, and `draw()` is such a weight."""
    found = collections.defaultdict(list)

    def grow(tree, depth):
        at, own = len(found["nodes_nodeids"]), found["nodes_treeids"].count(tree)
        is_leaf = depth == 4 or dice.number(0, 4) == 0
        node = {"treeids": tree, "nodeids": own, "featureids": dice.number(0, 2), "values": float(dice.number(-1, 1))}
        node |= {"modes": "LEAF" if is_leaf else f"BRANCH_{dice.pick(*modes)}", "truenodeids": 0, "falsenodeids": 0}
        for name, value in (node | {"missing_value_tracks_true": dice.number(0, 1)}).items():
            found[f"nodes_{name}"].append(value)
        for score in scores(tree) if is_leaf else ():
            for name, value in {"treeids": tree, "nodeids": own, "ids": score, "weights": draw()}.items():
                found[f"{kind}_{name}"].append(value)
        for side in () if is_leaf else ("true", "false"):
            found[f"nodes_{side}nodeids"][at] = grow(tree, depth + 1)
        return own

    for tree in range(trees):
        grow(tree, 0)
    return found


def samples(dice):
    """They often equal a threshold, and some are missing."""
    return Static(dice.rng.choice(np.float32([-1.5, -1, 0, 0.5, 1, 2, np.nan]), [64, 3]), 1)


def classifier(dice, labels, **settings):
    settings["classlabels_int64s"] = [7, 3, 5][:labels]
    return one_node("ai.onnx.ml::TreeEnsembleClassifier", [samples(dice)], opset=9, outputs=2, **settings)


@drawn(4)
def test_regression(dice):
    targets, aggregate = dice.number(1, 2), ("SUM", "AVERAGE", "MIN", "MAX")[dice.seed % 4]
    settings = forest(dice, "target", lambda _: range(targets), dice.rng.normal)
    settings |= {"n_targets": targets, "aggregate_function": aggregate, "base_values": [0.5, 2.0][:targets]}
    model, feed = one_node("ai.onnx.ml::TreeEnsembleRegressor", [samples(dice)], opset=9, **settings)
    check("walk-regression-trees", model, feed, builds=not dice.seed)


@pytest.mark.parametrize("labels", [2, 3])
@drawn(2)
def test_a_random_forest_whose_votes_tie(dice, labels):
    settings = forest(
        dice, "class", lambda _: range(3 if labels == 3 else 1), lambda: dice.pick(0.0, 0.05), 20, ["LEQ"]
    )
    check("walk-classification-trees", *classifier(dice, labels, **settings), target=dice.pick("trt-rtx", "trt8.6"))


@pytest.mark.parametrize(("labels", "transform"), [(2, "LOGISTIC"), (2, "NONE"), (3, "SOFTMAX")])
@drawn(2)
def test_boosting(dice, labels, transform):
    count = 3 if labels == 3 else 1
    settings = forest(dice, "class", lambda tree: [tree % count], dice.rng.normal, 6)
    settings |= {"base_values": [0.1, -0.2, 0.3][:count]} if dice.seed % 2 else {}
    check("walk-classification-trees", *classifier(dice, labels, post_transform=transform, **settings))


@pytest.mark.parametrize(("labels", "reason"), [(2, "two classes with a score each"), (3, "no score at all")])
def test_a_label_that_onnx_leaves_open_is_left(labels, reason):
    dice = Dice(0)
    assert reason in declined(classifier(dice, labels, **forest(dice, "class", lambda _: [0, 1], dice.rng.normal))[0])
