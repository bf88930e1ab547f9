"""Runs one model at a time on the CPU, in ONNX Runtime or in ONNX's reference evaluator."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

_run: Callable[[None, dict[str, Any]], Any] | None = None


def load(path: str, runtime: str) -> None:
    global _run
    _run = None  # frees the last model's weights first
    if runtime == "onnx.reference":
        import onnx
        from onnx.reference import ReferenceEvaluator

        _run = ReferenceEvaluator(onnx.load(path, format="protobuf")).run
        return
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    _run = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run


def run(feed: dict[str, np.ndarray]) -> list[Any]:
    assert _run is not None
    with warnings.catch_warnings(action="ignore"):
        return list(_run(None, feed))
