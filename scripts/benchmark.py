#!/usr/bin/env python3
"""CPU time and peak memory of whole `polyfix-sanitize` processes, on generated transformer-like models.

    benchmark.py peers     5,000 nodes, beside each installed one of Polygraphy's sanitize, onnxslim and onnxsim
    benchmark.py growth    20,000 nodes and 200,000
    benchmark.py weights   2.5 GB of external weights

Every layer has run-time shape arithmetic, PyTorch's squeeze-If and a Mish. Output checks are off;
benchmark_checks.py measures those.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

COMMANDS = {
    "polyfix": "polygraphy surgeon polyfix-sanitize in.onnx -o out.onnx --target trt8.6 --no-verify --check none",
    "sanitize": "polygraphy surgeon sanitize in.onnx -o out.onnx --fold-constants",
    "onnxslim": "onnxslim in.onnx out.onnx",
    "onnxsim": "onnxsim in.onnx out.onnx",
}
NODES_PER_LAYER = 20


def write_model(folder: Path, layers: int, width: int) -> None:
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    nodes = []

    def node(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def branch(op_type: str, *inputs: str) -> onnx.GraphProto:
        name = f"{op_type}{len(nodes)}"
        result = helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op_type, inputs, [name])], name, [], [result])

    numbers = {"start": [0], "one": [1], "two": [2], "heads": [2, width // 2]}
    weights = [numpy_helper.from_array(np.array(value), name) for name, value in numbers.items()]
    x, rng = "x", np.random.default_rng(0)
    with (folder / "in.data").open("wb") as file:
        for layer in range(layers):
            weights.append(onnx.TensorProto(name=f"w{layer}", data_type=1, dims=[width, width], data_location=1))
            for key, value in [("location", "in.data"), ("offset", file.tell()), ("length", 4 * width**2)]:
                weights[-1].external_data.add(key=key, value=str(value))
            (rng.random((width, width), np.float32) / width).tofile(file)
            shape = node("Shape", x)
            split = node("Concat", node("Slice", shape, "start", "two"), "heads", axis=0)
            q = node("Transpose", node("Reshape", node("MatMul", x, f"w{layer}"), split), perm=[0, 2, 1, 3])
            scores = node("Softmax", node("MatMul", q, node("Transpose", q, perm=[0, 1, 3, 2])))
            merged = node("Reshape", node("Transpose", node("MatMul", scores, q), perm=[0, 2, 1, 3]), shape)
            wide = node("Unsqueeze", merged, "one")
            is_one = node("Equal", node("Gather", node("Shape", wide), "one"), "one")
            kept = node("If", is_one, then_branch=branch("Squeeze", wide, "one"), else_branch=branch("Identity", wide))
            x = node("Add", node("Mish", kept), x)
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["B", "T", width]) for name in ("x", x)]
    graph = helper.make_graph(nodes, "layers", ports[:1], ports[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    (folder / "in.onnx").write_bytes(model.SerializeToString())


def measure(tools: list[str], nodes: int, width: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts at its parent's
            pool.submit(write_model, Path(folder), nodes // NODES_PER_LAYER, width).result()
        for tool in tools:
            name, *arguments = COMMANDS[tool].split()
            if (program := shutil.which(name, path=Path(sys.executable).parent)) is None:
                print(f"{tool:9} is not installed")
                continue
            process = subprocess.Popen([program, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
            print(f"{tool:9} {nodes:7,} nodes {seconds:7.1f} s {megabytes:6.0f} MB" + " FAILED" * bool(status))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["peers", "growth", "weights"])
    match parser.parse_args().what:
        case "peers":
            measure(list(COMMANDS), 5_000, 8)
        case "growth":
            measure(["polyfix"], 20_000, 8)
            measure(["polyfix"], 200_000, 8)
        case "weights":
            measure(["polyfix"], 800, 4096)
