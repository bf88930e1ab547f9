"""Padded averages, which the HTP's own pooling gets wrong."""

from __future__ import annotations

import functools
import math

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.rules.qnn.ranks import sizes
from polyfix.rules.windows import Window, windows
from polyfix.targets.qnn.operators import htp_padded_average


def _taps(window: Window, count_include_pad: int) -> np.ndarray:
    """How many elements each place of the window averages."""
    count, before, size, after = np.array([window.count, window.before, window.size, window.after])
    places = np.arange(count)[:, None] * window.stride + np.arange(window.kernel) * window.dilation - before
    first, stop = (-before, size + after) if count_include_pad else (0, size)
    return ((places >= first) & (places < stop)).sum(axis=1)


@rule("AveragePool", cures=htp_padded_average, grade=Grade.ROUNDING, tolerance=1e-5, order=1)
def average_pool_by_conv(op: Site, x: Tensor, *, kernel_shape: list[int], count_include_pad: int = 0) -> Tensor:
    """A depthwise Conv with equal weights, and a constant factor where a window counts fewer elements."""
    axes, channels, area = windows(op, sizes(x)[2:], kernel_shape), x.static(1), math.prod(kernel_shape)
    taps = functools.reduce(np.multiply.outer, [_taps(each, count_include_pad) for each in axes])
    op.require(taps.all(), "a window lies wholly in the padding")
    y = op.Conv(
        x,
        np.full([channels, 1, *kernel_shape], 1 / area),
        group=channels,
        strides=[each.stride for each in axes],
        dilations=[each.dilation for each in axes],
        pads=[*(each.before for each in axes), *(each.after + max(each.most_overhang, 0) for each in axes)],
    )
    return y if np.all(taps == area) else y * (area / taps)
