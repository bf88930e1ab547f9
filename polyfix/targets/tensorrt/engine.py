"""What is in an engine, read from the verbose log of its build. That needs no GPU."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from polyfix.ir import graphs
from polyfix.ir.provenance import origin
from polyfix.report.record import Engine

_KERNEL = re.compile(
    r"^Name: (.*?), LayerType: (\w+), Inputs: (.*?), Constants: (.*?), Outputs: .*?, Metadata:(.*)$", re.MULTILINE
)
_TYPE = re.compile(r"Datatype: (\w+)")
# From the narrowest up. A kernel's scales and biases are wider than its operands.
_PRECISIONS = {"Int4": "INT4", "FP4": "FP4", "Int8": "INT8", "FP8": "FP8", "Half": "FP16", "BFloat16": "BF16"}
_PRECISIONS |= {"Float": "FP32"}
_FLOATS = ("FP16", "BF16", "FP32")
_WAITING = ("shape_call", "signal", "wait")
_CONVOLUTION, _PRODUCT, _ATTENTION, _OTHER = "convolution", "product", "attention", "other"


@dataclass(frozen=True)
class _Kernel:
    """`nodes` are those that it computes. `weights` is the type of its weights, if that is not its `precision`."""

    kind: str
    precision: str
    weights: str
    nodes: list[ir.Node]

    @property
    def label(self) -> str:
        return f"{self.precision} with {self.weights} weights" if self.weights else self.precision


def describe(log: str, model: ir.Model) -> tuple[Engine | None, set[str]]:
    """The engine for the first profile, and the original's nodes that run on a floating-point layer kernel.

    None if the log does not list the kernels as TensorRT-RTX does.
    """
    kernels = list(_kernels(log, model))
    memory = [re.findall(rf"^Total {what} Memory: (\d+)", log, re.MULTILINE) for what in ("Weights", "Activation")]
    if not kernels or not all(memory):
        return None, set()

    def tally(kind: str) -> dict[str, int]:
        return dict(Counter(kernel.label for kernel in kernels if kernel.kind == kind).most_common())

    weights, activations = (max(map(int, sizes)) for sizes in memory)
    engine = Engine(len(kernels), tally(_CONVOLUTION), tally(_PRODUCT), tally(_ATTENTION), weights, activations)
    layers = [kernel for kernel in kernels if kernel.kind != _OTHER]
    in_floats = _origins(k for k in layers if k.precision in _FLOATS and not k.weights)
    return engine, in_floats - _origins(k for k in layers if k.precision not in _FLOATS)


def _origins(kernels: Iterable[_Kernel]) -> set[str]:
    return {origin(node) for kernel in kernels for node in kernel.nodes}


def _kernels(log: str, model: ir.Model) -> Iterator[_Kernel]:
    by_name = {node.name or f"node_of_{node.outputs[0].name}": node for node in graphs.walk(model.graph)}
    # Each profile has its own copy of the kernels. Their names end in the number of that copy.
    later = set(re.findall(r"^Name: .*?_myl(\d+)_\d+, LayerType: .* \[profile \d+\]", log, re.MULTILINE))
    for name, layer_type, inputs, constants, metadata in _KERNEL.findall(log):
        if layer_type in _WAITING or name.rpartition("_myl")[2].partition("_")[0] in later:
            continue
        names = re.findall(r"\[ONNX Layer: (.*?)\](?:\x1f|$)", metadata)
        nodes = [by_name[each] for each in names if each in by_name]
        precision, narrowest = _narrowest(inputs) or _narrowest(constants), _narrowest(inputs + constants)
        weights = "" if narrowest in (precision, *_FLOATS) else narrowest
        yield _Kernel(_kind(name, layer_type, {node.op_type for node in nodes}), precision or "other", weights, nodes)


def _kind(name: str, layer_type: str, operators: Collection[str]) -> str:
    """A generated kernel is named after its steps, as in __myl_FcAddRelu. A product with a vector is a MulSum."""
    steps = name.split("_")[3] if name.startswith("__myl_") else ""
    if name.startswith("_gemm_mha"):
        return _ATTENTION
    if layer_type in ("correlation", "deconv") or "Corr" in steps:
        return _CONVOLUTION
    is_product = "MulSum" in steps and any(operator in operators for operator in ("Einsum", "Gemm", "MatMul"))
    return _PRODUCT if layer_type == "gemm" or "Fc" in steps or is_product else _OTHER


def _narrowest(tensors: str) -> str:
    types = set(_TYPE.findall(tensors))
    return next((title for name, title in _PRECISIONS.items() if name in types), "")
