"""The steps that all forms of attention share. Heads are laid out as [batch, head, position, channel]."""

from __future__ import annotations

import ml_dtypes
import onnx_ir as ir

from polyfix.authoring import Site, Tensor


def split(op: Site, x: Tensor, count: int) -> Tensor:
    """From [batch, position, hidden]."""
    size = x.shape[2] // count if isinstance(x.shape[2], int) else -1
    return op.Transpose(op.Reshape(x, [0, 0, count, size]), perm=[0, 2, 1, 3])


def merge(op: Site, x: Tensor) -> Tensor:
    hidden = x.shape[1] * x.shape[3]
    return op.Reshape(op.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, hidden if isinstance(hidden, int) else -1])


def scores(op: Site, q: Tensor, k: Tensor) -> Tensor:
    """The factor goes on the queries, so that a product in 16 bits does not overflow before it is scaled."""
    size = q.shape[3]
    if factor := op.view.attr("scale") or (size**-0.5 if isinstance(size, int) else 0):
        q = q * factor
    else:
        q = q / op.Sqrt(op.dims(size).cast(ir.DataType.FLOAT)).cast(q.dtype)
    return q @ op.Transpose(k, perm=[0, 1, 3, 2])


def lowest(dtype: ir.DataType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy()).min)
