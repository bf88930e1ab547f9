"""Fourier transforms as products with their basis, and mel filters."""

from __future__ import annotations

import math

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.facts import Dim, symbolic
from polyfix.facts.view import normal_axis
from polyfix.forms.initializers import computed_setting
from polyfix.forms.matrices import half_stft, stft_complex_signal
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import cut, move_axis, positions, reshape, unsqueeze, widened, within_budget

MAX_LENGTH = 4096
# The product is good to 1e-5. ONNX Runtime, with which it is compared, is not at lengths other than powers of two.
_TOLERANCE = 1e-3


@rule("DFT", cures=missing_operator, grade=Grade.ROUNDING, tolerance=_TOLERANCE, finite_only=True)
def dft_by_matmul(op: Site, x: Tensor, length: Tensor | None, *, axis: int = -2, inverse: int, onesided: int) -> Tensor:
    """One MatMul with the Fourier basis, in each direction and for real or complex signals.

    The basis is computed in the graph, so the file stays small. The length is at most 4,096.
    """
    axis = normal_axis(axis, x.rank)
    count = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    count = count if length is None else length.fact.items()[0]
    y = _transform(op, move_axis(op, widened(x), axis, -2), count, inverse=bool(inverse), onesided=bool(onesided))
    return move_axis(op, y, -2, axis).cast(x.dtype)


@rule(
    "STFT",
    cures=[missing_operator, stft_complex_signal, half_stft, computed_setting],
    grade=Grade.ROUNDING,
    tolerance=_TOLERANCE,
    finite_only=True,
)
def stft_by_matmul(
    op: Site, x: Tensor, frame_step: Tensor, window: Tensor | None, length: Tensor | None, *, onesided: int
) -> Tensor:
    """Gathers the frames, weights them by the window, and transforms them as `dft-by-matmul` does.

    The step is a constant, and a frame at most 4,096 long.
    """
    step = int(frame_step.constant.item())
    op.require(step > 0, "its step is not positive")
    count = length.fact.items()[0] if length is not None else x.shape[1] if window is None else window.shape[0]
    starts = positions(op, symbolic.floor_divide(x.shape[1] - count, step) + 1, after=1) * step
    frames = op.Gather(unsqueeze(op, widened(x), after=3 - x.rank), starts + positions(op, count), axis=1)
    if window is not None:
        frames *= unsqueeze(op, widened(window), after=1)
    return _transform(op, frames, count, inverse=False, onesided=bool(onesided)).cast(x.dtype)


@rule("MelWeightMatrix", cures=missing_operator)
def store_mel_weights(op: Site) -> Tensor:
    """Stores the matrix, where all its inputs are constants."""
    return op.const(op.outputs[0].constant)


def _transform(op: Site, x: Tensor, length: Dim, *, inverse: bool, onesided: bool) -> Tensor:
    """Along the last axis but one. The last holds a real part, and may hold an imaginary one."""
    within_budget(op, length, MAX_LENGTH, "points")
    half, to_real, parts = symbolic.floor_divide(length, 2) + 1, inverse and onesided, x.static(-1)
    used = symbolic.minimum(x.shape[-2], half if to_real else length)
    bins = half if onesided and not inverse else length
    source = positions(op, used, after=1)
    phase = op.Mod(source * positions(op, bins), length)
    cos, sin = (op.Gather(table, phase) for table in _unit_circle(op, length, x))
    sin = sin if inverse else -sin
    rows = [[cos, sin], [-sin, cos]][:parts]
    columns = 1 if to_real else 2
    basis = op.Concat(
        *(op.Concat(*(op.Unsqueeze(each, axes=[1, 3]) for each in row[:columns]), axis=3) for row in rows), axis=1
    )
    if to_real:  # a bin stands for its mirror image too, unless it is its own
        basis *= unsqueeze(op, 2 - op.Equal(op.Mod(source * 2, length), 0).cast(x.dtype), after=2)
    signal = x if used == x.shape[-2] else cut(op, x, 0, used, x.rank - 2)
    y = reshape(op, signal, [*x.shape[:-2], used * parts]) @ reshape(op, basis, [used * parts, bins * columns])
    y = reshape(op, y, [*x.shape[:-2], bins, columns])
    return y / length if inverse else y


def _unit_circle(op: Site, length: Dim, like: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and sines of `length` equal steps; correctly rounded where the length is static."""
    if isinstance(length, int):
        angles = np.linspace(0, 2 * math.pi, length, endpoint=False)
        return op.const(np.cos(angles), like.dtype), op.const(np.sin(angles), like.dtype)
    turns = positions(op, length).cast(like.dtype) / length * (2 * math.pi)
    return op.Cos(turns), op.Sin(turns)
