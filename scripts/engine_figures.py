"""Prints the tables of docs/engines.md, and the effort of the search in docs/fp16.md.

    python scripts/engine_figures.py int8 FOLDER/*.onnx     quantized by ONNX Runtime, fixed, and built
    python scripts/engine_figures.py fp16 FOLDER/*.onnx     fixed with --fp16, and built

scripts/engine_export.py writes the models. They have static shapes.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

import polyfix
from polyfix.report.wording import tally

LAYERS = ["Conv", "Gemm", "MatMul"]
STATIC = {
    "static, symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "static, defaults": {},
    "static, UINT8": {"activation_type": quantization.QuantType.QUInt8, "per_channel": True},
}
FIRST_TRIAL, AFTER_SEARCH = "Comparing the outputs, with each", "Writing the model"


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def draw(path: Path, count: int, seed: int) -> list[dict]:
    """Noise in 0..1, or common tokens of which none is masked."""
    rng, ports = np.random.default_rng(seed), session(path).get_inputs()

    def values(port) -> np.ndarray:
        if port.type == "tensor(float)":
            return rng.random(port.shape, np.float32)
        return np.ones(port.shape, np.int64) if "mask" in port.name else rng.integers(1000, 20000, port.shape)

    return [{port.name: values(port) for port in ports} for _ in range(count)]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[dict]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict | None:
        return next(self._feeds, None)


def first_outputs(path: Path, feeds: list[dict]) -> np.ndarray:
    loaded = session(path)
    return np.stack([loaded.run(None, feed)[0] for feed in feeds])


def kernels(report: polyfix.Report) -> str:
    if (engine := report.engine) is None or not report.ok:
        return "not ready | | | "
    counts = (tally(each) or "-" for each in (engine.convolutions, engine.products, engine.fused_attention))
    return " | ".join([*counts, f"{engine.activation_memory / 1e6:.1f} MB"])


def int8(path: Path, folder: Path) -> None:
    known, unseen = draw(path, 4, 0), draw(path, 4, 1)
    quantized, fixed, exact = folder / "quantized.onnx", folder / "fixed.onnx", first_outputs(path, unseen)
    is_text = "input_ids" in known[0]
    for kind in (*STATIC, "dynamic"):
        if kind == "dynamic":  # without VNNI, ONNX Runtime's own sums saturate on full-range weights
            quantization.quantize_dynamic(path, quantized, reduce_range=True)
        else:  # a quantized mask of -inf would ruin a transformer, so only its layers are quantized
            layers = LAYERS if is_text else None
            quantization.quantize_static(
                path, quantized, Calibration(known), op_types_to_quantize=layers, **STATIC[kind]
            )
        report = polyfix.fix(quantized, output=fixed, target="trt-rtx", data=known[:3]).report
        before, after = first_outputs(quantized, unseen), first_outputs(fixed, unseen)
        moved = np.linalg.norm(after - before) / np.linalg.norm(exact - before)
        print(f"| {path.stem} | {kind} | {kernels(report)} | {moved:.2f} |", flush=True)


def fp16(path: Path, folder: Path) -> None:
    steps: list[tuple[float, str]] = []

    def note(message: str) -> None:
        steps.append((time.monotonic(), message))

    def when(words: str, after: float = 0) -> float | None:
        return next((at for at, message in steps if at > after and message.startswith(words)), None)

    report = polyfix.fix(path, output=folder / "fixed.onnx", target="trt-rtx", fp16=True, progress=note).report
    effort = "none"
    if (start := when("Looking for the nodes")) and (first := when(FIRST_TRIAL)) and (end := when(AFTER_SEARCH, start)):
        effort = f"{(end - start) / (start - first):.1f} trials"
    print(
        f"| {path.stem} | {report.bytes_after / report.bytes_before:.0%} | {kernels(report)} | {effort} |", flush=True
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    job = {"int8": int8, "fp16": fp16}[sys.argv[1]]
    lead, last = ("Quantizer", "Moved") if job is int8 else ("Size", "Search")
    print(f"| Model | {lead} | Convolutions | Products | Fused attention | Activations | {last} |\n{'|---' * 7}|")
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            job(Path(name), Path(scratch))
