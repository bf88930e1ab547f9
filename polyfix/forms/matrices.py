"""Forms of matrix products and Fourier transforms."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.equations import einsum_labels
from polyfix.forms.form import form
from polyfix.forms.types import INTEGERS


@form("Gemm")
def gemm_rank(node: NodeView) -> bool:
    """Gemm of other than matrices."""
    return node[0].rank != 2


@form("Gemm")
def gemm_scaled(node: NodeView) -> bool:
    """Gemm that scales its terms, or is of other than matrices."""
    return node[0].rank != 2 or node.attr("alpha") != 1 or node.attr("beta") not in (0, 1)


@form("MatMul")
def vector_times_batch(node: NodeView) -> bool:
    """MatMul of a vector by a batch of several matrices."""
    return node[0].rank == 1 and node[1].rank > 2 and node[1].dims[0] != 1


@form("Einsum")
def einsum_upper_case(node: NodeView) -> bool:
    """Einsum with labels in upper case."""
    return any(map(str.isupper, node.attr("equation")))


@form("Einsum")
def einsum_form(node: NodeView) -> bool:
    """Einsum with an ellipsis, a diagonal or broadcasting."""
    if "..." in node.attr("equation"):
        return True
    shapes = [node[index].dims for index in range(len(node.inputs))]
    terms, _ = einsum_labels(node.attr("equation"), list(map(len, shapes)))
    units = set(zip("".join(terms), (dim == 1 for shape in shapes for dim in shape), strict=True))
    return any(len(set(term)) < len(term) for term in terms) or len(dict(units)) < len(units)


@form("Einsum")
def einsum_operands(node: NodeView) -> bool:
    """Einsum of more than two inputs."""
    return len(node.inputs) > 2


@form("Einsum")
def einsum_beyond_matmul(node: NodeView) -> bool:
    """Einsum that is anything but a plain MatMul of floats."""
    terms, _, result = node.attr("equation").replace(" ", "").partition("->")
    batch, (left, _, right) = result[:-2], terms.partition(",")
    if len(node.inputs) != 2 or not result.isalpha() or len(result) < 2 or node[0].dtype in INTEGERS:
        return True
    inner = left[-1:]
    is_product = inner not in result and (left, right) == (result[:-1] + inner, batch + inner + result[-1])
    return not is_product or node[0].dims[:-2] != node[1].dims[:-2] or node[0].dims[-1] != node[1].dims[-2]


@form("Einsum")
def integer_einsum(node: NodeView) -> bool:
    """Einsum of integers."""
    return node[0].dtype in INTEGERS


@form("STFT")
def stft_complex_signal(node: NodeView) -> bool:
    """STFT of a complex signal."""
    return node[0].rank == 3 and node[0].dims[2] == 2


@form("STFT")
def half_stft(node: NodeView) -> bool:
    """STFT of 16-bit floats."""
    return node[0].dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
