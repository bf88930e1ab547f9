"""Times each kernel against PyTorch on the same data, after checking that the two agree.

Run by scripts/test-gpu, as `python -m tests.plugins.benchmark LIBRARY`.
"""

import statistics
import sys

import numpy as np
import torch
import torchvision
from triton.testing import do_bench

from .binding import Kernels
from .memory import CudaMemory, checked
from .reference import random_boxes

SIZES = [10**4, 10**6, 10**7]
rng = np.random.default_rng(0)


def on_gpu(*arrays):
    return [torch.from_numpy(array).cuda() for array in arrays]


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


# A case gives the kernel's call, PyTorch's, and the kernel's outputs in the form of PyTorch's first ones.


def nonzero(kernels, n):
    x = np.maximum(normal(n // 100, 100), 0)
    (t,) = on_gpu(x)
    return kernels.nonzero(x), lambda: [torch.nonzero(t)], lambda out: [out[0].T]


def unique(kernels, n, dtype):
    x = rng.integers(n // 10, size=n).astype(dtype)
    (t,) = on_gpu(x)
    return kernels.unique(x), lambda: torch.unique(t, True, True, True), lambda out: [out[0], *out[2:]]


def unique_rows(kernels, n, width, distinct):
    """Each row occurs about ten times. With few `distinct` values, different rows share their first elements."""
    rows = n // width
    x = rng.integers(distinct, size=(rows // 10, width)).astype(np.float32)[rng.integers(rows // 10, size=rows)]
    (t,) = on_gpu(x)
    return kernels.unique(x, axis=0), lambda: torch.unique(t, True, True, True, 0), lambda out: [out[0], *out[2:]]


def topk(kernels, n):
    x, k = normal(n), min(n // 2, 50_000)
    (t,) = on_gpu(x)
    return kernels.topk(x, k), lambda: torch.topk(t, k), lambda out: out[:1]


def topk_rows(kernels, n, rows):
    x, k = normal(rows, n // rows), min(n // rows // 2, 5000)
    (t,) = on_gpu(x)
    return kernels.topk(x, k), lambda: torch.topk(t, k), lambda out: out[:1]


def full_sort(kernels, n):
    x = normal(n)
    (t,) = on_gpu(x)
    return kernels.topk(x, n), lambda: torch.sort(t, descending=True, stable=True), list


def scatter_nd(kernels, n, width):
    rows = n // width // 10
    data, indices, updates = normal(rows, width), rng.integers(rows, size=n // width), normal(n // width, width)
    d, i, u = on_gpu(data, indices, updates)
    return kernels.scatter_nd(data, indices[:, None], updates, "add"), lambda: [d.index_add(0, i, u)], list


def scatter_elements(kernels, n, reduction):
    data, indices, updates = normal(n // 10), rng.integers(n // 10, size=n), normal(n)
    d, i, u = on_gpu(data, indices, updates)
    rivals = {"add": lambda: [d.scatter_add(0, i, u)], "max": lambda: [d.scatter_reduce(0, i, u, "amax")]}
    return kernels.scatter_elements(data, indices, updates, reduction), rivals[reduction], list


def nms(kernels, n):
    boxes, scores = random_boxes(rng, 1, n, 640), rng.permutation(n).astype(np.float32)
    b, s = on_gpu(boxes[0], scores)
    call = kernels.nms(boxes, scores[None, None], n, 0.5)
    return call, lambda: [torchvision.ops.nms(b, s, 0.5)], lambda out: [out[0][:, 2]]


CASES = [
    ("NonZero", nonzero, SIZES),
    ("Unique, FP32", unique, SIZES, np.float32),
    ("Unique, INT64", unique, SIZES, np.int64),
    ("Unique, rows of 100", unique_rows, SIZES, 100, 1000),
    ("Unique, rows of 100 bits", unique_rows, SIZES, 100, 2),
    ("TopK", topk, SIZES),
    ("TopK, 64 rows", topk_rows, SIZES, 64),
    ("TopK, 1,000 rows", topk_rows, SIZES, 1000),
    ("TopK, full sort", full_sort, SIZES),
    ("ScatterND add, rows of 1", scatter_nd, SIZES, 1),
    ("ScatterND add, rows of 16", scatter_nd, SIZES, 16),
    ("ScatterElements add", scatter_elements, SIZES, "add"),
    ("ScatterElements max", scatter_elements, SIZES, "max"),
    ("NonMaxSuppression", nms, [1000, 8400, 30_000]),
]


def with_count_read_back(call):
    """PyTorch waits for a size that depends on the data, and so must TensorRT, so the kernel's time includes it."""
    if not call.count:
        return call.enqueue
    cuda = call.memory.cuda
    pinned = checked(cuda.cudaMallocHost(4))
    source, to_host, stream = call.count.address.value, cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost, call.memory.stream

    def run():
        call.enqueue()
        cuda.cudaMemcpyAsync(pinned, source, 4, to_host, stream)
        cuda.cudaStreamSynchronize(stream)

    return run


def microseconds(*functions):
    """Each function's median over three alternating rounds. do_bench empties the L2 cache before every call."""
    rounds = [[1000 * do_bench(f, warmup=5, rep=30, return_mode="median") for f in functions] for _ in range(3)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main(library):
    kernels = Kernels(library, CudaMemory())
    torch.cuda.set_stream(torch.cuda.ExternalStream(kernels.memory.stream))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, torchvision {torchvision.__version__}")
    print(f"{'case':28}{'size':>10}{'polyfix us':>12}{'PyTorch us':>12}{'ratio':>8}")
    ratios = []
    for name, case, sizes, *options in CASES:
        for size in sizes:
            call, rival, comparable = case(kernels, size, *options)
            call.enqueue()
            for actual, expected in zip(comparable(call.results()), rival(), strict=False):
                tolerance = 1e-4 if name.startswith("Scatter") else 0
                torch.testing.assert_close(torch.from_numpy(actual), expected.cpu(), rtol=0, atol=tolerance)
            ours, theirs = microseconds(with_count_read_back(call), rival)
            ratios.append(theirs / ours)
            print(f"{name:28}{size:10}{ours:12.1f}{theirs:12.1f}{ratios[-1]:8.2f}", flush=True)
            kernels.memory.release()
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
