#!/usr/bin/env python3
"""What the checks of `polyfix-sanitize` cost on one model, as a ratio to the least that they could. Linux only.

wait     Wall time of a default run for TensorRT-RTX. The floor is one process that runs the original and the fixed
         model at the profile's three points, and builds the fixed one.
memory   Peak memory of all processes of a run with `--check none` together. The floor is one process that runs the
         original once, at the greatest shapes.

The flags after the model go to polyfix, and must give a profile if the model is dynamic.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

POLYGRAPHY = Path(sys.executable).with_name("polygraphy")


def run_model(path: str, shapes: list[dict[str, list[int]]], frozen: dict[str, object]) -> None:
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    for point in shapes:
        feed = {}
        for port in session.get_inputs():
            shape, kind = point.get(port.name, port.shape), port.type[len("tensor(") : -1]
            if not all(isinstance(size, int) for size in shape):
                sys.exit(f"The input '{port.name}' is dynamic: give its profile, with --dim or --minShapes.")
            is_drawn = kind == "float" and port.name not in frozen
            feed[port.name] = rng.random(shape, "f") if is_drawn else np.full(shape, frozen.get(port.name, 1), kind)
        session.run(None, feed)


def build_model(path: str, shapes: list[dict[str, list[int]]]) -> None:
    from polyfix.targets.tensorrt.worker import compile_model

    class Ranges(dict):
        def __missing__(self, name: str) -> tuple[list[list[int]], None]:
            return [static[name]] * 3, None

    import onnx

    ports = onnx.load(path, load_external_data=False).graph.input
    static = {port.name: [dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in ports}
    ranges = Ranges({name: ([point[name] for point in shapes], None) for name in shapes[0]})
    assert not compile_model("tensorrt_rtx", path, [ranges])


def floor(what: str, original: str, fixed: str, shapes: list[dict[str, list[int]]], frozen: dict[str, object]) -> None:
    run_model(original, shapes if what == "wait" else shapes[-1:], frozen)
    if what == "wait":
        run_model(fixed, shapes, frozen)
        build_model(fixed, shapes)


def megabytes(process: int) -> float:
    """Of a process and all below it. A page that several of them share counts once."""
    with contextlib.suppress(OSError, IndexError):
        own = int(re.findall(r"^Pss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.MULTILINE)[0])
        lists = Path(f"/proc/{process}/task").glob("*/children")
        return own / 1024 + sum(megabytes(int(child)) for each in lists for child in each.read_text().split())
    return 0


def measure(what: str, command: list[object]) -> float:
    start, peak = time.monotonic(), 0.0
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while what == "memory" and process.poll() is None:
        peak = max(peak, megabytes(process.pid))
        time.sleep(0.01)
    if process.wait():
        sys.exit(f"{command} ended with status {process.returncode}")
    return peak if what == "memory" else time.monotonic() - start


def profile_of(report: Path) -> list[dict[str, list[int]]]:
    """Read from the trtexec command, so that polyfix alone parses the flags."""
    command = json.loads(report.read_text())["trtexec_command"]
    points = [[each.rpartition(":") for each in flag.split(",")] for flag in re.findall(r"Shapes=([^ ']+)", command)]
    return [{name: [*map(int, sizes.split("x"))] for name, _, sizes in point} for point in points] or [{}] * 3


def main(what: str, model: Path, flags: list[str], repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fixed, report = Path(folder, "fixed.onnx"), Path(folder, "report.json")
        ours = [POLYGRAPHY, "surgeon", "polyfix-sanitize", model, "-o", fixed, "--target", "trt-rtx", *flags]
        ours += ["--report", report, *["--check", "none"] * (what == "memory")]
        frozen = {name: int(value) for name, value in re.findall(r"--freeze-input[ =](\S+):(\d+)", " ".join(flags))}
        pairs = []
        for _ in range(repeats):
            taken = measure(what, ours)
            arguments = json.dumps([what, str(model), str(fixed), profile_of(report), frozen])
            pairs.append((taken, measure(what, [sys.executable, __file__, "floor", arguments])))
    taken, least = map(statistics.median, zip(*pairs, strict=True))
    if what == "wait":
        print(f"{model.name}: {taken:.2f} s, {taken / least:.2f} times the floor of {least:.2f} s")
    else:
        print(f"{model.name}: {taken:.0f} MB, {taken - least:+.0f} MB on the floor of {least:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:2] == ["floor"]:
        sys.exit(floor(*json.loads(sys.argv[2])))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="the figure is the median of this many")
    parser.add_argument("what", choices=["wait", "memory"])
    parser.add_argument("model", type=Path)
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    main(**vars(parser.parse_args()))
