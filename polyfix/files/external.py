"""Checks where a model's external weights are, without reading them."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix.errors import PolyfixError


def resolve(tensors: Sequence[onnx.TensorProto], model: Path | None) -> None:
    """Point each tensor at the real, absolute path of its data, once that is known to be whole."""
    if not tensors:
        return
    if model is None:
        raise PolyfixError("The model's weights are in external files. Pass its path, or load it with its weights.")
    find = functools.cache(functools.partial(_find, model))
    for tensor in tensors:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        path, size = find(location)
        try:
            needed = math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).itemsize)
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or needed
        except (ValueError, TypeError):
            offset = length = needed = -1
        if min(offset, needed) < 0 or length < needed:
            raise PolyfixError(f"The external data of '{tensor.name}' has a bad offset, length or type: {entries}.")
        if offset + needed > size:
            raise PolyfixError(
                f"The external data file '{location}' is too short: it has {size:,} bytes, "
                f"and '{tensor.name}' ends at byte {offset + needed:,}."
                + (" It is a Git LFS pointer: run `git lfs pull`." if _is_lfs_pointer(path) else " Is it truncated?")
            )
        del tensor.external_data[:]
        for key, value in {"location": path, "offset": offset, "length": needed}.items():
            tensor.external_data.add(key=key, value=str(value))


def _is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(23) == b"version https://git-lfs"


def _find(model: Path, location: str) -> tuple[Path, int]:
    """In the Hugging Face cache, both files are links into one folder of blobs, which counts as the model's too."""
    outside = PolyfixError(f"The external data location {location!r} points outside the model's folder.")
    if "\0" in location or os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir:
        raise outside
    path = Path(os.path.realpath(model.parent / location))
    if not any(path.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise outside
    if not path.is_file():
        raise PolyfixError(f"The external data file '{model.parent / location}' is missing. Keep it beside the model.")
    if not os.access(path, os.R_OK):
        raise PolyfixError(f"The external data file '{model.parent / location}' cannot be read: permission denied.")
    return path, path.stat().st_size
