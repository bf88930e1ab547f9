import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from polyfix import PolyfixError
from polyfix.compare import Detections, TopK, compare_boxes, compare_rows, compare_top_k
from polyfix.compare.boxes import find_roles
from polyfix.compare.groups import row_groups
from polyfix.compare.matching import match

rng = np.random.default_rng(0)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.integers(0, 2**25 - 1), st.integers(0, 2**25 - 1))
def test_the_matching_is_a_largest_one(a, b):
    fits = (((a & b) >> np.arange(25)) & 1).reshape(5, 5).astype(bool)
    partner = match(5, 5, lambda item: np.flatnonzero(fits[item]))
    paired = np.flatnonzero(partner >= 0)
    assert fits[paired, partner[paired]].all() and len(set(partner[paired])) == len(paired)
    assert len(paired) == max(fits[range(5), order].sum() for order in itertools.permutations(range(5)))


def test_rows_match_in_any_order_even_where_rounding_changes_how_they_sort():
    want = rng.uniform(1, 2, (5000, 4)).astype(np.float32)
    want[:1000] = 0
    got = rng.permutation(want).astype(np.float16)
    assert compare_rows(want, got)
    got[7, 2] += 5
    found = compare_rows(want, got)
    assert not found and found.summary.startswith("1 of 5,000") and "Unexpected: the row [7]" in str(found)


def test_rows_keep_their_content_their_count_and_their_batch():
    rows = np.int64([[0, 1], [0, 1], [2, 3]])
    assert compare_rows(rows, rows[::-1].astype(np.int32))
    assert compare_rows(rows.T, rows[::-1].T, axis=1)
    assert not compare_rows(rows, rows[:, ::-1])
    assert not compare_rows(rows, rows[[0, 2, 2]])
    assert not compare_rows(rows, rows[:2])
    batches = np.stack([rows, rows + 10])
    assert compare_rows(batches, batches[:, ::-1], axis=1)
    assert not compare_rows(batches, batches[::-1], axis=1)
    assert compare_rows(rows[:0], rows[:0])
    assert compare_rows(np.float32([np.nan, 1, np.inf]), np.float32([np.inf, np.nan, 1]))


def test_outputs_that_share_rows_must_move_together():
    boxes, scores = rng.random((1, 6, 4)), rng.random((1, 6))
    groups = row_groups({"scores": scores, "boxes": boxes, "count": np.array(6)}, None)
    assert groups == [(["boxes", "scores"], 1), (["count"], None)]
    assert compare_rows([boxes, scores], [boxes[:, ::-1], scores[:, ::-1]], axis=1)
    assert not compare_rows([boxes, scores], [boxes[:, ::-1], scores], axis=1)


DATA = np.float32([[9, 5, 5, 1, 5, 7]])


@pytest.mark.parametrize(
    ("values", "indices", "with_data", "without"),
    [
        ([9, 7, 5], [0, 5, 1], True, True),
        ([5, 9, 7], [1, 0, 5], True, True),
        ([9, 7, 5], [0, 5, 4], True, True),
        ([9, 7, 5], [0, 5, 3], False, True),  # only the data shows that this is no tie
        ([9, 7, 5], [0, 5, 6], False, True),
        ([9, 7, 5], [5, 0, 1], False, False),
        ([9, 7, 5], [0, 2, 1], False, False),
        ([9, 5, 5], [0, 1, 2], False, False),
        ([9, 7, 7], [0, 5, 5], False, False),
    ],
)
def test_top_k_may_differ_in_order_and_ties_only(values, indices, with_data, without):
    want, got = TopK(np.float32([[9, 7, 5]]), np.int64([[0, 5, 1]])), TopK(np.float32([values]), np.int32([indices]))
    assert bool(compare_top_k(want, got, data=DATA)) == with_data
    assert bool(compare_top_k(want, got)) == without


def test_indices_alone_are_looked_up():
    want = TopK(indices=np.int64([[0], [5], [1]]))
    assert compare_top_k(want, TopK(indices=np.int64([[4], [5], [0]])), data=DATA.T, axis=0)
    assert not compare_top_k(want, TopK(indices=np.int64([[3], [5], [0]])), data=DATA.T, axis=0)


FOUND = np.float32([[10, 10, 110, 110, 0.9, 1], [200, 200, 300, 260, 0.6, 2], [12, 10, 112, 110, 0.26, 3]])


def moved(row, column, by):
    table = FOUND.copy()
    table[row, column] += by
    return table


@pytest.mark.parametrize(
    ("table", "settings", "missing", "unexpected"),
    [
        (FOUND[::-1], {}, 0, 0),
        (np.concatenate([FOUND, np.zeros((4, 6))]), {}, 0, 0),
        (moved(0, 0, 3), {}, 0, 0),
        (moved(0, 0, 30), {}, 1, 1),
        (moved(0, 0, 30), {"iou": 0.5}, 0, 0),
        (moved(1, 4, 0.1), {}, 1, 1),
        (moved(1, 5, 1), {}, 1, 1),
        (moved(1, 4, np.nan), {}, 1, 1),
        (moved(1, 0, np.nan), {}, 1, 1),
        (FOUND[[0, 0, 1, 2]], {}, 0, 1),
        (FOUND[:2], {}, 1, 0),
        (FOUND[:2], {"min_score": 0.25}, 0, 0),
        (FOUND[:0], {}, 3, 0),
    ],
)
def test_detections_match_by_overlap_class_and_score(table, settings, missing, unexpected):
    found = compare_boxes(Detections(FOUND), Detections(table), **settings)
    assert (found.metrics["missing"], found.metrics["unexpected"]) == (missing, unexpected)
    assert bool(found) == (missing + unexpected == 0)


def test_detections_in_separate_tensors_with_counts_and_centres():
    want = Detections(FOUND[None, :, :4], FOUND[None, :, 4], FOUND[None, :, 5], np.array([2]))
    junk = moved(2, 0, 50)
    assert compare_boxes(want, Detections(junk[None], counts=np.array([[2]])))
    assert not compare_boxes(want, Detections(junk[None]))
    centred, shifted = (Detections(np.float32([[x, 500, 10, 10]])) for x in (500, 505))
    assert compare_boxes(centred, shifted)
    assert "IoU 0.333" in str(compare_boxes(centred, shifted, box_format="cxcywh"))


@pytest.mark.parametrize("count", [1, 4, 100])
def test_the_roles_of_outputs_follow_from_their_shapes(count):
    outputs = {"num_dets": np.ones((1, 1), int), "a": np.ones((1, count)), "b": np.ones((1, count, 4))}
    outputs["c"] = np.ones((1, count), int)
    assert find_roles(outputs) == {"boxes": "b", "scores": "a", "classes": "c", "counts": "num_dets"}
    with pytest.raises(PolyfixError, match="which output holds the scores"):
        find_roles(outputs | {"d": outputs["a"]})
    assert find_roles(outputs, ["b", "a"]) == {"boxes": "b", "scores": "a"}
