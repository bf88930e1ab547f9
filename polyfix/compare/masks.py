"""Lines a padding mask up with an output."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir


def aligned(
    mask: np.ndarray, shape: tuple[int, ...], declared_mask: ir.Shape | None = None, declared: ir.Shape | None = None
) -> np.ndarray | None:
    """The mask as it broadcasts over the leading axes of a tensor of this shape; None if it has no such positions.

    The mask's axes are the tensor's first. Failing that, a [batch,length] mask goes on the one later axis of that
    length, or on the queries of [batch,heads,length,length]. A static axis is never a mask's dynamic length.
    """
    if not mask.ndim or not shape:
        return None
    axes = [axis for axis, size in enumerate(shape) if size == mask.shape[-1]]
    if declared_mask and not isinstance(declared_mask[-1], int) and declared and len(declared) == len(shape):
        axes = [axis for axis in axes if not isinstance(declared[axis], int)]
    if shape[: mask.ndim] == mask.shape and mask.ndim - 1 in axes:
        return mask
    axes = [axis for axis in axes if axis > 1]
    if mask.ndim == 2 and shape[0] == len(mask) and (len(axes) == 1 or axes == [len(shape) - 2, len(shape) - 1]):
        return np.expand_dims(mask, tuple(range(1, axes[0])))
    return None
