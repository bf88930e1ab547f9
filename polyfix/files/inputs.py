"""Reads the data that a user gives for a model's inputs, and holds it to their types and shapes."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from polyfix.errors import PolyfixError, brief
from polyfix.files.input_list import read_input_list, read_raw
from polyfix.ir import profile

Feed: TypeAlias = dict[str, Any]
Inputs: TypeAlias = Mapping[str, ir.Value]
# Each run's arrays as they were read, after the words that name their source in a message.
_Read: TypeAlias = Iterator[tuple[str, Any]]

_FORMATS = ".json, .npz, .npy, .raw or qnn-net-run's input list (.txt)"


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def read_feeds(data: Any, inputs: Inputs) -> Iterator[Feed]:
    """A feed for each run. `data` is a mapping of arrays, a path, `NAME:FILE`, or an iterable of those."""
    for source, feed in _runs([data] if is_path(data) or isinstance(data, Mapping) else data, inputs):
        if not isinstance(feed, Mapping):
            raise PolyfixError(f"Each run in {source} must map the inputs' names to arrays: {_names(inputs)}.")
        if missing := [name for name in inputs if name not in feed]:
            raise PolyfixError(f"The input '{missing[0]}' is missing from {source}, which has {_names(feed)}.")
        yield {name: _fitted(feed[name], value, f"The data for '{name}' in {source}") for name, value in inputs.items()}


def files_named(data: Any) -> list[Path]:
    """All that the paths among the data may stand for. Only a list is looked into: a loader can be read only once."""
    texts = [os.fspath(item) for item in (data if isinstance(data, list | tuple) else [data]) if is_path(item)]
    paths = [Path(text.split(":", colons)[-1]).expanduser() for text in texts for colons in range(text.count(":") + 1)]
    return [*paths, *(file for path in paths if os.path.isdir(path) for file in _files_in(path))]


def _files_in(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in (".json", ".npy", ".npz")]


def _names(names: Iterable[object]) -> str:
    return brief(", ".join(f"'{name}'" for name in names) or "none")


def _runs(items: Iterable[Any], inputs: Inputs) -> _Read:
    """The first `NAME:FILE` of each input make one run, the second ones the next, and so on."""
    by_input: dict[str, list[Path]] = {}
    for item in items:
        if not is_path(item):
            yield "the given data", item
            continue
        text = os.fspath(item)
        name = max((name for name in inputs if text.startswith(f"{name}:")), key=len, default=None)
        if name is not None and not os.path.exists(text):
            by_input.setdefault(name, []).append(Path(text[len(name) + 1 :]).expanduser())
        elif ":" in text and not os.path.exists(text) and os.path.exists(text.rpartition(":")[2]):
            raise PolyfixError(f"'{text}' does not start with the name of an input. They are: {_names(inputs)}.")
        else:
            yield from _from_path(Path(text), inputs)
    if len(set(map(len, by_input.values()))) > 1:
        counts = ", ".join(f"{len(paths)} for '{name}'" for name, paths in by_input.items())
        raise PolyfixError(f"Each input needs one file for each run, and there are {counts}.")
    for paths in zip(*by_input.values(), strict=True):
        yield _names(paths), {name: _one_array(path, inputs[name]) for name, path in zip(by_input, paths, strict=True)}


def _from_path(path: Path, inputs: Inputs) -> _Read:
    source, suffix = f"'{path}'", path.suffix.lower()
    if path.is_dir():
        if not (files := _files_in(path)):
            raise PolyfixError(f"The folder {source} holds no .json, .npz or .npy file.")
        for file in files:
            yield from _from_path(file, inputs)
    elif suffix == ".txt":
        with _reading(path):
            content = path.read_bytes()
            lines = content.decode(json.detect_encoding(content)).splitlines()
        yield from read_input_list(path, lines, inputs)
    elif suffix == ".raw":
        name = _only_input(inputs, path)
        yield source, {name: read_raw(path, inputs[name])}
    elif suffix in (".npy", ".npz"):
        arrays = _numpy(path)
        is_unnamed = list(arrays) == ["arr_0"] and "arr_0" not in inputs
        yield source, {_only_input(inputs, path): arrays["arr_0"]} if is_unnamed else arrays
    else:
        content = _json(path)
        has_runs = isinstance(content, list) and all(isinstance(run, Mapping) for run in content)
        for run in content if has_runs else [content]:
            yield source, run if isinstance(run, Mapping) else {_only_input(inputs, path): run}


def _only_input(inputs: Inputs, path: Path) -> str:
    if len(inputs) != 1:
        raise PolyfixError(
            f"'{path}' holds one array with no name, and the model's inputs are: {_names(inputs)}. "
            "Give NAME:FILE for each, or one .npz file with all of them."
        )
    return next(iter(inputs))


def _one_array(path: Path, value: ir.Value) -> Any:
    if path.suffix.lower() == ".raw":
        return read_raw(path, value)
    name = value.name or ""
    content = _numpy(path) if path.suffix.lower() in (".npy", ".npz") else _json(path)
    if not isinstance(content, Mapping):
        return content
    if name not in content and len(content) != 1:
        raise PolyfixError(f"'{path}' holds several arrays, and none is named '{name}': {_names(content)}.")
    return content[name] if name in content else next(iter(content.values()))


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PolyfixError(f"Cannot read the input data '{path}': {error.strerror or error}.") from None
    except Exception as error:  # NumPy, zipfile, json and Polygraphy's decoders raise all kinds
        is_text = isinstance(error, json.JSONDecodeError) and path.suffix.lower() == ".json"
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else brief(error, 200).rstrip(".")
        formats = "" if is_text else f" polyfix reads {_FORMATS}."
        raise PolyfixError(f"Cannot read the input data '{path}': {cause}.{formats}") from None


def _numpy(path: Path) -> dict[str, np.ndarray]:
    """The array of an .npy file gets the name that `numpy.savez` gives an unnamed one."""
    with _reading(path), path.open("rb") as file:
        content = np.load(file, allow_pickle=False)
        return {"arr_0": content} if isinstance(content, np.ndarray) else dict(content)


def _json(path: Path) -> Any:
    """Plain lists, or the arrays that Polygraphy's `--save-inputs` writes."""
    from polygraphy.json import from_json

    with _reading(path):
        return from_json(path.read_bytes())


def _fitted(given: Any, value: ir.Value, what: str) -> Any:
    if isinstance(value.type, ir.SequenceType) and isinstance(given, Sequence):
        return [exactly_as(item, value.dtype, what) for item in given]
    if not isinstance(value.type, ir.TensorType):
        return given
    array = exactly_as(given, value.dtype, what)
    if array.size == 1 and value.shape is not None and all(dim == 1 for dim in value.shape):
        return array.reshape(value.shape.numpy())
    if problem := profile.misfit(value, array.shape):
        raise PolyfixError(f"{what} {problem}.")
    return array


def exactly_as(given: Any, dtype: ir.DataType | None, what: str) -> np.ndarray:
    """The array in this type. Floats may be rounded to it, and nothing may be cut off or wrap around."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise PolyfixError(f"{what} is not an array of numbers: its rows differ in length or in depth.") from None
    if dtype is None or dtype == ir.DataType.STRING:
        return array if dtype is None else array.astype(str).astype(object)
    if array.dtype.kind in "OSUMm" or array.dtype.names or (array.dtype.kind == "c" and dtype.numpy().kind != "c"):
        strays = (item for item in np.asarray(given, object).flat if not isinstance(item, int | float))
        held = next(map(repr, strays), "objects, or an integer past 64 bits")
        raise PolyfixError(f"{what} is not an array of numbers: it holds {brief(held, 60)}.")
    if array.dtype == dtype.numpy():
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy())
        is_lost = np.isfinite(result) != np.isfinite(array) if dtype.is_floating_point() else result != array
    if is_lost.any() and dtype.numpy().kind != "c":
        raise PolyfixError(f"{what} does not fit its type, {dtype.name}: it holds {array[is_lost][0]}.")
    return result
