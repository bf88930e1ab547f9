"""The input list of Qualcomm's qnn-net-run: a line for each run, which names a headerless file for each input."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from polyfix.errors import PolyfixError

_OUTPUT_LINES = ("#", "%")  # they name the outputs to keep
_AMBIGUOUS = 2**22  # larger floats are mostly whole, whatever their bits were meant as


def read_input_list(
    path: Path, lines: Sequence[str], inputs: Mapping[str, ir.Value]
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Each line has `NAME:=FILE` for each input, or only the files, in the order of the model's inputs."""
    numbered = enumerate(map(str.strip, lines), 1)
    if not (runs := [(number, line) for number, line in numbered if line and not line.startswith(_OUTPUT_LINES)]):
        raise PolyfixError(f"The input list '{path}' is empty.")
    for number, line in runs:
        where = f"line {number} of '{path}'"
        files = _files(line, list(inputs), where)
        yield where, {name: read_raw(_located(file, path, where), inputs[name]) for name, file in files.items()}


def _converted(name: str) -> str:
    """As QNN's converters rename a tensor."""
    return re.sub(r"\W", "_", name)


def write_raw(folder: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, Path]:
    """A headerless file for each array. Gives the files by the converted names."""
    files = {_converted(name): folder / f"{_converted(name)}.raw" for name in arrays}
    if len({name.lower() for name in files}) < len(arrays):
        raise PolyfixError(f"The names {list(arrays)} are too alike to name files after them.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for (name, array), file in zip(arrays.items(), files.values(), strict=True):
            if array.dtype.kind in "OUS":
                raise PolyfixError(f"'{name}' is not a tensor of numbers, so a .raw file cannot hold it.")
            array.tofile(file)
    except OSError as error:
        raise PolyfixError(f"Cannot write the .raw files in '{folder}': {error.strerror}.") from None
    return files


def add_to_input_list(path: Path, run: int, feed: Mapping[str, np.ndarray]) -> None:
    """Write one run's inputs as FLOAT, which qnn-net-run reads by default. The first run starts a new list."""
    floats = {
        name: array.astype(np.float32) if array.dtype.kind not in "OUS" else array for name, array in feed.items()
    }
    for name, array in feed.items():
        if array.dtype.kind in "iu" and (lost := array[floats[name].astype(np.float64) != array]).size:
            raise PolyfixError(f"The input '{name}' holds {lost[0]}, which qnn-net-run's FLOAT files cannot hold.")
    files = write_raw(path.parent / f"Input_{run}", floats)
    entries = [
        f"{name}:=" * (len(files) > 1) + file.relative_to(path.parent).as_posix() for name, file in files.items()
    ]
    try:
        with path.open("a" if run else "w", encoding="utf-8", newline="\n") as listing:
            listing.write(" ".join(entries) + "\n")
    except OSError as error:
        raise PolyfixError(f"Cannot write '{path}': {error.strerror}.") from None


def _files(line: str, names: Sequence[str], where: str) -> dict[str, str]:
    if ":=" not in line:
        files = [line] if len(names) == 1 else line.split()
        if len(files) != len(names):
            raise PolyfixError(f"The model needs a file for each of {list(names)}, and {where} has {len(files)}.")
        return dict(zip(names, files, strict=True))
    entries = dict(re.findall(r"(\S+?)\s*:=\s*(.+?)(?=\s+\S+\s*:=|$)", line))
    spelled = {_converted(name): name for name in names}
    files_by_input = {key if key in names else spelled.get(key): file for key, file in entries.items()}
    if missing := [name for name in names if name not in files_by_input]:
        raise PolyfixError(f"The input '{missing[0]}' is missing from {where}, which has {list(entries)}.")
    return {name: files_by_input[name] for name in names}


def _located(file: str, listing: Path, where: str) -> Path:
    """qnn-net-run looks in the current folder. A list that was moved together with its files is served too."""
    path = Path(file.strip("\"'").replace("\\", "/"))
    try:
        return next(each for each in (path, listing.parent / path) if each.is_file())
    except (StopIteration, OSError, ValueError):
        raise PolyfixError(f"The file '{file[:200]}' on {where} is neither here nor beside the list.") from None


def read_raw(path: Path, value: ir.Value) -> np.ndarray:
    """qnn-net-run reads FLOAT for any input, or with `--use_native_input_files` the converted model's own type."""
    dtype = (value.dtype or ir.DataType.FLOAT).numpy()
    dims = [dim if isinstance(dim, int) and dim >= 0 else -1 for dim in value.shape or ()]
    if value.shape is None or dims.count(-1) > (dtype == np.float32) or dtype.kind == "O":
        raise PolyfixError(
            f"'{path}' has no header, so '{value.name}' must be numbers of a known shape, and its shape is "
            f"{value.shape}. Give it with --override-input-shapes."
        )
    try:
        data = path.read_bytes()
    except OSError as error:
        raise PolyfixError(f"Cannot read the input data '{path}': {error.strerror}.") from None
    count = abs(math.prod(dims))
    if count and -1 in dims and not len(data) % (4 * count):
        count = len(data) // 4
    if len(data) == 4 * count:
        floats = np.frombuffer(data, np.float32)
        # Read as FLOAT, a small INT32 is a tiny fraction, a large one is far beyond INT32, and a negative one NaN.
        is_int32 = dtype.kind in "iu" and dtype.itemsize >= 4 and not are_whole(floats)
        if dtype.kind in "iu" and dtype.itemsize >= 4 and not is_int32 and np.any(np.abs(floats) >= _AMBIGUOUS):
            raise PolyfixError(f"'{path}' makes sense both as FLOAT and as INT32. Give '{value.name}' as an .npy file.")
        return (np.frombuffer(data, f"{dtype.kind}4") if is_int32 else floats).reshape(dims)
    if len(data) == dtype.itemsize * count:
        return np.frombuffer(data, dtype).reshape(dims)
    sizes = dict.fromkeys(f"{count * each.itemsize:,} as {each.name}" for each in (np.dtype(np.float32), dtype))
    needs = "a multiple of " * (-1 in dims) + " or ".join(sizes)
    raise PolyfixError(f"'{path}' has {len(data):,} bytes, and '{value.name}' of {value.shape} needs {needs}.")


def are_whole(floats: np.ndarray) -> bool:
    return bool(np.all(np.abs(floats) < 2**31) and np.all(floats == np.floor(floats)))
