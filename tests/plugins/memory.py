"""Where the kernels' buffers live: host memory for the host back end, or a GPU."""

import ctypes

import numpy as np

POISON = 0xA5


class HostMemory:
    """Blocks of exactly the size asked for, so that AddressSanitizer sees any overrun."""

    stream = None

    def __init__(self):
        self._libc = ctypes.CDLL(None)
        self._libc.malloc.restype = ctypes.c_void_p
        self._libc.malloc.argtypes = [ctypes.c_size_t]
        self._blocks = []

    def allocate(self, size: int) -> int:
        address = self._libc.malloc(size)
        ctypes.memset(address, POISON, size)
        self._blocks.append(address)
        return address

    def copy(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    def execute(self, enqueue) -> None:
        enqueue()

    def release(self) -> None:
        while self._blocks:
            self._libc.free(ctypes.c_void_p(self._blocks.pop()))


def checked(result):
    status, *values = result
    if status != 0:
        raise RuntimeError(f"CUDA call failed: {status!r}")
    return values[0] if values else None


class CudaMemory:
    """Device memory and a stream of its own, through cuda-python."""

    def __init__(self):
        from cuda.bindings import runtime

        self.cuda = runtime
        self.stream = int(checked(runtime.cudaStreamCreate()))
        self._blocks = []

    def allocate(self, size: int) -> int:
        address = checked(self.cuda.cudaMalloc(max(size, 1)))
        checked(self.cuda.cudaMemset(address, POISON, size))
        self._blocks.append(address)
        return address

    def copy(self, to: int, source: int, size: int) -> None:
        if size:
            checked(self.cuda.cudaMemcpy(to, source, size, self.cuda.cudaMemcpyKind.cudaMemcpyDefault))

    def execute(self, enqueue) -> None:
        """Run `enqueue` by way of a CUDA graph: capture fails if it allocates, waits or uses the default stream."""
        cuda = self.cuda
        checked(cuda.cudaStreamBeginCapture(self.stream, cuda.cudaStreamCaptureMode.cudaStreamCaptureModeGlobal))
        try:
            enqueue()
        finally:
            graph = checked(cuda.cudaStreamEndCapture(self.stream))
        executable = checked(cuda.cudaGraphInstantiate(graph, 0))
        checked(cuda.cudaGraphLaunch(executable, self.stream))
        checked(cuda.cudaStreamSynchronize(self.stream))
        checked(cuda.cudaGraphExecDestroy(executable))
        checked(cuda.cudaGraphDestroy(graph))

    def release(self) -> None:
        while self._blocks:
            checked(self.cuda.cudaFree(self._blocks.pop()))


def upload(memory, array: np.ndarray) -> int:
    array = np.asarray(array, order="C")
    address = memory.allocate(array.nbytes)
    memory.copy(address, array.ctypes.data, array.nbytes)
    return address


def download(memory, address: int, shape, dtype) -> np.ndarray:
    array = np.empty(shape, dtype)
    memory.copy(array.ctypes.data, address, array.nbytes)
    return array
