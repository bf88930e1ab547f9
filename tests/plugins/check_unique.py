import numpy as np
import pytest

from .reference import FLOATS, NUMBERS, assert_same, onnx_runtime, sample, special_floats, widened

either_order = pytest.mark.parametrize("sort", [0, 1])


def check(kernels, x, **attributes):
    assert_same(kernels.unique(x, **attributes).run(), onnx_runtime("Unique", [widened(x)], 4, **attributes))


@either_order
@pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_])
def test_types(kernels, rng, dtype, sort):
    check(kernels, sample(rng, (30, 101), dtype, distinct=700), sorted=sort)


@either_order
@pytest.mark.parametrize(("length", "distinct"), [(0, None), (1, None), (3000, 1), (20_000, None)])
def test_lengths(kernels, rng, length, distinct, sort):
    check(kernels, sample(rng, length, np.int32, distinct), sorted=sort)


@either_order
@pytest.mark.parametrize("dtype", [np.float16, np.int64])
@pytest.mark.parametrize(("shape", "axis"), [((3000, 3), 0), ((2, 200, 2), 1), ((3, 90), -1), ((1, 9), 1), ((1, 5), 0)])
def test_slices(kernels, rng, shape, axis, dtype, sort):
    check(kernels, sample(rng, shape, dtype, distinct=3), axis=axis, sorted=sort)


@pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_])
@pytest.mark.parametrize(("width", "axis"), [(5, 0), (100, 0), (19, 1)])
def test_wide_slices_of_each_type(kernels, rng, width, axis, dtype):
    rows = sample(rng, (150, width), dtype, distinct=4)[rng.integers(150, size=1100)]
    check(kernels, rows.T if axis else rows, axis=axis, sorted=int(rng.integers(2)))


@either_order
@pytest.mark.parametrize("shape", [(60, 1, 40), (60, 3, 7), (8, 1, 33_000)], ids=str)
def test_wide_slices_that_differ_in_one_element(kernels, rng, shape, sort):
    count, outer, inner = shape
    rows = np.zeros((count, outer * inner), np.int32)
    rows[np.arange(count), rng.choice([0, 1, 2, 9, -2, -1], count)] = rng.integers(-1, 2, count)
    check(kernels, rows.reshape(shape).swapaxes(0, 1), axis=1, sorted=sort)


def test_wide_slices_are_equal_whatever_their_zeros_and_nans(kernels):
    x = np.float32([[1, 2, 3, 0.0, np.nan], [1, 2, 3, 0.0, np.inf], [1, 2, 3, -0.0, -np.nan]])
    assert_same(kernels.unique(x, axis=0).run(), [x[[1, 0]], [1, 0], [1, 0, 1], [1, 2]])


def test_large_number_of_wide_slices_whose_hashes_collide(kernels, rng):
    """Among 200,000 hashes of 32 bits, about five pairs are equal."""
    last = np.tile(rng.permutation(200_000), 2).astype(np.int32)
    x = np.pad(last[:, None], [(0, 0), (4, 0)])
    _, first, inverse, counts = np.unique(last, True, True, True)
    assert_same(kernels.unique(x, axis=0).run(), [x[first], first, inverse, counts])


@pytest.mark.parametrize(("length", "dtype", "sort"), [(1_000_000, np.float32, 1), (200_000, np.int64, 0)])
def test_large(kernels, rng, length, dtype, sort):
    check(kernels, sample(rng, length, dtype, distinct=30_000), sorted=sort)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)], ids=str)
def test_empty_along_an_axis(kernels, shape):
    x = np.zeros(shape, np.float32)
    assert_same(kernels.unique(x, axis=0).run(), np.unique(x, True, True, True, axis=0))


@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_and_nans_each_form_one_group(kernels, dtype):
    """As in NumPy, which onnx.reference uses. ONNX Runtime files a NaN under whichever value it meets first."""
    x = special_floats(dtype)
    _, first, inverse, counts = np.unique(widened(x), True, True, True)
    assert_same(kernels.unique(x).run(), [x[first], first, inverse, counts])
