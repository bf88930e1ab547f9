"""Whether a trained network was made for inputs of some size."""

from __future__ import annotations

import statistics
from collections.abc import Mapping

import onnx_ir as ir

from polyfix.ir.traits import LAYERS
from polyfix.passes.fp16.units import Layout

FOREIGN = "which the network is not made for, since it does not scale them down"

_SWOLLEN = 16


def is_foreign(layout: Layout, usual: Mapping[ir.Value, float], peaks: Mapping[ir.Value, float]) -> bool:
    """Whether most layers give results many times as large as they do on small inputs.

    A network that takes pixels or PCM brings them down early: by a division, a normalization or small first weights.
    One that takes scaled inputs passes the factor on through all its layers, and computes nonsense in FP32 too.
    """
    layers = [unit for unit in layout.units if unit.operator in LAYERS]
    results = [value for unit in layers for value in unit.writes[:1] if usual.get(value, 0) > 0]
    return bool(results) and statistics.median_high(peaks[value] / usual[value] for value in results) >= _SWOLLEN
