"""Reads headerless tensors, as `qnn-net-run` and other tools on a device write them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from polyfix.errors import PolyfixError
from polyfix.files.input_list import are_whole

_TYPES_BY_SIZE = {1: "uint8 or int8", 2: "float16 or uint16", 4: "float32 or int32", 8: "int64 or float64"}


def read_raw(path: str | os.PathLike[str], shape: Sequence[int | None], dtype: DTypeLike) -> np.ndarray:
    """The file's little-endian values. One dimension may be None, and then follows from the file's size."""
    dtype = np.dtype(dtype)
    wanted = f"{dtype.name} {['?' if size is None else size for size in shape]}".replace("'", "")
    unknown, count = list(shape).count(None), math.prod(size for size in shape if size is not None)
    if dtype.kind in "OUS" or unknown > 1:
        raise PolyfixError(f"Cannot read '{path}' as {wanted}: a raw file needs numbers, and a known shape.")
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise PolyfixError(f"Cannot read '{path}': {error.strerror}.") from None
    needed = count * dtype.itemsize
    if len(data) % needed if unknown and needed else len(data) != needed:
        problem = f"'{path}' has {len(data):,} bytes, and {wanted} needs {'a multiple of ' * unknown}{needed:,}."
        if not unknown and count and len(data) % count == 0 and (other := _TYPES_BY_SIZE.get(len(data) // count)):
            if other.startswith("float16") and dtype.kind == "f" and _looks_like_half(data):
                problem += " It is an FP16 file: its size would fit float16. Give --polyfix-raw-type float16."
            else:
                problem += f" The size would fit {other}: if the device wrote that, give --polyfix-raw-type."
        raise PolyfixError(problem)
    free = len(data) // needed if needed else 0
    return np.frombuffer(data, dtype).reshape([free if size is None else size for size in shape]).copy()


def _looks_like_half(data: bytes) -> bool:
    """Quantized 16-bit codes span their type, so as FP16 they hold NaN, or crowd around 32768, which reads as -0."""
    values = np.frombuffer(data, np.float16)
    return not np.isnan(values).any() and np.mean((values != 0) & (np.abs(values) < 2.0**-14)) < 0.5


def read_output(path: Path, shape: Sequence[int | None], declared: np.dtype, given: DTypeLike | None) -> np.ndarray:
    """An output of the type `declared`, from a file of the type `given` if the user named one.

    `qnn-net-run` writes FLOAT for every output, or with `--use_native_output_files` the device's own types: FP16 for
    floats, and INT32 for INT64.
    """
    if given is not None and (declared.kind == "f" or np.dtype(given) != np.float16):
        return read_raw(path, shape, given)
    count = math.prod(size or 0 for size in shape)
    if declared == np.float32 or not count or not path.is_file() or path.stat().st_size != 4 * count:
        return read_raw(path, shape, declared)
    floats = read_raw(path, shape, np.float32)
    if declared.kind not in "biu":
        return floats
    return (
        floats.astype(np.int64) if are_whole(floats) else floats.view(np.uint32 if declared.kind == "u" else np.int32)
    )


def result_folders(folder: Path) -> list[Path]:
    """The `Result_N` folders in it, by their numbers."""
    numbered = {int(p.name[7:]): p for p in folder.glob("Result_*") if re.fullmatch(r"Result_\d+", p.name)}
    return [numbered[number] for number in sorted(numbered)]


def find_runs(paths: Sequence[str | os.PathLike[str]], outputs: Collection[str]) -> list[dict[str, Path]]:
    """For each run the file of each output.

    A path is a folder of files that are named after the outputs, a folder of such `Result_N` folders, a file
    that is named after an output, or `OUTPUT:FILE`. Files together are one run.
    """
    runs: list[dict[str, Path]] = []
    loose: dict[str, Path] = {}
    for given in map(str, paths):
        if name := max((name for name in outputs if given.startswith(f"{name}:")), key=len, default=None):
            loose[name] = Path(given[len(name) + 1 :])
        elif (path := Path(given)).is_dir():
            for folder in result_folders(path) or [path]:
                files = {str(file.relative_to(folder)): file for file in sorted(folder.rglob("*.raw"))}
                runs.append(_complete(_assign(files, outputs), outputs, f"'{folder}'"))
        elif path.is_file():
            loose |= _assign({path.name: path}, outputs)
            if path not in loose.values():
                raise PolyfixError(
                    f"'{path}' is not named after an output. Write OUTPUT:FILE, for one of {[*outputs]}."
                )
        else:
            raise PolyfixError(f"Cannot read '{given}': there is no such file or folder.")
    return [*runs, loose] if loose else runs


def _complete(found: dict[str, Path], outputs: Collection[str], where: str) -> dict[str, Path]:
    if missing := [name for name in outputs if name not in found]:
        raise PolyfixError(f"{where} has no .raw file for the outputs {missing}. Name the files as OUTPUT:FILE.")
    return found


def _assign(files: dict[str, Path], outputs: Collection[str]) -> dict[str, Path]:
    """Converters turn punctuation into underscores, and `--use_native_output_files` adds `_native`."""

    def plain(name: str) -> str:
        return re.sub(r"\W", "_", name).strip("_")

    if len(files) == len(outputs) == 1:
        return dict(zip(outputs, files.values(), strict=True))
    stems = {name.removesuffix(".raw"): file for name, file in files.items()}
    near = {plain(stem).removesuffix("_native"): file for stem, file in reversed(stems.items())}
    found = {name: file for name in outputs if (file := stems.get(name) or near.get(plain(name)))}
    if len(set(found.values())) < len(found):
        raise PolyfixError(f"The names of the outputs {[*found]} are too alike to find their files. Write OUTPUT:FILE.")
    return found
