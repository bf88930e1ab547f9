"""Keeps large arrays in temporary files, and goes through arrays piece by piece.

The inputs and outputs of a model at its greatest shapes can take gigabytes, and polyfix keeps those of several runs.
"""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from polyfix.errors import PolyfixError

if TYPE_CHECKING:
    import numpy as np

LARGE_BYTES = 2**24
PIECE = 2**18  # elements


class _Spilled(mmap.mmap):
    """A file's content, so its pages can be dropped at any time."""


def spilled(parts: Iterable[Any]) -> mmap.mmap:
    """The parts' bytes, one after another, in a file that goes with the result."""
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(parts)
            file.flush()
            return _Spilled(file.fileno(), 0)
    except OSError as error:
        raise PolyfixError(f"Cannot keep the data of a run in '{tempfile.gettempdir()}': {error.strerror}.") from None


def release(data: Any) -> None:
    """If this array or view lies in such a file, give back the memory that reading it took."""
    while data is not None and not isinstance(data, _Spilled):
        data = data.obj if isinstance(data, memoryview) else getattr(data, "base", None)
    if data is not None and hasattr(data, "madvise"):  # Windows has none
        data.madvise(mmap.MADV_DONTNEED)


def pieces(*arrays: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The same stretch of each of these arrays of one size, flattened."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, PIECE):
        yield [array[start : start + PIECE] for array in flat]
        for array in flat:
            release(array)
