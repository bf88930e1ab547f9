import numpy as np
import pytest

from .binding import REDUCTIONS
from .reference import FLOATS, NUMBERS, assert_same, onnx_runtime, sample, widened

each_reduction = pytest.mark.parametrize("reduction", REDUCTIONS)


def exact_values(rng, shape, dtype=np.float32):
    """Values whose sums and products do not round, and so do not depend on the order of the updates."""
    return rng.choice([-2, -1, -0.5, 0.5, 1, 2], shape).astype(dtype) if dtype in FLOATS else sample(rng, shape, dtype)


def tuples_into(rng, dims, batch_shape):
    return rng.integers(-np.array(dims, np.int64), dims, (*batch_shape, len(dims)))


def check_nd(kernels, data, indices, updates, reduction):
    inputs = [widened(data), widened(indices), widened(updates)]
    actual = kernels.scatter_nd(data, indices, updates, reduction).run()
    assert_same(actual, onnx_runtime("ScatterND", inputs, reduction=reduction))


def check_elements(kernels, data, indices, updates, **attributes):
    expected = onnx_runtime("ScatterElements", [widened(data), indices, widened(updates)], **attributes)
    assert_same(kernels.scatter_elements(data, indices, updates, **attributes).run(), expected)


@each_reduction
@pytest.mark.parametrize("dtype", NUMBERS)
def test_types_with_duplicate_and_negative_indices(kernels, rng, dtype, reduction):
    data, updates = exact_values(rng, (50, 8), dtype), exact_values(rng, (400, 8), dtype)
    check_nd(kernels, data, tuples_into(rng, [50], [400]), updates, reduction)
    check_elements(kernels, data, rng.integers(-50, 50, updates.shape), updates, reduction=reduction)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("shape", "depth", "batch_shape"),
    [((9,), 1, (40,)), ((4, 5, 3), 2, (6, 7)), ((4, 5, 3), 3, ()), ((3, 2, 4), 1, (0,)), ((2,) * 8, 8, (99,))],
    ids=str,
)
def test_nd_shapes(kernels, rng, shape, depth, batch_shape, index_type):
    indices = tuples_into(rng, shape[:depth], batch_shape).astype(index_type)
    check_nd(kernels, exact_values(rng, shape), indices, exact_values(rng, batch_shape + shape[depth:]), "add")


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("shape", "axis", "updates_shape"),
    [((9,), 0, (40,)), ((4, 5, 6), 1, (3, 11, 2)), ((4, 5), -1, (4, 0)), ((4, 5), -1, (2, 9)), ((3,) * 8, 5, (2,) * 8)],
    ids=str,
)
def test_elements_shapes(kernels, rng, shape, axis, updates_shape, index_type):
    indices = rng.integers(-shape[axis], shape[axis], updates_shape, index_type)
    data, updates = exact_values(rng, shape), exact_values(rng, updates_shape)
    check_elements(kernels, data, indices, updates, reduction="add", axis=axis)


@each_reduction
def test_every_update_hits_one_element(kernels, rng, reduction):
    updates = sample(rng, 3000, np.int64) | 1
    check_elements(kernels, np.array([3, 5]), np.zeros(3000, np.int64), updates, reduction=reduction)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("wild", [5, -6, 2**31, 2**32 + 1, -(2**32), 2**63 - 1, -(2**63)])
def test_update_out_of_range_is_dropped(kernels, wild, width):
    data, updates = np.zeros((5, width), np.float32), np.ones((2, width), np.float32)
    expected = data.copy()
    expected[2] = 1
    indices = np.array([[wild], [2]])
    assert_same(kernels.scatter_nd(data, indices, updates, "add").run(), [expected])
    assert_same(kernels.scatter_elements(data, np.tile(indices, width), updates, "add").run(), [expected])


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_nan_wins_as_in_numpy(kernels, reduction):
    data, updates = np.float32([np.nan, 1, 1]), np.float32([2, np.nan, 5, 1])
    (output,) = kernels.scatter_elements(data, np.array([0, 1, 1, 2]), updates, reduction).run()
    np.testing.assert_array_equal(output, [np.nan, np.nan, 1])


def test_fp16_sum_does_not_stall_at_2048(kernels):
    data, updates = np.zeros(1, np.float16), np.ones(4096, np.float16)
    assert_same(kernels.scatter_elements(data, np.zeros(4096, np.int64), updates, "add").run(), [[4096]])


@pytest.mark.parametrize("width", [1, 4])
def test_large_sum_within_rounding(kernels, rng, width):
    data, updates = sample(rng, (100_000, width), np.float32), sample(rng, (1_000_000, width), np.float32)
    indices = tuples_into(rng, [100_000], [1_000_000])
    (expected,) = onnx_runtime("ScatterND", [data, indices, updates], reduction="add")
    np.testing.assert_allclose(kernels.scatter_nd(data, indices, updates, "add").run()[0], expected, atol=2e-5)
