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
