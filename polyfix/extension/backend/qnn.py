"""A runner on Qualcomm's HTP, through onnxruntime-qnn."""

from __future__ import annotations

import contextlib
import platform
from pathlib import Path
from typing import Any

import onnx
from polygraphy.backend.base import BaseRunner
from polygraphy.backend.onnxrt import OnnxrtRunner
from polygraphy.logger import G_LOGGER

from polyfix.errors import PolyfixError, brief
from polyfix.extension.backend.loaders import Model, resolve
from polyfix.extension.backend.messages import polygraphy_errors
from polyfix.files import load_model
from polyfix.ir.graphs import fed_inputs
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report.terminal import printable
from polyfix.targets.qnn.check import HTP_WORKER
from polyfix.verify.child import Child, ChildError

_SIMULATED = {"soc": 57, "arch": 75}


class QnnRunner(OnnxrtRunner):
    """Runs the whole model on the HTP, or on its simulator on x86-64. No node falls back to the CPU.

    Args:
        model: A path, a `ModelProto`, or a loader of either.
        soc: QNN's number for the SoC. Default: the device's; 57 (SM8650) on the simulator.
        arch: The HTP architecture, such as 75. Default: that of the SoC.
        precision: fp16 or fp32, for a float model.
    """

    def __init__(
        self,
        model: Model,
        *,
        soc: int | None = None,
        arch: int | None = None,
        precision: str = "fp16",
        name: str | None = None,
    ) -> None:
        if precision not in ("fp16", "fp32"):
            G_LOGGER.critical(f"Unknown precision {precision!r} for the HTP. Choose fp16 or fp32.")
        if soc is None and platform.machine().lower() in ("x86_64", "amd64"):
            soc, arch = _SIMULATED["soc"], arch or _SIMULATED["arch"]
        settings = {"soc_model": soc, "htp_arch": arch, "enable_htp_fp16_precision": int(precision == "fp16")}
        given = {key: str(value) for key, value in settings.items() if value is not None}
        super().__init__(lambda: _session(model, given), name=name or BaseRunner(prefix="qnn-runner").name)


def _session(model: Model, settings: dict[str, str]) -> Any:
    import onnxruntime

    try:
        import onnxruntime_qnn as qnn
    except ImportError:
        G_LOGGER.critical("The QNN runner needs its provider: pip install onnxruntime-qnn")
    source = resolve(model)
    with polygraphy_errors():
        _require_static_inputs(source)
    if not any(device.ep_name == qnn.get_ep_name() for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1 if G_LOGGER.module_severity.get() <= G_LOGGER.VERBOSE else 3
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    try:
        options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path(), **settings})
        data = source if isinstance(source, Path) else source.SerializeToString()
        return onnxruntime.InferenceSession(data, options, enable_fallback=0)
    except Exception as error:  # ONNX Runtime's errors share no base class
        lines = [f"The HTP refuses the model, or the settings {settings}: {brief(error)}", *_refused_nodes(source)]
        advice = "`polygraphy check polyfix MODEL --target qnn-htp` explains refusals, and --polyfix mends what it can."
        G_LOGGER.critical("\n".join([*map(printable, lines), advice]))


def _refused_nodes(source: Path | onnx.ModelProto) -> list[str]:
    """Only the verbose log names them, so the model is compiled again where that can be read."""
    if isinstance(source, Path):
        with contextlib.suppress(ChildError), Child(HTP_WORKER, Options.timeout, Progress(G_LOGGER.info)) as child:
            refusals = child.call("compile_model", str(source))
            return [f"  {op} {name or '(unnamed)'}: {brief(why, 200)}" for name, op, why in refusals if op][:20]
    return []


def _require_static_inputs(source: Path | onnx.ModelProto) -> None:
    for value in fed_inputs(load_model(source).graph):
        if value.shape is None or not value.shape.is_static():
            raise PolyfixError(
                f"The HTP needs static shapes, and the input '{value.name}' is {value.shape}. "
                "Give --polyfix and --input-shapes NAME:[D0,D1,...]."
            )
