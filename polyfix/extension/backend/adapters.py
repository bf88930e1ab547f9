"""Runners around other runners, so that the original and the fixed model take the same data."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from polygraphy import util
from polygraphy.backend.base import BaseRunner
from polygraphy.common import TensorMetadata
from polygraphy.datatype import DataType
from polygraphy.logger import G_LOGGER

from polyfix.compare.raw import result_folders
from polyfix.extension.backend.loaders import FixOnnx
from polyfix.extension.backend.messages import polygraphy_errors
from polyfix.files.input_list import add_to_input_list, write_raw
from polyfix.passes.interface import frozen_array


def as_numpy(array: Any) -> np.ndarray:
    return util.array.to_numpy(array) if util.array.is_torch(array) else np.asarray(array)


def _numpy_type(dtype: Any) -> np.dtype:
    return np.dtype(DataType.to_dtype(DataType.from_dtype(dtype), "numpy"))


class _Adapter(BaseRunner):
    def __init__(self, runner: BaseRunner) -> None:
        super().__init__(name=runner.name)
        self.runner = runner

    def activate_impl(self) -> None:
        self.runner.activate()

    def deactivate_impl(self) -> None:
        self.runner.deactivate()

    def get_input_metadata_impl(self) -> TensorMetadata:
        return self._own_inputs()

    def _own_inputs(self) -> TensorMetadata:
        return self.runner.get_input_metadata(use_numpy_dtypes=False)

    def _infer(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self.runner.infer(feed)
        self.inference_time = self.runner.last_inference_time()
        return outputs


class FixedRunner(_Adapter):
    """Gives a runner of a fixed model the original's input and output types, which a fix may have narrowed."""

    def __init__(self, runner: BaseRunner, fixed: FixOnnx) -> None:
        super().__init__(runner)
        self._fixed = fixed
        self._types: dict[str, np.dtype] = {}

    def activate_impl(self) -> None:
        self._types.update(self._fixed.original_types())
        super().activate_impl()

    def get_input_metadata_impl(self) -> TensorMetadata:
        metadata = TensorMetadata()
        for name, (dtype, shape) in self._own_inputs().items():
            original = DataType.from_dtype(self._types[name]) if self._is_plain(name) else dtype
            metadata.add(name, original, shape, min_shape=shape.min, max_shape=shape.max)
        return metadata

    def _is_plain(self, name: str) -> bool:
        return name in self._types and self._types[name].kind in "biuf" and self._types[name].isbuiltin == 1

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> dict[str, Any]:
        feed = dict(feed_dict)
        for name, (dtype, _) in self._own_inputs().items():
            if name in feed and self._is_plain(name) and dtype != DataType.from_dtype(self._types[name]):
                given = as_numpy(feed[name])
                feed[name] = given.astype(_numpy_type(dtype))
                if given.dtype.kind in "iu" and not np.array_equal(feed[name], given):
                    G_LOGGER.critical(
                        f"The data for the input {name!r} does not fit {dtype}, which it was narrowed to."
                    )
        return {
            name: array.astype(self._types[name], copy=False)
            if isinstance(array, np.ndarray) and self._is_plain(name)
            else array
            for name, array in self._infer(feed).items()
        }


class FrozenRunner(_Adapter):
    """Feeds a runner of the original model the values that the fixed model has as constants."""

    def __init__(self, runner: BaseRunner, frozen: Mapping[str, Any]) -> None:
        super().__init__(runner)
        self._frozen = frozen

    def activate_impl(self) -> None:
        super().activate_impl()
        if unfed := [name for name in self._frozen if name not in self._own_inputs()]:
            G_LOGGER.warning(f"{self.name} does not take the frozen inputs {unfed}, and keeps any defaults for them.")

    def get_input_metadata_impl(self) -> TensorMetadata:
        return TensorMetadata({name: entry for name, entry in self._own_inputs().items() if name not in self._frozen})

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> dict[str, Any]:
        feed = dict(feed_dict)
        for name, (dtype, shape) in self._own_inputs().items():
            if name in self._frozen:
                dims = ir.Shape([size if isinstance(size, int) and size >= 0 else None for size in shape])
                value = ir.Value(name=name, type=ir.TensorType(ir.DataType.from_numpy(_numpy_type(dtype))), shape=dims)
                with polygraphy_errors():
                    feed[name] = frozen_array(value, self._frozen[name])
        return self._infer(feed)


class Inputs(dict[int, dict[str, np.ndarray]]):
    """What a run was fed, by iteration, for the comparators: Polygraphy gives them only the outputs.

    `last_only` suits a streaming run, which compares each iteration before the next.
    """

    def __init__(self, *, last_only: bool = False) -> None:
        super().__init__()
        self._last_only = last_only

    def add(self, feed: Mapping[str, Any]) -> None:
        arrays = {name: as_numpy(array).copy() for name, array in feed.items()}
        iteration = next(reversed(self), -1) + 1
        if self._last_only:
            self.clear()
        self[iteration] = arrays


class RecordingRunner(_Adapter):
    """Adds what the runner is fed to `inputs`."""

    def __init__(self, runner: BaseRunner, inputs: Inputs, *, warm_up: int = 0) -> None:
        super().__init__(runner)
        self._inputs, self._skipped = inputs, iter(range(warm_up))

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> dict[str, Any]:
        if next(self._skipped, None) is None:
            self._inputs.add(feed_dict)
        return self._infer(feed_dict)


class SavingRunner(_Adapter):
    """Writes each run's outputs to `outputs/Result_N`, and its inputs for the list `input_list`, as .raw files."""

    def __init__(self, runner: BaseRunner, outputs: str, *, input_list: str | None = None, warm_up: int = 0) -> None:
        super().__init__(runner)
        self._outputs, self._input_list, self._runs = Path(outputs), input_list, itertools.count(-warm_up)

    def infer_impl(self, feed_dict: Mapping[str, Any]) -> dict[str, Any]:
        with polygraphy_errors():
            if (run := next(self._runs)) >= 0 and self._input_list:
                add_to_input_list(Path(self._input_list), run, {k: as_numpy(v) for k, v in feed_dict.items()})
            outputs = self._infer(feed_dict)
            if run == 0:
                self._remove_earlier()
            if run >= 0:
                write_raw(self._outputs / f"Result_{run}", {k: as_numpy(v) for k, v in outputs.items()})
        return outputs

    def _remove_earlier(self) -> None:
        """The files of an earlier command with more runs would pass for this one's."""
        for folder in result_folders(self._outputs):
            with contextlib.suppress(OSError):  # it holds other files too
                for file in folder.glob("*.raw"):
                    file.unlink()
                folder.rmdir()
