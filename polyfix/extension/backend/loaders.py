"""Lazy loaders of models."""

from __future__ import annotations

import functools
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from polygraphy import util
from polygraphy.backend.base import BaseLoader
from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER

from polyfix.api import fix_into
from polyfix.compare.subject import Subject
from polyfix.extension.arguments import load_scripts
from polyfix.extension.backend.messages import polygraphy_errors, reworded
from polyfix.files import load_model
from polyfix.files.inputs import files_named
from polyfix.report import Report
from polyfix.report.terminal import summary
from polyfix.targets.catalog import choose_target
from polyfix.targets.tensorrt.target import TensorRT
from polyfix.verify.values import doubts

Loaded: TypeAlias = str | os.PathLike[str] | onnx.ModelProto
Model: TypeAlias = Loaded | Callable[[], Loaded]

_MAX_FEEDS = 16  # a data loader may hold a whole calibration set, and the feeds are kept in memory


def resolve(model: Model) -> Path | onnx.ModelProto:
    loaded = model() if callable(model) else model
    return loaded if isinstance(loaded, onnx.ModelProto) else Path(loaded)


class _FileLoader(BaseLoader):
    """Writes a model once, when it is first asked for."""

    def __init__(self, output: str | os.PathLike[str] | None = None) -> None:
        self._is_temporary = output is None
        if output is None:  # made now, so that this process removes it even if a forked one fills it
            folder = tempfile.mkdtemp(prefix="polyfix-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            output = Path(folder, "model.onnx")
        self._path = Path(output)
        self._written: dict[str, Any] = {}  # Polygraphy's self-checks forbid a loader to set attributes in a call

    def _write(self, path: Path) -> dict[str, Any]:
        """What there is to remember of it."""
        raise NotImplementedError

    def path(self) -> str:
        """The model's file, with any external weights beside it. A temporary one lasts as long as this loader."""
        if not self._written:
            with polygraphy_errors():
                self._written.update(self._write(self._path), done=True)
        return str(self._path)

    def call_impl(self) -> onnx.ModelProto:
        return onnx.load(self.path(), format="protobuf")


class FixOnnx(_FileLoader):
    """Loads a model as `polyfix.fix` rewrites it. Calling it gives a `ModelProto`, and `path` a file.

    Args:
        model: A path, a `ModelProto`, or a loader of either.
        output: Where to write the fixed model. Default: a temporary file.
        scripts: Python files to run first, which register rules.
        strict: Raise if the target would still misread the model. What it refuses is left for it to report.
        options: Those of `polyfix.fix`. Only the first 16 feeds of `data` are read.
    """

    def __init__(
        self,
        model: Model,
        *,
        output: str | os.PathLike[str] | None = None,
        scripts: Sequence[str] = (),
        strict: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(output)
        self._source = functools.cache(lambda: _with_typed_outputs(resolve(model)))
        self._scripts, self._strict, self._options = scripts, strict, options

    @property
    def report(self) -> Report:
        self.path()
        return self._written["report"]

    def original_types(self) -> dict[str, np.dtype]:
        """Of the inputs and outputs before the fix."""
        with polygraphy_errors():
            graph = load_model(self._source()).graph
        return {value.name or "": value.dtype.numpy() for value in (*graph.inputs, *graph.outputs) if value.dtype}

    def _write(self, path: Path) -> dict[str, Any]:
        load_scripts(self._scripts)
        options = dict(self._options)
        if options.get("data") is not None and not files_named(options["data"]):
            options["data"] = _arrays(itertools.islice(options["data"], _MAX_FEEDS))
        options["progress"] = lambda line: G_LOGGER.info(reworded(line))
        report = fix_into(self._source(), path, is_temporary=self._is_temporary, **options)
        text = reworded(summary(report, verbose=G_LOGGER.module_severity.get() <= G_LOGGER.VERBOSE))
        (G_LOGGER.info if report.ok else G_LOGGER.warning)(text)
        if self._strict and (misread := {blocker.limit for blocker in report.blockers if blocker.misread}):
            verb = "could" if misread == {doubts.UNKNOWN} else "would"
            G_LOGGER.critical(f"Stopped: {report.target} {verb} accept this model and compute wrong results.")
        return {"report": report}


def _arrays(feeds: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    try:
        return [{k: util.array.to_numpy(v) if util.array.is_torch(v) else v for k, v in f.items()} for f in feeds]
    except PolygraphyException:
        raise
    except Exception as error:  # from the user's file or script
        return G_LOGGER.critical(f"Cannot load the input data: {type(error).__name__}: {error}")


def _with_typed_outputs(model: Path | onnx.ModelProto) -> Path | onnx.ModelProto:
    """`ModifyOutputs` leaves the outputs that it marks without the type that valid ONNX needs."""
    if isinstance(model, onnx.ModelProto) and not all(output.type.WhichOneof("value") for output in model.graph.output):
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model


class NeedsStrongTyping:
    """For the `strongly_typed` of Polygraphy's network loaders: true if TensorRT must obey the model's own types.

    It reads the file that `path` gives only when the loader asks.
    """

    def __init__(self, path: Callable[[], str], target: str = "trt") -> None:
        self._path, self._target = path, target

    def __bool__(self) -> bool:
        target = choose_target(self._target)
        return isinstance(target, TensorRT) and target.is_strongly_typed(load_model(Path(self._path())))


class ExposeTensors(_FileLoader):
    """Loads a model with every tensor of its main graph that depends on the inputs' values as an output.

    TensorRT needs `untyped=False`, which leaves out the tensors whose type ONNX cannot infer. The HTP needs
    `fused=True`, which leaves out those inside its kernels: it refuses the Erf of a GELU that has been taken apart.
    """

    def __init__(self, model: Model, *, untyped: bool = True, fused: bool = False) -> None:
        super().__init__()
        self._model, self._untyped, self._fused = model, untyped, fused

    def _write(self, path: Path) -> dict[str, Any]:
        subject = Subject(resolve(self._model))
        subject.expose(path, subject.outside_kernels() if self._fused else None, untyped=self._untyped)
        return {}
