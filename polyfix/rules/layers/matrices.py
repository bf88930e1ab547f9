"""Matrix products as plain MatMul, and determinants."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Grade, Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.facts.equations import einsum_labels
from polyfix.forms.matrices import (
    einsum_beyond_matmul,
    einsum_form,
    einsum_operands,
    einsum_upper_case,
    gemm_rank,
    gemm_scaled,
    integer_einsum,
    vector_times_batch,
)
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import integer_data
from polyfix.rules.elementwise.integers import NO_OVERFLOW
from polyfix.rules.support.blocks import cut, positions, reshape, transpose, widened, within_budget

MAX_DETERMINANT_ROWS = 16

Operand = tuple[Tensor, str]  # with one label for each axis
MAX_PRODUCTS = 2**24
MAX_GROUPS = 256


@rule("Gemm", cures=[gemm_rank, gemm_scaled])
def gemm_to_matmul(
    op: Site, a: Tensor, b: Tensor, c: Tensor | None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    """gemm(a, b, c) = alpha * (a @ b) + beta * c, for an `a` of any rank."""
    op.require(a.dtype.is_floating_point() or alpha % 1 == beta % 1 == 0, "it scales integers by a fraction")
    if transA and a.rank > 1:
        a = transpose(op, a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])
    y = a @ (op.Transpose(b, perm=[1, 0]) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)


@rule("MatMul", cures=vector_times_batch)
def matmul_vector_as_row(op: Site, a: Tensor, b: Tensor) -> Tensor:
    """Multiplies a vector by a batch of matrices as a matrix of one row."""
    return op.Squeeze(op.Unsqueeze(a, axes=[0]) @ b, axes=[b.rank - 2])


@rule("Einsum", cures=[einsum_form, einsum_operands, einsum_upper_case, einsum_beyond_matmul, integer_einsum])
def einsum_to_matmul(op: Site, *operands: Tensor, equation: str) -> Tensor:
    """Writes Einsum as Transpose, ReduceSum and MatMul, from left to right. The ranks must be known."""
    return einsum(op, equation, operands)


def einsum(op: Builder, equation: str, tensors: Sequence[Tensor]) -> Tensor:
    """Any Einsum, without that operator."""
    terms, result = einsum_labels(equation, [x.rank for x in tensors])
    total, *rest = (_diagonal(op, x, term) for x, term in zip(tensors, terms, strict=True))
    while rest:
        other, *rest = rest
        total = _product(op, total, other, needed=result + "".join(labels for _, labels in rest))
    return _arrange(op, _sum_to(op, total, result), result)


def _sizes(operand: Operand) -> dict[str, Dim]:
    return dict(zip(operand[1], operand[0].shape, strict=True))


def _arrange(op: Builder, operand: Operand, labels: str) -> Tensor:
    return transpose(op, operand[0], [operand[1].index(label) for label in labels])


def _diagonal(op: Builder, x: Tensor, labels: str) -> Operand:
    """With each repeated label once."""
    for label in labels:
        while labels.count(label) > 1:
            pair = [labels.index(label), labels.rindex(label)]
            others, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
            dims = [x.shape[axis] for axis in others]
            flat = reshape(op, transpose(op, x, others + pair), [*dims, size * size])
            x = op.Gather(flat, positions(op, size) * (size + 1), axis=len(others))
            labels = "".join(labels[axis] for axis in others) + label
    return x, labels


def _sum_to(op: Builder, operand: Operand, kept: str) -> Operand:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return op.ReduceSum(x, axes=axes, keepdims=0) if axes else x, "".join(label for label in labels if label in kept)


def _product(op: Builder, a: Operand, b: Operand, needed: str) -> Operand:
    """A label of size 1 on one side only is broadcast, so each side sums over it by itself."""
    left, right = _sizes(a), _sizes(b)
    batch = "".join(label for label in left if label in right and label in needed)
    shared = [label for label in left if label in right and label not in needed]
    inner = "".join(label for label in shared if (left[label] == 1) == (right[label] == 1))
    rows = "".join(label for label in left if label in needed and label not in batch)
    columns = "".join(label for label in right if label in needed and label not in batch)

    def as_matrices(operand: Operand, sizes: dict[str, Dim], *groups: str) -> Tensor:
        order = batch + "".join(groups)
        dims = [symbolic.product(sizes[label] for label in group) for group in (*batch, *groups)]
        return reshape(op, _arrange(op, _sum_to(op, operand, order), order), dims)

    x, y = as_matrices(a, left, rows, inner), as_matrices(b, right, inner, columns)
    dims = [symbolic.broadcast(left[label], right[label]) for label in batch]
    dims += [left[label] for label in rows] + [right[label] for label in columns]
    return reshape(op, x @ y if inner else x * y, dims), batch + rows + columns


@rule("Det", cures=missing_operator, grade=Grade.ROUNDING, tolerance=1e-4)
def det_by_elimination(op: Site, x: Tensor) -> Tensor:
    """Multiplies the pivots of a Gaussian elimination with row exchanges. The matrix has at most 16 rows.

    One of dynamic size is first extended by the identity, to the most rows that the profile allows.
    """
    count = within_budget(op, min(x.shape[-2:], key=lambda dim: symbolic.bounds(dim)[1]), MAX_DETERMINANT_ROWS, "rows")
    op.require(count, "the matrix is empty")
    m, total, down, across = widened(x), None, x.rank - 2, x.rank - 1
    if x.shape[-2:] != (count, count):
        place, size = positions(op, count), x.shape[-1]
        m = op.Pad(m, pads=[*[0] * (2 * x.rank - 2), count - size, count - size])
        m = reshape(op, m, [*x.shape[:-2], count, count]) + (place >= size).cast(m.dtype) * np.eye(count)
    for size in range(count, 1, -1):
        best = op.ArgMax(op.Abs(cut(op, m, 0, 1, across)), axis=down)
        is_best = op.Equal(best, np.arange(size)[:, None])
        row = op.ReduceSum(op.Where(is_best, m, 0), axes=[down])
        others = cut(op, op.Where(is_best, cut(op, m, 0, 1, down), m), 1, size, down)
        pivot = cut(op, row, 0, 1, across)
        factors = cut(op, others, 0, 1, across) / op.Where(op.Equal(pivot, 0), 1, pivot)
        m = cut(op, others - factors * row, 1, size, across)
        signed = op.Where(op.Equal(best, 0), pivot, -pivot)
        total = signed if total is None else total * signed
    return op.Squeeze(m if total is None else total * m, axes=[down, across]).cast(x.dtype)


@rule("Gemm", "MatMul", cures=integer_data, grade=Grade.ASSUMPTION)
def multiply_integer_matrices(op: Site, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
    """An integer matrix product as Mul and ReduceSum, which is exact where FLOAT would round.

    All the products may be held at once, so the static dimensions may give at most 16,777,216 of them.
    """
    op.require(op.view.attr("alpha", 1) == op.view.attr("beta", 1) == 1, "ONNX leaves the rounding of its factors open")
    op.require(op.view.operator == "MatMul" or a.rank == b.rank == 2, "its inputs are not matrices")
    a, b = (op.Transpose(x) if op.view.attr(name) else x for x, name in ((a, "transA"), (b, "transB")))
    count = math.prod(dim for dim in (*op.outputs[0].shape, a.shape[-1]) if isinstance(dim, int))
    op.require(count <= MAX_PRODUCTS, f"it would hold {count:,} products, and the budget is {MAX_PRODUCTS:,}")
    op.detail = NO_OVERFLOW
    if b.rank == 1:
        y = op.ReduceSum(a * b, axes=[-1], keepdims=0)
    else:
        y = op.ReduceSum(
            op.Unsqueeze(a, axes=[-1]) * (b if a.rank == 1 else op.Unsqueeze(b, axes=[-3])), axes=[-2], keepdims=0
        )
    return y if c is None else y + c


@rule("GroupedMatMul", cures=missing_operator)
def multiply_all_groups(op: Site, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None) -> Tensor:
    """Multiplies each row by the weights of every group, and picks the selected results.

    With G groups of which a row selects S, that is G / S times the work. At most 256 groups.
    """
    op.require(weights.static(0) <= MAX_GROUPS, f"it has over {MAX_GROUPS} groups")
    products = x @ (op.Transpose(weights, perm=[0, 2, 1]) if op.view.attr("transB") else weights)
    by_row = op.Transpose(products, perm=[1, 0, 2])
    picks = op.Unsqueeze(groups.cast(ir.DataType.INT64), axes=[2])
    return op.GatherND(by_row if bias is None else by_row + bias, picks, batch_dims=1)
