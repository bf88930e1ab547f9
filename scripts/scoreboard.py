#!/usr/bin/env python3
"""How many of ONNX's operator tests TensorRT-RTX builds after each tool, with the expected outputs intact.

operator_tests.py says which tests count. The peers need `pip install onnxsim onnxslim onnx-graphsurgeon`.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import multiprocessing
import os
import tempfile
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from operator_tests import Test, operator_tests
from polygraphy.tools._main import main as polygraphy

from polyfix.ir.traits import RANDOM_OPERATORS
from polyfix.targets.tensorrt import worker
from polyfix.verify import cpu_worker
from polyfix.verify.runs import ORT, REFERENCE, Runnable
from polyfix.verify.sameness import Bound, agreement

PRELOADED = {
    "none": [],
    "polyfix": ["polyfix.job"],
    "sanitize": ["onnx_graphsurgeon", "onnxruntime.tools.symbolic_shape_infer"],
    "onnxsim": ["onnxsim"],
    "onnxslim": ["onnxslim"],
}


def apply(tool: str, path: str) -> None:
    if tool == "polyfix":
        flags = ["--target", "trt-rtx", "--check", "none", "--no-verify"]
        polygraphy(["surgeon", "polyfix-sanitize", path, "-o", path, *flags])
    elif tool == "sanitize":
        polygraphy(["surgeon", "sanitize", path, "-o", path, "--fold-constants"])
    elif tool == "onnxsim":
        onnx.save(importlib.import_module(tool).simplify(path)[0], path)
    elif tool == "onnxslim":
        onnx.save(importlib.import_module(tool).slim(path), path)


def is_right(test: Test, path: str, feed: dict[str, np.ndarray], where: str) -> bool:
    is_random = any(node.op_type in RANDOM_OPERATORS for node in test.model.graph.node)
    with contextlib.suppress(Exception):
        cpu_worker.load(path, where)
        pairs = zip(test.expected, cpu_worker.run(feed), strict=True)
        return not any(agreement(want, got, Bound(1e-3, is_random=is_random)).fault for want, got in pairs)
    return False


def verdict(tool: str, test: Test, path: str) -> str:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    onnx.save(test.model, path)
    with contextlib.suppress(Exception):  # a tool that fails leaves the model as it was
        apply(tool, path)
    feed = Runnable.of(ir.load(path), Path(path)).adapt(test.feed)
    ranges = {name: ([list(x.shape)] * 3, [x.ravel().tolist()] * 3) for name, x in feed.items()}
    if worker.compile_model("tensorrt_rtx", path, [ranges]):
        return "refused"
    is_unchanged = onnx.load(path).graph.node == test.model.graph.node
    return "built" if is_unchanged or any(is_right(test, path, feed, r) for r in (ORT, REFERENCE)) else "not right"


def isolated(tool: str, test: Test) -> str:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(verdict, tool, test, os.path.join(folder, "model.onnx")).result()
        except (BrokenProcessPool, TypeError, ValueError, KeyError):
            return "crashed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools", nargs="+", choices=PRELOADED)
    parser.add_argument("-k", default="", help="only the tests whose name matches this regular expression")
    parser.add_argument("-v", "--verbose", action="store_true", help="list each test that does not pass")
    args = parser.parse_args()
    tests = list(operator_tests(args.k))
    worker.start("tensorrt_rtx")
    for tool in args.tools:
        for module in ["onnxruntime", "onnx.reference", "polygraphy.tools.registry", *PRELOADED[tool]]:
            importlib.import_module(module)
        counts: Counter[str] = Counter()
        for test in tests:
            counts[found := isolated(tool, test)] += 1
            if args.verbose and found != "built":
                print(f"  {test.name}: {found}", flush=True)
        print(f"{tool:9} {counts['built']:,} of {len(tests):,}  {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
