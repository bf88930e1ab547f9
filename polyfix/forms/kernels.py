"""Activations and cells that an NPU computes with a fast, coarse kernel, often fused with the layer ahead of them."""

from __future__ import annotations

from dataclasses import dataclass

import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.forms.quantization import is_dequantized
from polyfix.forms.spelled_out import fused_gelu
from polyfix.ir import graphs
from polyfix.ir.traits import RESHAPING

# In a node's `meta`: a run on the target has shown that its kernel is too coarse. It holds what was measured.
MEASURED = "polyfix.coarse"

GELUS = ("Erf", "Gelu", "com.microsoft::Gelu")
ACTIVATIONS = (*GELUS, "Cos", "Mish", "Sigmoid", "Sin", "Softplus", "Tanh", "com.microsoft::QuickGelu")
CELLS = ("GRU", "LSTM")

_FUSING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FOLDED = RESHAPING | {"BatchNormalization", "Cast", "Transpose"}
_FOLDED_IF_CONSTANT = ("Add", "Div", "Mul", "Sub")


@dataclass(frozen=True)
class Kernel:
    """The nodes that may become one kernel: a `layer` with what folds into it, and then the activation's `own`."""

    node: ir.Node
    layer: tuple[ir.Node, ...]
    own: tuple[ir.Node, ...]

    @property
    def nodes(self) -> tuple[ir.Node, ...]:
        return *self.layer, *self.own

    @property
    def results(self) -> list[ir.Value]:
        return list(filter(graphs.is_used, self.own[-1].outputs))

    def __str__(self) -> str:
        name = "GELU" if self.node.op_type == "Erf" else self.node.op_type
        return f"{name} behind {self.layer[0].op_type}" if self.layer else name


def kernel_at(view: NodeView) -> Kernel | None:
    """None unless the node is such an activation or cell, and works on floats that are not quantized."""
    if view.operator not in (*ACTIVATIONS, *CELLS) or view[0].is_constant or is_dequantized(view):
        return None
    if view[0].dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return None
    node, x = view.node, view.input_value(0)
    own = [node]
    if view.operator == "Erf":
        if (gelu := fused_gelu(view)) is None:
            return None
        x, own = gelu
    elif view.operator == "Sigmoid" and len(users := node.outputs[0].consumers()) == 1:
        own += [user for user in users if graphs.operator(user) == "Mul" and x in user.inputs]  # SiLU
    return Kernel(node, () if view.operator in CELLS else _layer_ahead(x, view.facts), tuple(own))


def kernels(facts: Facts) -> list[Kernel]:
    """Those of the main graph, in the order of execution."""
    views = (NodeView(node, facts) for node in facts.model.graph if graphs.operator(node) in (*ACTIVATIONS, *CELLS))
    return [kernel for kernel in map(kernel_at, views) if kernel and kernel.results]


def inside_kernels(facts: Facts) -> set[ir.Value]:
    """The tensors that a fusion does away with. To make one an output changes what the target computes."""
    inner = ((node.outputs[0], kernel.nodes) for kernel in kernels(facts) for node in kernel.nodes[:-1])
    return {value for value, nodes in inner if {*value.consumers()} <= {*nodes} and not value.is_graph_output()}


def _layer_ahead(value: ir.Value | None, facts: Facts) -> tuple[ir.Node, ...]:
    """A sum is fused like a layer, even if there is none ahead of it."""
    passed: list[ir.Node] = []
    while value is not None and (node := value.producer()) is not None:
        passed.insert(0, node)
        if (operator := graphs.operator(node)) in _FUSING:
            return tuple(passed)
        live = [each for each in node.inputs if each is not None and not facts[each].is_constant]
        value = live[0] if len(live) == 1 and operator in (*_FOLDED, *_FOLDED_IF_CONSTANT) else None
    sums = [at for at, node in enumerate(passed) if graphs.operator(node) in ("Add", "Sub")]
    return tuple(passed[sums[-1] :]) if sums else ()
