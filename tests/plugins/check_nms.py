import numpy as np
import pytest

from .reference import FLOATS, assert_same, onnx_runtime, random_boxes, widened

UNLIMITED = 2**63 - 1

# Few classes are spread over many blocks, and many classes take a block each.
either_schedule = pytest.mark.parametrize("classes", [1, 40])


def check(kernels, boxes, scores, max_output, *thresholds, **attributes):
    inputs = [widened(boxes), widened(scores), np.array([max_output]), *np.float32(thresholds).reshape(-1, 1)]
    expected = onnx_runtime("NonMaxSuppression", inputs, **attributes)
    assert_same(kernels.nms(boxes, scores, max_output, *thresholds, **attributes).run(), expected)
    return expected[0]


def scene(rng, batches, classes, length, extent=200):
    return random_boxes(rng, batches, length, extent), rng.standard_normal((batches, classes, length), np.float32)


@either_schedule
@pytest.mark.parametrize("length", [1, 33, 256, 257, 1024, 1025, 2100])
def test_lengths(kernels, rng, classes, length):
    check(kernels, *scene(rng, 2, classes, length, extent=60), UNLIMITED, 0.4)


@either_schedule
@pytest.mark.parametrize("dtype", FLOATS)
def test_types_and_tied_scores(kernels, rng, classes, dtype):
    boxes, scores = scene(rng, 1, classes, 400)
    check(kernels, boxes.astype(dtype), scores.round(1).astype(dtype), 100, 0.5, -0.5)


@either_schedule
@pytest.mark.parametrize("max_output", [-1, 0, 1, 7, 300])
def test_max_output(kernels, rng, classes, max_output):
    check(kernels, *scene(rng, 1, classes, 1100, extent=400), max_output, 0.5)


@pytest.mark.parametrize("score_threshold", [-10, 0, 10])
@pytest.mark.parametrize("iou_threshold", [0, 0.25, 0.5, 1])
def test_values_exactly_at_the_thresholds(kernels, rng, iou_threshold, score_threshold):
    """Small integer corners give exact ratios, flipped corners and boxes of no area."""
    boxes = rng.integers(0, 6, (2, 300, 4)).astype(np.float32)
    scores = rng.integers(-2, 3, (2, 3, 300)).astype(np.float32)
    check(kernels, boxes, scores, UNLIMITED, iou_threshold, score_threshold)


def test_center_point_boxes_of_either_sign(kernels, rng):
    boxes = rng.uniform(-10, 50, (2, 500, 4)).astype(np.float32)
    check(kernels, boxes, rng.random((2, 2, 500), np.float32), UNLIMITED, 0.3, center_point_box=1)


@either_schedule
def test_chain_in_which_each_box_decides_the_next(kernels, classes):
    left = np.arange(300, dtype=np.float32)
    boxes = np.stack([0 * left, left, 0 * left + 1, left + 4], axis=-1)[None]
    selected = check(kernels, boxes, np.tile(-left, (1, classes, 1)), UNLIMITED, 0.5)
    assert len(selected) == 150 * classes


def test_values_that_are_not_finite(kernels, rng):
    boxes, scores = scene(rng, 1, 2, 200, extent=30)
    boxes[0, ::7, 1], boxes[0, ::11, 2] = np.nan, np.inf
    scores[..., ::5], scores[..., ::9] = np.nan, np.inf
    check(kernels, boxes, scores, UNLIMITED, 0.3, 0)
    check(kernels, boxes, np.full_like(scores, -np.inf), UNLIMITED, 0.3)


@pytest.mark.parametrize("shape", [(0, 2, 5), (1, 0, 5), (1, 2, 0)], ids=str)
def test_empty(kernels, rng, shape):
    check(kernels, *scene(rng, *shape), 10, 0.5)


@either_schedule
def test_bound_caps_the_output(kernels, rng, classes):
    boxes, scores = scene(rng, 1, classes, 300)
    assert_same(kernels.nms(boxes, scores, UNLIMITED, 0.5, bound=9).run(), [check(kernels, boxes, scores, 9, 0.5)])


@pytest.mark.parametrize(("classes", "length", "max_output"), [(80, 8400, 100), (1, 8400, UNLIMITED), (2, 140_000, 50)])
def test_large(kernels, rng, classes, length, max_output):
    check(kernels, *scene(rng, 1, classes, length, extent=640), max_output, 0.5)
