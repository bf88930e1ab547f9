"""Each plugin is created, serialized, loaded and enqueued by driver.cpp, on the host back end."""

import ctypes
import os

import numpy as np
import pytest

from .binding import Tensor
from .reference import assert_same, onnx_runtime, random_boxes, sample

TENSORRT_TYPES = {"float32": 0, "int32": 3, "int64": 8}
INT32_FIELD, CHAR_FIELD = 5, 6


class Field(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_char_p),
        ("type", ctypes.c_int32),
        ("length", ctypes.c_int32),
    )


@pytest.fixture(scope="module")
def driver():
    library = ctypes.CDLL(os.environ["POLYFIX_DRIVER"])
    library.drive_plugin.restype = ctypes.c_char_p
    library.registry_slots_match_headers.restype = ctypes.c_bool
    return library


def counted_array(kind, items):
    return (kind * len(items))(*items), len(items)


def tensors(arrays):
    return counted_array(Tensor, [Tensor(a.ctypes.data, TENSORRT_TYPES[a.dtype.name], a.ndim, a.shape) for a in arrays])


def drive(driver, name, inputs, outputs, version_shift=0, dropped_fields=0, **attributes):
    fields = [
        Field(key.encode(), value.encode(), CHAR_FIELD, len(value))
        if isinstance(value, str)
        else Field(key.encode(), np.int32(value).tobytes(), INT32_FIELD, 1)
        for key, value in attributes.items()
    ]
    arguments = [*counted_array(Field, fields), *tensors(inputs), *tensors(outputs)]
    return driver.drive_plugin(name.encode(), *arguments, version_shift, dropped_fields)


def check(driver, name, inputs, expected, count=None, **attributes):
    expected = expected if count is None else [*expected, np.array(count, np.int32)]
    outputs = [np.full_like(array, -7) for array in expected]
    assert drive(driver, name, inputs, outputs, **attributes) is None
    assert_same(outputs, expected)


def test_nonzero(driver, rng):
    x = rng.integers(2, size=(5, 40))
    check(driver, "NonZero", [x], onnx_runtime("NonZero", [x]), count=x.sum())


@pytest.mark.parametrize("thresholds", [[0.3], [0.3, 0.6]])
@pytest.mark.parametrize("center", [0, 1])
def test_non_max_suppression(driver, rng, center, thresholds):
    inputs = [random_boxes(rng, 2, 90, 99), rng.random((2, 3, 90), np.float32), np.array([20])]
    inputs += [np.float32([threshold]) for threshold in thresholds]
    expected = onnx_runtime("NonMaxSuppression", inputs, center_point_box=center)
    attributes = {"center_point_box": center, "max_output_bound": 20}
    check(driver, "PolyfixNonMaxSuppression", inputs, expected, count=len(expected[0]), **attributes)


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": -2}], ids=str)
def test_unique(driver, rng, attributes):
    x = sample(rng, (40, 2), np.float32, distinct=5)
    expected = onnx_runtime("Unique", [x], 4, **attributes)
    check(driver, "PolyfixUnique", [x], expected, count=len(expected[1]), **attributes)


@pytest.mark.parametrize("attributes", [{}, {"largest": 0}, {"axis": 0}], ids=str)
def test_topk(driver, rng, attributes):
    x = sample(rng, (9, 30), np.float32)
    check(driver, "PolyfixTopK", [x], onnx_runtime("TopK", [x, np.array([4])], 2, **attributes), **attributes)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(
    ("op_type", "indices_shape", "attributes"), [("ScatterND", (6, 1), {}), ("ScatterElements", (6, 5), {"axis": 1})]
)
def test_scatter(driver, rng, op_type, indices_shape, attributes, reduction):
    inputs = [rng.integers(9, size=(6, 5)), rng.integers(5, size=indices_shape), rng.integers(9, size=(6, 5))]
    expected = onnx_runtime(op_type, inputs, reduction=reduction, **attributes)
    check(driver, f"Polyfix{op_type}", inputs, expected, reduction=reduction, **attributes)


@pytest.mark.parametrize("attributes", [{}, {"reduction": "none"}], ids=str)
def test_scatter_needs_a_reduction(driver, attributes):
    assert drive(driver, "PolyfixScatterND", [], [], **attributes) == b"create"


def test_engine_of_another_version_is_refused(driver):
    outputs = [np.zeros((1, 3), np.int64), np.zeros((), np.int32)]
    assert drive(driver, "NonZero", [np.ones(3, np.float32)], outputs, version_shift=1) == b"load"


def test_engine_without_the_field_k_still_runs(driver, rng):
    x = sample(rng, (9, 30), np.float32)
    expected = onnx_runtime("TopK", [x, np.array([4])], 2, largest=0)
    check(driver, "PolyfixTopK", [x], expected, largest=0, dropped_fields=1)


def test_kernel_error_fails_enqueue(driver):
    outputs = [np.zeros(4, np.float32), np.zeros(4, np.int64)]
    assert drive(driver, "PolyfixTopK", [np.ones(3, np.float32)], outputs) == b"enqueue"


def test_registry_slots_match_the_headers(driver):
    assert driver.registry_slots_match_headers()
