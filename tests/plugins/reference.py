"""Test data, and what ONNX Runtime makes of it."""

import ml_dtypes
import numpy as np
import onnxruntime
from onnx import helper

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16]
NUMBERS = [*FLOATS, np.int8, np.uint8, np.int32, np.int64]


def onnx_runtime(op_type: str, inputs: list[np.ndarray], outputs: int = 1, **attributes) -> list[np.ndarray]:
    feeds = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs)}
    names = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, list(feeds), names, **attributes)],
        op_type,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for n, v in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def widened(array: np.ndarray) -> np.ndarray:
    """The same values in a type that ONNX Runtime has every kernel for."""
    return array.astype(np.float32 if array.dtype in FLOATS else np.int64)


def sample(rng: np.random.Generator, shape, dtype, distinct: int | None = None) -> np.ndarray:
    """Values from the type's whole range, or drawn from `distinct` such values."""
    if distinct:
        return sample(rng, distinct, dtype)[rng.integers(distinct, size=shape)]
    if dtype in FLOATS:
        return rng.standard_normal(shape).astype(dtype)
    if dtype is np.bool_:
        return rng.random(shape) < 0.5
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def special_floats(dtype) -> np.ndarray:
    tiny = ml_dtypes.finfo(dtype).smallest_subnormal
    return np.array([-0.0, np.nan, 1, -np.inf, 0.0, -tiny, np.inf, -np.nan, tiny, -1, -0.0], dtype)


def random_boxes(rng: np.random.Generator, batches: int, length: int, extent: float) -> np.ndarray:
    """Boxes 10 to 100 wide and high, as [y1, x1, y2, x2]. A smaller `extent` crowds them."""
    corners = rng.uniform(0, extent, (batches, length, 2))
    return np.concatenate([corners, corners + rng.uniform(10, 100, corners.shape)], axis=-1).astype(np.float32)


def assert_same(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    """Equal in shape and bit for bit, after `expected` is brought back to the narrower type."""
    for got, wanted in zip(actual, expected, strict=True):
        bits = f"u{got.itemsize}"
        np.testing.assert_array_equal(got.view(bits), np.asarray(wanted).astype(got.dtype).view(bits), strict=True)
