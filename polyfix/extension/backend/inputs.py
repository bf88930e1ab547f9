"""A data loader for the files that `--load-inputs` takes with polyfix."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from polyfix.extension.backend.messages import polygraphy_errors
from polyfix.files import load_model
from polyfix.files.inputs import Feed, read_feeds
from polyfix.ir import graphs


class LoadInputs:
    """Yields a feed for each run in the files, in the types of the model's inputs.

    Args:
        paths: .json, .npz and .npy files, folders of them, `NAME:FILE`, or input lists of qnn-net-run.
        model: The path of the ONNX model.
        shapes: The shapes of dynamic inputs, for files without a header.
        frozen: The inputs that need no data.
    """

    def __init__(
        self,
        paths: Sequence[str | os.PathLike[str]],
        model: str | os.PathLike[str],
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        frozen: Collection[str] = (),
    ) -> None:
        self._paths, self._model, self._shapes, self._frozen = paths, Path(model), shapes or {}, frozen

    def __iter__(self) -> Iterator[Feed]:
        with polygraphy_errors():
            ports = map(graphs.copy_value, graphs.fed_inputs(load_model(self._model).graph))
            inputs = {value.name or "": value for value in ports if value.name not in self._frozen}
            has_list = any(os.fspath(path).lower().endswith(".txt") for path in self._paths)
            for name in inputs.keys() & self._shapes.keys() if has_list else ():
                inputs[name].shape = ir.Shape(self._shapes[name])
            yield from read_feeds(self._paths, inputs)
