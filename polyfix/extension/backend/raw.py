"""A runner that replays the output files of a run on a device."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike
from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.datatype import DataType
from polygraphy.logger import G_LOGGER

from polyfix.compare.raw import find_runs, read_output
from polyfix.compare.subject import Subject
from polyfix.errors import PolyfixError
from polyfix.extension.backend.loaders import Model, resolve
from polyfix.extension.backend.messages import polygraphy_errors


class RawRunner(BaseRunner):
    """Each inference reads one run's headerless files, with the types and shapes that the model gives for its inputs.

    Args:
        paths: Folders as `qnn-net-run` writes them, files that are named after outputs, or `OUTPUT:FILE`.
        dtype: The type in the files, if it is not the model's.
    """

    def __init__(
        self,
        model: Model,
        paths: Sequence[str | os.PathLike[str]],
        *,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, prefix="raw-files")
        self._subject = functools.cache(lambda: Subject(resolve(model)))
        self._paths, self._dtype = paths, dtype
        self._runs: list[dict[str, Path]] = []

    def activate_impl(self) -> None:
        with polygraphy_errors():
            self._runs[:] = find_runs(self._paths, self._subject().outputs)

    def deactivate_impl(self) -> None:
        if self._runs:
            G_LOGGER.warning(f"The raw files of {len(self._runs)} more runs were not compared, for lack of inputs.")

    def get_input_metadata_impl(self) -> TensorMetadata:
        metadata = TensorMetadata()
        for name, value in self._subject().inputs.items():
            shape = None if value.shape is None else [size if isinstance(size, int) else -1 for size in value.shape]
            metadata.add(name, DataType.from_dtype(int(value.dtype or 0), "onnx"), shape)
        return metadata

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if not self._runs:
            G_LOGGER.critical("There are more inputs than runs in the raw files.")
        files, self.inference_time = self._runs.pop(0), 0.0
        types = self._subject().inferred({name: tuple(array.shape) for name, array in feed_dict.items()})
        outputs = {}
        with polygraphy_errors():
            for name, path in files.items():
                tensor = types[name].tensor_type
                if not tensor.elem_type or not tensor.HasField("shape"):
                    raise PolyfixError(f"The model does not give the type and rank of its output '{name}'.")
                shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
                if None in shape:  # the size depends on the data, or is beyond shape inference
                    shape = self._shape_by_running(name, shape, feed_dict)
                outputs[name] = read_output(path, shape, ir.DataType(tensor.elem_type).numpy(), self._dtype)
        return outputs

    def _shape_by_running(self, name: str, shape: list[int | None], feed: Mapping[str, Any]) -> list[int | None]:
        """One unknown size is left to the file, since a device may well find another number of detections."""
        return shape if shape.count(None) == 1 else list(self._subject().evaluate(feed, ())[name].shape)
