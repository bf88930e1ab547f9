"""Changes to the model's inputs that the user asked for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Change, Grade, Workspace, model_pass
from polyfix.errors import PolyfixError
from polyfix.files.inputs import exactly_as
from polyfix.ir import profile


def frozen_array(value: ir.Value, given: Any) -> np.ndarray:
    """The given value in the input's type and shape. One number also fills a static shape."""
    what = f"The value {given!r} for the input '{value.name}'"
    if not isinstance(value.type, ir.TensorType):
        raise PolyfixError(f"The input '{value.name}' is not a tensor, and cannot be frozen.")
    array = exactly_as(given, value.dtype, what)
    if (
        array.size == 1
        and value.shape is not None
        and value.shape.is_static()
        and min(value.shape.numpy(), default=0) >= 0
    ):
        return np.full(value.shape.numpy(), array.reshape(()))
    if problem := profile.misfit(value, array.shape):
        raise PolyfixError(f"{what} {problem}.")
    return array


@model_pass(grade=Grade.INTERFACE)
def freeze_input(work: Workspace) -> Iterator[Change]:
    """Turns an input into a constant, as `--freeze-input` asks."""
    graph = work.model.graph
    for name, given in work.options.freeze.items():
        value = profile.find_input(graph, name, "--freeze-input")
        array = frozen_array(value, given)
        profile.check_frozen(work.model, name, array)
        graph.inputs.remove(value)
        value.const_value, value.shape = ir.Tensor(array, name=name), ir.Shape(array.shape)
        graph.initializers.add(value)
        yield Change(name, f"is now the constant {np.array2string(array, separator=',', threshold=8)}", "input")


@model_pass(grade=Grade.INTERFACE)
def override_input_shapes(work: Workspace) -> Iterator[Change]:
    """Makes an input's dimensions static, as `--override-input-shapes` or `--dim NAME=N` asks."""
    for name, given in work.options.input_shapes.items():
        if name in work.options.freeze:
            raise PolyfixError(f"The input '{name}' is frozen, so its value gives its shape. Do not override that.")
        value = profile.find_input(work.model.graph, name, "--override-input-shapes")
        sizes = profile.as_sizes(given, f"The new shape of '{name}'")
        if value.shape is not None and len(value.shape) != len(sizes):
            problem = profile.misfit(value, profile.pinned((), sizes))
            raise PolyfixError(f"The new shape {list(sizes)} of '{name}' {problem}.")
        before = value.shape or [None] * len(sizes)
        shape = ir.Shape([own if size is None else size for own, size in zip(before, sizes, strict=True)])
        if value.shape != shape:
            profile.pin_stored(work.model, name, sizes)
            value.shape = shape
            yield Change(name, f"is now [{', '.join(map(str, shape))}]", "input")


@model_pass(grade=Grade.INTERFACE, opt_in=True)
def freeze_default_inputs(work: Workspace) -> Iterator[Change]:
    """Makes constants of the initializers that are also listed as inputs.

    ONNX Runtime lets a caller override those, so nothing is proven from their values. TensorRT does not.
    """
    yield from (Change(name, "can no longer be overridden", "input") for name in _unlist_initializers(work.model.graph))


@model_pass()
def raise_ir_version(work: Workspace) -> Iterator[Change]:
    """Moves a model from IR version 3, in which every weight must be listed as an input too, to version 4."""
    if work.model.ir_version < 4:
        work.model.ir_version = 4
        yield Change(
            work.model.graph.name or "", f"{len(_unlist_initializers(work.model.graph))} weights unlisted", "graph"
        )


def _unlist_initializers(graph: ir.Graph) -> list[str]:
    listed = [value.name or "" for value in graph.inputs if value.is_initializer()]
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    return listed
