"""Compiles and runs one model at a time on the simulator of QNN's HTP back end, with CPU fallback off."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any

# FP16 needs a chip to be named: this is the Snapdragon 8 Gen 3.
_CHIP = {"enable_htp_fp16_precision": "1", "soc_model": "57", "htp_arch": "75"}
_VERBOSE = 0
_FAILED = re.compile(
    r"Validation FAILED for .*\n\s*Operator type: (\w+) Node name: (.*) Node index.*\n(?:.*\n)*?\s*REASON : (.*)"
)
_COMPLAINT = re.compile(r"\[([WE]):onnxruntime:[^\]]*\] (.*?)(?:\x1b\[m)?$", re.MULTILINE)

_session: Any = None


@functools.cache
def _provider() -> tuple[Any, list[Any], dict[str, str]]:
    import onnxruntime
    import onnxruntime_qnn as qnn

    onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    if not devices:
        raise RuntimeError("ONNX Runtime finds no QNN device or simulator")
    return onnxruntime, devices, {"backend_path": qnn.get_qnn_htp_path(), **_CHIP}


def start() -> None:
    _provider()


@contextlib.contextmanager
def _captured_log() -> Iterator[IO[bytes]]:
    """The exception names no node. The log does, and goes straight to the file descriptor."""
    with tempfile.TemporaryFile() as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(saved, 2)
            os.close(saved)


def compile_model(path: str, context: str = "") -> list[tuple[str, str, str]]:
    """The refusals, each with its node's name and operator where known. Without any, `run` may follow.

    `context` is where to write a model that only refers to the compiled graph, which goes to a file beside it.
    """
    global _session
    _session = None
    onnxruntime, devices, settings = _provider()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _VERBOSE
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if context:
        for key, value in {"enable": "1", "embed_mode": "0", "file_path": context}.items():
            options.add_session_config_entry(f"ep.context_{key}", value)
    options.add_provider_for_devices(devices, settings)
    with _captured_log() as log:
        try:
            _session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            log.seek(0)
            return _refusals(log.read().decode(errors="replace"), str(error))
    return []


def _refusals(log: str, error: str) -> list[tuple[str, str, str]]:
    """The provider looks at the nodes twice, and some fusions take a node only the second time."""
    complaints = _COMPLAINT.findall(log)
    failed = _FAILED.findall(log.rpartition("GetCapability pass")[2]) if "CPU EP" in error else []

    def reason(name: str, given: str) -> str:
        return next((text for _, text in complaints if name and f"node `{name}" in text), given)

    causes = [text for level, text in complaints if level == "E" and text not in error]
    named = [(name, operator, reason(name, given)) for operator, name, given in failed]
    return named or [("", "", " ".join([*causes[:2], error]))]


def run(feed: dict[str, Any]) -> list[Any]:
    return list(_session.run(None, feed))
