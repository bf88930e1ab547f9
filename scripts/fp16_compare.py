"""Prints the table of docs/fp16.md: polyfix's --fp16 beside ONNX Runtime's convert_float_to_float16.

    python scripts/fp16_compare.py FOLDER/*.onnx

Each NAME.onnx needs its inputs in NAME.npz; scripts/fp16_export.py writes both. polyfix does not see
those inputs. Both converters start from the model as polyfix fixes it without --fp16.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16

import polyfix
from polyfix.progress import Progress
from polyfix.targets.tensorrt.libraries import TENSORRT_WORKER
from polyfix.verify.child import Child, ChildError
from polyfix.verify.fp16.rounding import rounded


def run(model: onnx.ModelProto, feed: dict) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0].astype(np.float64)


def cosine(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """It is 0 for a vector of zeros."""
    return (a * b).sum(-1) / np.maximum(np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1), 1e-30)


def accuracy(want: np.ndarray, got: np.ndarray) -> str:
    """Two cells: the cosine of the whole output, and the lowest of any one token, padding included."""
    if bad := np.count_nonzero(~np.isfinite(got)):
        return f"{bad / got.size:.0%} NaN or infinite | -"
    return f"{cosine(want.ravel(), got.ravel()):.6f} | {cosine(want, got).min():.6f}"


def builds(model: onnx.ModelProto, feed: dict) -> bool:
    profile = {name: ([list(array.shape)] * 3, None) for name, array in feed.items()}
    with tempfile.TemporaryDirectory() as folder, Child(TENSORRT_WORKER, 1800, Progress()) as child:
        onnx.save(model, path := Path(folder, "model.onnx"))
        try:
            return not child.call("compile_model", "tensorrt_rtx", str(path), [profile])
        except ChildError:
            return False


def by_onnxruntime(model: onnx.ModelProto) -> onnx.ModelProto:
    converted = ir.from_proto(convert_float_to_float16(model, keep_io_types=True))
    converted.graph.sort()  # it appends its casts
    return ir.to_proto(converted)


def main(paths: list[Path]) -> None:
    print("| Model | Converter | Size | Casts | Cosine | Worst token | Builds |\n|---|---|---|---|---|---|---|")
    for path in paths:
        feed = dict(np.load(path.with_suffix(".npz")))
        want = run(onnx.load(path), feed)
        versions = {
            "polyfix": polyfix.fix(path, target="trt-rtx", fp16=True, check="none").model,
            "ONNX Runtime": by_onnxruntime(polyfix.fix(path, target="trt-rtx", check="none", verify=False).model),
        }
        for converter, model in versions.items():
            size, casts = model.ByteSize() / path.stat().st_size, sum(n.op_type == "Cast" for n in model.graph.node)
            result = accuracy(want, run(ir.to_proto(rounded(ir.from_proto(model))), feed))
            built = "yes" if builds(model, feed) else "no"
            print(f"| {path.stem} | {converter} | {size:.1%} | {casts} | {result} | {built} |", flush=True)


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
