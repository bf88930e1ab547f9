"""Whether a trained network was made for inputs of some size."""

from __future__ import annotations

from collections.abc import Mapping

import onnx_ir as ir

from polyfix.ir.traits import LAYERS
from polyfix.passes.fp16.units import Layout

FOREIGN = "which the network is not made for, since it does not scale them down"

_SWOLLEN = 16
_MANY_LAYERS = 16  # such as a convolutional backbone ahead of a transformer, whose norms end the swelling


def is_foreign(layout: Layout, usual: Mapping[ir.Value, float], peaks: Mapping[ir.Value, float]) -> bool:
    """Whether most layers, by number or by weights, give results many times as large as they do on small inputs.

    A network that takes pixels or PCM brings them down early: by a division, a normalization or small first weights.
    One that takes scaled inputs passes the factor on through all its layers, and computes nonsense in FP32 too.
    """
    layers = [
        unit for unit in layout.units if unit.operator in LAYERS and unit.writes and usual.get(unit.writes[0], 0) > 0
    ]
    swollen = [unit for unit in layers if peaks[unit.writes[0]] >= _SWOLLEN * usual[unit.writes[0]]]
    has_most_weights = 2 * sum(unit.weights for unit in swollen) > sum(unit.weights for unit in layers)
    return bool(swollen) and (2 * len(swollen) >= len(layers) or (has_most_weights and len(swollen) >= _MANY_LAYERS))
