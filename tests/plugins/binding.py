"""plugins/include/polyfix_kernels.h through ctypes, with NumPy arrays in and out."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from .memory import download, upload

NO_AXIS = NO_BOUND = 2**31 - 1
REDUCTIONS = ["add", "mul", "max", "min"]
COUNT = None  # in an output's shape, the dimension that depends on the data


class KernelError(Exception):
    pass


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("dims", ctypes.c_int64 * 8),
    )

    @classmethod
    def describe(cls, dtype, shape, address=None):
        return cls(address, np_dtype_to_tensor_dtype(np.dtype(dtype)), len(shape), tuple(shape))


class Context(ctypes.Structure):
    _fields_ = (("workspace", ctypes.c_void_p), ("workspace_bytes", ctypes.c_size_t), ("stream", ctypes.c_void_p))


@dataclass
class Output:
    address: ctypes.c_void_p
    dtype: np.dtype
    shape: tuple


@dataclass
class Call:
    """An operator with its buffers in place."""

    memory: object
    function: object
    arguments: list
    context: Context
    outputs: list[Output]
    count: Output | None

    def enqueue(self) -> None:
        if message := self.function(*self.arguments):
            raise KernelError(message.decode())

    def results(self) -> list[np.ndarray]:
        count = download(self.memory, self.count.address.value, (), np.int32) if self.count else None
        return [
            download(self.memory, out.address.value, [count if d is COUNT else d for d in out.shape], out.dtype)
            for out in self.outputs
        ]

    def run(self) -> list[np.ndarray]:
        self.memory.execute(self.enqueue)
        return self.results()


class Kernels:
    """Each operator takes its ONNX inputs and attributes, and gives a Call."""

    def __init__(self, library: Path | str, memory):
        self.library = ctypes.CDLL(str(library))
        self.memory = memory

    def workspace_bytes(self, name: str, tensor: Tensor, *options: int) -> int:
        function = getattr(self.library, f"polyfix_{name}_workspace")
        function.restype = ctypes.c_size_t
        return function(ctypes.byref(tensor), *options)

    def nonzero(self, x) -> Call:
        tensor = self._tensor(x)
        outputs = [self._output(np.int64, (x.ndim, COUNT), x.size)]
        return self._call("nonzero", [tensor], outputs, self.workspace_bytes("nonzero", tensor))

    def nms(self, boxes, scores, max_output, iou_threshold, score_threshold=None, center_point_box=0, bound=NO_BOUND):
        scalars = [
            None if value is None else ctypes.c_void_p(upload(self.memory, np.array(value, dtype)))
            for value, dtype in [(max_output, np.int64), (iou_threshold, np.float32), (score_threshold, np.float32)]
        ]
        inputs = [self._tensor(boxes), self._tensor(scores), *scalars, center_point_box, bound]
        batches, classes, length = scores.shape
        outputs = [self._output(np.int64, (COUNT, 3), batches * classes * min(length, bound))]
        return self._call("nms", inputs, outputs, self.workspace_bytes("nms", inputs[1], bound))

    def unique(self, x, axis=None, sorted=1) -> Call:
        slices = x.size if axis is None else x.shape[axis]
        outputs = [
            self._output(x.dtype, (COUNT,) if axis is None else resized(x.shape, axis, COUNT), slices),
            self._output(np.int64, (COUNT,), slices),
            self._output(np.int64, (slices,)),
            self._output(np.int64, (COUNT,), slices),
        ]
        inputs = [self._tensor(x), NO_AXIS if axis is None else axis]
        return self._call("unique", [*inputs, sorted], outputs, self.workspace_bytes("unique", *inputs))

    def topk(self, x, k, axis=-1, largest=1) -> Call:
        tensor = self._tensor(x)
        outputs = [self._output(dtype, resized(x.shape, axis, k)) for dtype in (x.dtype, np.int64)]
        inputs = [tensor, ctypes.c_int64(k), axis, largest]
        return self._call("topk", inputs, outputs, self.workspace_bytes("topk", tensor, axis))

    def scatter_nd(self, data, indices, updates, reduction) -> Call:
        return self._scatter("scatter_nd", data, indices, updates, REDUCTIONS.index(reduction))

    def scatter_elements(self, data, indices, updates, reduction, axis=0) -> Call:
        return self._scatter("scatter_elements", data, indices, updates, axis, REDUCTIONS.index(reduction))

    def _scatter(self, name, data, indices, updates, *options) -> Call:
        inputs = [self._tensor(data), self._tensor(indices), self._tensor(updates), *options]
        outputs = [self._output(data.dtype, data.shape)]
        return self._call(name, inputs, outputs, self.workspace_bytes("scatter", inputs[0]))

    def _tensor(self, array) -> Tensor:
        return Tensor.describe(array.dtype, array.shape, upload(self.memory, array))

    def _output(self, dtype, shape, most=0) -> Output:
        size = int(np.prod([most if d is COUNT else d for d in shape])) * np.dtype(dtype).itemsize
        return Output(ctypes.c_void_p(self.memory.allocate(size)), np.dtype(dtype), tuple(shape))

    def _call(self, name, inputs, outputs, workspace_bytes) -> Call:
        function = getattr(self.library, f"polyfix_{name}")
        function.restype = ctypes.c_char_p
        count = self._output(np.int32, ()) if COUNT in outputs[0].shape else None
        context = Context(self.memory.allocate(workspace_bytes), workspace_bytes, self.memory.stream)
        arguments = [*inputs, *(output.address for output in [*outputs, count] if output), context]
        arguments = [ctypes.byref(a) if isinstance(a, ctypes.Structure) else a for a in arguments]
        return Call(self.memory, function, arguments, context, outputs, count)


def resized(shape, axis, length) -> tuple:
    return tuple(length if d == axis % len(shape) else size for d, size in enumerate(shape))
