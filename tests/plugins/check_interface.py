"""What the C interface promises apart from the operators' results."""

import ctypes
import itertools

import numpy as np
import pytest

from .binding import NO_AXIS, NO_BOUND, KernelError, Tensor


def floats(*shape):
    return np.ones(shape, np.float32)


def integers(*shape):
    return np.zeros(shape, np.int64)


@pytest.mark.parametrize(
    ("operator", "arguments", "message"),
    [
        ("nonzero", [np.ones(3, np.float64)], "unsupported element type"),
        ("topk", [floats(3), 4], "K must be"),
        ("topk", [floats(3), 1, 1], "axis is out of range"),
        ("nms", [floats(1, 5, 4), floats(1, 2, 6), 1, 0.5], "boxes must be"),
        ("nms", [floats(1, 5, 4).astype(np.float16), floats(1, 2, 5), 1, 0.5], "same type"),
        ("nms", [floats(1, 5, 4), floats(1, 2, 5), None, 0.5], "are required"),
        ("scatter_nd", [floats(4), integers(2, 2), floats(2), "add"], "do not fit"),
        ("scatter_nd", [floats(4, 3), integers(2, 1), floats(2, 4), "add"], "wrong shape"),
        ("scatter_nd", [floats(4), floats(2, 1), floats(2), "add"], "INT32 or INT64"),
        ("scatter_nd", [floats(4), integers(2, 1), integers(2), "add"], "same type"),
        ("scatter_elements", [floats(4, 3), integers(2, 4), floats(2, 4), "add"], "larger than data"),
        ("scatter_elements", [floats(4), integers(2), floats(3), "add"], "same shape"),
    ],
)
def test_bad_arguments_are_refused(kernels, operator, arguments, message):
    with pytest.raises(KernelError, match=message):
        getattr(kernels, operator)(*arguments).run()


def test_short_workspace_is_refused(kernels):
    call = kernels.unique(floats(100))
    call.context.workspace_bytes -= 1
    with pytest.raises(KernelError, match="workspace is too small"):
        call.run()


def test_tensor_of_2_to_the_31_is_refused(kernels):
    call = kernels.nonzero(floats(1, 1))
    call.arguments[0] = ctypes.byref(Tensor.describe(np.float32, (2**16, 2**15)))
    with pytest.raises(KernelError, match="fewer than 2"):
        call.run()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[("nonzero", []), ("nms", [NO_BOUND]), ("nms", [9]), ("scatter", [])],
        *[("unique", [NO_AXIS]), ("unique", [1]), ("unique", [2]), ("topk", [2])],
    ],
)
def test_workspace_never_falls_as_a_dimension_grows(kernels, name, options):
    """TensorRT sizes the workspace once, for the largest shapes of the profile."""
    axes = [[0, 1, 2], [0, 1, 16, 17, 32, 33, 80], [0, 1, 1024, 1025, 131_072, 131_073, 2**20, 2**20 + 1]]
    tensors = [Tensor.describe(np.float16, shape) for shape in itertools.product(*axes)]
    sizes = np.reshape([kernels.workspace_bytes(name, t, *options) for t in tensors], [len(a) for a in axes])
    assert sizes.min() > 0
    assert all((np.diff(sizes, axis=axis) >= 0).all() for axis in range(3))
