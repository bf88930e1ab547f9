"""Operators of the user's own, so that facts and verification continue past them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from polyfix.errors import PolyfixError
from polyfix.facts import Fact, NodeView, Sym, Unknown, symbolic
from polyfix.facts.transfer import TRANSFERS
from polyfix.ir import schemas

NUMPY_OPERATORS: dict[str, Callable[..., Any]] = {}
ONNXRUNTIME_LIBRARIES: list[str] = []
IMPLEMENTED: set[str] = set()  # the operators that either of those runs


class TensorType(NamedTuple):
    """A dynamic dimension in `shape` takes `+`, `-`, `*` and `//` like a number. None is a size that is not known."""

    dtype: Any
    shape: Sequence[Any]


def register_operator(
    name: str,
    *,
    outputs: Callable[..., TensorType | Sequence[TensorType]] | None = None,
    numpy: Callable[..., Any] | None = None,
    onnxruntime_library: str | os.PathLike[str] | None = None,
) -> None:
    """Describe the operator `domain::Type`. Both functions get the node's inputs, then its attributes by name.

    Args:
        outputs: From a `TensorType` for each input to one for each output. Rewrites take this as proven.
        numpy: From arrays to an array, or a tuple of them.
        onnxruntime_library: A custom-operator library, which verifies large models much faster than `numpy`.
    """
    if "::" not in name and schemas.first_opset(name) is not None:
        raise PolyfixError(f"'{name}' is a standard ONNX operator. Name your own as domain::Type.")
    if onnxruntime_library is not None:
        if not os.path.isfile(onnxruntime_library):
            raise PolyfixError(f"The ONNX Runtime library '{onnxruntime_library}' does not exist.")
        if (path := os.path.abspath(onnxruntime_library)) not in ONNXRUNTIME_LIBRARIES:
            ONNXRUNTIME_LIBRARIES.append(path)
    if numpy is not None:
        NUMPY_OPERATORS[name] = numpy
    if numpy is not None or onnxruntime_library is not None:
        IMPLEMENTED.add(name)
    if outputs is not None:
        TRANSFERS[name] = lambda view: _infer(outputs, view)


def for_runtime() -> tuple[list[str], bytes]:
    """The implementations as the process that runs the model takes them."""
    if not NUMPY_OPERATORS:
        return ONNXRUNTIME_LIBRARIES, b""
    import cloudpickle

    for function in NUMPY_OPERATORS.values():
        module = sys.modules.get(getattr(function, "__module__", ""))
        if module is not None and module.__spec__ is None:  # a script, which that process cannot import
            cloudpickle.register_pickle_by_value(module)
    return ONNXRUNTIME_LIBRARIES, cloudpickle.dumps(NUMPY_OPERATORS)


def _infer(outputs: Callable[..., Any], view: NodeView) -> list[Fact]:
    if any(fact is not None and fact.dtype is None for fact in view.inputs):
        raise Unknown("the type of an input is unknown")
    inputs = [fact and fact.dtype and TensorType(fact.dtype.numpy(), fact.dims) for fact in view.inputs]
    attributes = {
        key: view.attr(key) for key in view.node.attributes if key not in ("plugin_version", "plugin_namespace")
    }
    try:
        found = outputs(*inputs, **attributes)
        return [
            Fact(ir.DataType.from_numpy(np.dtype(dtype)), map(_as_dim, shape))
            for dtype, shape in ([found] if isinstance(found, TensorType) else found)
        ]
    except Exception as error:  # from the user's code
        raise PolyfixError(f"The `outputs` function of {view.operator} failed: {error!r}") from None


def _as_dim(size: Any) -> symbolic.Dim:
    return symbolic.unknown_dim() if size is None else size if isinstance(size, Sym) else int(size)
