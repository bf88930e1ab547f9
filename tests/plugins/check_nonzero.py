import numpy as np
import pytest

from .reference import FLOATS, NUMBERS, assert_same, onnx_runtime, sample, special_floats, widened


def check(kernels, x):
    assert_same(kernels.nonzero(x).run(), onnx_runtime("NonZero", [widened(x)]))


@pytest.mark.parametrize("dtype", [*NUMBERS, np.bool_])
def test_types(kernels, rng, dtype):
    x = sample(rng, (7, 301), dtype)
    x[rng.random(x.shape) < 0.5] = 0
    check(kernels, x)


@pytest.mark.parametrize("density", [0, 0.3, 1])
@pytest.mark.parametrize(
    "shape", [(0,), (3, 0, 2), (1,), (31,), (33,), (1024,), (1025,), (5, 1, 7, 300), (2, 3, 2, 1, 2, 3, 2, 2)], ids=str
)
def test_shapes(kernels, rng, shape, density):
    check(kernels, rng.random(shape) < density)


@pytest.mark.parametrize("shape", [(1000, 1000), (9_000_001,)], ids=str)
def test_large(kernels, rng, shape):
    check(kernels, rng.random(shape) < 0.2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_negative_zero_is_zero_and_nan_is_not(kernels, dtype):
    check(kernels, special_floats(dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_lone_sign_bit_of_an_integer(kernels, dtype):
    check(kernels, np.array([0, np.iinfo(dtype).min], dtype))


@pytest.mark.parametrize("value", [0, 1])
def test_scalar_has_no_coordinates(kernels, value):
    """As the specification says. ONNX Runtime gives one row."""
    (indices,) = kernels.nonzero(np.array(value, np.float32)).run()
    assert indices.shape == (0, value)
