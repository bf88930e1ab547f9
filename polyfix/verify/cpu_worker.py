"""Runs one model at a time on the CPU, in ONNX Runtime or in ONNX's reference evaluator."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_run: Callable[[None, dict[str, Any]], Any] | None = None


def load(path: str, runtime: str, libraries: Sequence[str] = (), functions: bytes = b"", serial: bool = False) -> None:
    """`libraries` and the pickled `functions` implement the user's own operators."""
    global _run
    _run = None  # frees the last model's weights first
    if runtime == "onnx.reference":
        import onnx
        from onnx.reference import ReferenceEvaluator

        from polyfix.forms.dialect import STAND_IN_DOMAIN

        model = onnx.load(path, format="protobuf")
        for function in [each for each in model.functions if each.domain == STAND_IN_DOMAIN]:
            model.functions.remove(function)  # the evaluator loads a function even if nothing calls it
        own = [_reference_operator(*item) for item in pickle.loads(functions).items()] if functions else []
        _run = ReferenceEvaluator(model, new_ops=own).run
        return
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, int(serial)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for library in libraries:
        options.register_custom_ops_library(library)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    each_run = onnxruntime.RunOptions()  # without this, the memory of runs at several sizes would add up
    each_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    types = [output.type for output in session.get_outputs()]
    _run = lambda names, feed: [*map(_as_declared, session.run(names, feed, each_run), types)]  # noqa: E731


def _as_declared(output: Any, declared: str) -> Any:
    """ONNX Runtime gives this one 8-bit float as its bytes, and refuses to give the others."""
    if declared != "tensor(float8e4m3fn)":
        return output
    import ml_dtypes

    return output.view(ml_dtypes.float8_e4m3fn)


def _reference_operator(name: str, function: Callable[..., Any]) -> Any:
    from onnx.reference.op_run import OpRun

    def run(_: OpRun, *inputs: Any, plugin_version: Any = None, plugin_namespace: Any = None, **attributes: Any) -> Any:
        try:
            result = function(*inputs, **attributes)
        except Exception as error:
            raise RuntimeError(f"The `numpy` function of {name} failed: {error!r}") from None
        return tuple(map(np.asarray, result if isinstance(result, tuple) else [result]))

    domain, _, op_type = name.rpartition("::")
    return type(op_type, (OpRun,), {"op_domain": domain, "_run": run})


def run(feed: dict[str, np.ndarray]) -> list[Any]:
    assert _run is not None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(_run(None, feed))
