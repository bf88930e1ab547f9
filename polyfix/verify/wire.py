"""Sends Python objects through a pipe, with no second copy of their arrays on either side."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterator, Sequence
from typing import IO, Any

from polyfix import spill

_SMALL_BYTES, _STEP_BYTES, _ALIGNMENT = 2**16, 2**22, 64


def send(pipe: IO[bytes], message: Any) -> None:
    buffers: list[memoryview] = []

    def goes_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (is_small := buffer.raw().nbytes < _SMALL_BYTES):
            buffers.append(buffer.raw())
        return is_small

    frame = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=goes_inside)
    pickle.dump((frame, [buffer.nbytes for buffer in buffers]), pipe, pickle.HIGHEST_PROTOCOL)
    for buffer in buffers:
        for start in range(0, buffer.nbytes, _STEP_BYTES):
            pipe.write(buffer[start : start + _STEP_BYTES])
            spill.release(buffer)
        pipe.write(bytes(-buffer.nbytes % _ALIGNMENT))
    pipe.flush()


def receive(pipe: IO[bytes], *, may_spill: bool = False) -> Any:
    """With `may_spill`, the arrays of a large message go to a temporary file."""
    frame, sizes = pickle.load(pipe)
    starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
    parts = _read(pipe, total := starts.pop())
    whole = memoryview(spill.spilled(parts) if may_spill and total >= spill.LARGE_BYTES else _joined(parts))
    return pickle.loads(frame, buffers=_cut(whole, starts, sizes))


def _read(pipe: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (part := pipe.read(min(size, _STEP_BYTES))):
            raise EOFError
        size -= len(part)
        yield part


def _joined(parts: Iterator[bytes]) -> bytearray:
    whole = bytearray()
    for part in parts:
        whole += part
    return whole


def _cut(whole: memoryview, starts: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
    return [whole[start : start + size] for start, size in zip(starts, sizes, strict=True)]
