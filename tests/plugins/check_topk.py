import numpy as np
import pytest

from .reference import FLOATS, NUMBERS, assert_same, onnx_runtime, sample, special_floats, widened

LONG = 140_000  # past the length at which the K-th key is searched for


def check(kernels, x, k, **attributes):
    expected = onnx_runtime("TopK", [widened(x), np.array([k])], 2, **attributes)
    assert_same(kernels.topk(x, k, **attributes).run(), expected)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("length", [5000, LONG])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_types(kernels, rng, dtype, length, largest):
    check(kernels, sample(rng, length, dtype), 3841, largest=largest)


@pytest.mark.parametrize("length", [1, 2, 2047, 2048, 2049, 16_384, 16_385, 40_000])
def test_full_sort_with_ties(kernels, rng, length):
    check(kernels, sample(rng, length, np.float32, distinct=500), length)


@pytest.mark.parametrize("distinct", [1, 2, 1000])
@pytest.mark.parametrize("k", [1, 5000])
def test_ties_at_the_cut_go_to_the_lower_index(kernels, rng, k, distinct):
    check(kernels, sample(rng, LONG, np.float32, distinct), k)


@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((3, 4100, 2), 1, 4000), ((2500, 3), -2, 2500), ((4, 5, 6), -1, 2), ((3, 10), 1, 0)],
    ids=str,
)
def test_axes(kernels, rng, shape, axis, k):
    check(kernels, sample(rng, shape, np.int32, distinct=999), k, axis=axis)


def test_no_lines(kernels):
    """ONNX Runtime 1.30 divides by zero here."""
    assert [out.shape for out in kernels.topk(np.zeros((0, 10), np.float32), 4).run()] == [(0, 4), (0, 4)]


@pytest.mark.parametrize(
    ("shape", "axis", "k", "dtype"),
    [
        ((1_000_000,), 0, 50_000, np.float32),
        ((600_000,), 0, LONG, np.float32),
        ((131_072,), 0, 131_072, np.float32),
        ((2, LONG, 2), 1, 5000, np.float32),
        ((2, LONG), 1, LONG, np.int8),
        ((LONG, 2), 0, LONG, np.int64),
    ],
    ids=str,
)
def test_large(kernels, rng, shape, axis, k, dtype):
    check(kernels, sample(rng, shape, dtype), k, axis=axis)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_many_lines_of_each_type(kernels, rng, dtype):
    check(kernels, sample(rng, (27, 5001), dtype), 700, largest=int(rng.integers(2)))


@pytest.mark.parametrize("distinct", [1, 2, 300])
@pytest.mark.parametrize(("shape", "axis", "k"), [((2, 4099, 17), 1, 1), ((8, 16_385), 1, 9000)], ids=str)
def test_ties_at_the_cut_of_many_lines(kernels, rng, shape, axis, k, distinct):
    check(kernels, sample(rng, shape, np.float32, distinct), k, axis=axis)


@pytest.mark.parametrize(
    ("shape", "k", "dtype"),
    [
        pytest.param((600, 1), 1, np.float32, id="nothing-to-sort"),
        pytest.param((600, 65), 60, np.float32, id="merged-alone"),
        pytest.param((513, 700), 700, np.float16, id="a-tile-each"),
        pytest.param((171, 4097), 4097, np.float32, id="a-long-tile-each"),
        pytest.param((257, 2049), 2049, np.int64, id="a-long-tile-each-of-64-bits"),
        pytest.param((513, 1025), 520, np.int8, id="winners-together"),
        pytest.param((171, 4097), 4097, np.int64, id="together-by-64-bits"),
        pytest.param((2, 2**20), 2**20, np.int8, id="one-by-one"),
        pytest.param((32, 131_073), 10, np.int8, id="a-block-for-each-long-line"),
    ],
)
def test_large_number_of_lines_takes_each_way_to_sort(kernels, rng, shape, k, dtype):
    check(kernels, sample(rng, shape, dtype, distinct=5000), k)


@pytest.mark.parametrize("largest", [0, 1])
def test_nans_and_zeros_at_the_cut_of_many_lines(kernels, rng, largest):
    x = rng.choice(special_floats(np.float32), (140, 1000))
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    for k in (100, 500):
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        assert_same(kernels.topk(x, k, largest=largest).run(), [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_is_largest_and_zeros_tie(kernels, dtype):
    x = special_floats(dtype)
    order = np.argsort(widened(x), kind="stable")
    assert_same(kernels.topk(x, x.size, largest=0).run(), [x[order], order])
    descending = [1, 7, 6, 2, 8, 0, 4, 10, 5, 9, 3]
    assert_same(kernels.topk(x, x.size).run(), [x[descending], descending])
