"""The yardstick for a target that computes in FP16 throughout: the same model on the CPU, with each tensor rounded.

No kernel can do much better than that. A quantized model has its quantizers' rounding to go by: how far its outputs
move when that of the activations is left out, and the weights are moved within their steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from polyfix.compare.tolerance import PRECISIONS, are_close, is_float
from polyfix.facts import Facts, Inference, NodeView
from polyfix.forms.dialect import Dialect
from polyfix.forms.units import Grid, is_quantized
from polyfix.ir import graphs
from polyfix.ir.copy import Copy
from polyfix.ir.traits import DEQUANTIZING, LAYERS, QUANTIZING
from polyfix.verify.fp16.rounding import rounded
from polyfix.verify.narrowing.twins import Twins
from polyfix.verify.values.kinds import Narrowing

_SATURATED = 6e4


def ideal_fp16(facts: Facts, target: Dialect) -> ir.Model:
    """A copy of the model that shares its weights. Its outputs differ from the model's by the yardstick."""
    model = Twins(facts, Narrowing.HTP, target).twin()
    if any(facts[value].dtype is ir.DataType.FLOAT16 for node in facts.model.graph for value in node.outputs):
        model = rounded(model)
    return _unquantized(model) if is_quantized(facts) else model


def _unquantized(model: ir.Model) -> ir.Model:
    """Each pair of Q and DQ with one scale only clips, and each layer gets weights that round to its own."""
    copy, facts = Copy(model), Inference(model)
    for node in (node for node in model.graph if graphs.operator(node) in DEQUANTIZING):
        view = NodeView(node, facts)
        if view[0].is_constant and any(user.op_type in LAYERS for user in node.outputs[0].consumers()):
            _dither(copy, view)
        quantize = view.producer(0, *QUANTIZING)
        if quantize is None or quantize[0].is_constant or not (grid := Grid.of(quantize)) or grid != Grid.of(view):
            continue
        clipped = copy[quantize.node].inputs[0]
        for operator, end in zip(("Max", "Min"), grid.ends, strict=True):
            most = float(ml_dtypes.finfo(grid.floats.numpy()).max)
            bound = np.array(np.clip(end, -most, most), grid.floats.numpy())
            clipped = copy.behind(clipped, operator, copy.constant(bound))
        copy.divert(copy[node.outputs[0]], lambda _, clipped=clipped: clipped, outputs=True)  # type: ignore[misc]
    return copy.model


def _dither(copy: Copy, weights: NodeView) -> None:
    scale, rank = weights[1].value, weights[0].rank
    if scale is None or scale.ndim > 1 or rank < 2:
        return
    axis = weights.attr("axis", 1) % rank
    steps = copy.constant(scale.reshape([-1 if each == axis else 1 for each in range(rank)]))

    def moved(exact: ir.Value) -> ir.Value:
        shares = copy.behind(exact, "RandomUniformLike", low=-0.5, high=0.5, seed=0.0)
        return copy.behind(copy.behind(shares, "Mul", steps), "Add", exact)

    copy.divert(copy[weights.node.outputs[0]], moved)


@dataclass(frozen=True)
class Distance:
    """How far one output is from what it should be, over all runs.

    relative: The norm of the error over that of the output. For integers, the share that differ.
    largest: The error of one value. It is infinite if an integer differs, or a value past the end of FP16.
    """

    relative: float = 0
    largest: float = 0


def distance(wanted: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> Distance:
    """Each has the output of every run. Values that FP16 cannot hold are left out of the norm."""
    if any(np.shape(want) != np.shape(got) for want, got in zip(wanted, found, strict=True)):
        return Distance(np.inf, np.inf)
    want, got = (np.concatenate([np.ravel(each) for each in runs]) for runs in (wanted, found))
    if not is_float(want):
        share = np.count_nonzero(want != got) / max(want.size, 1)
        return Distance(share, np.inf if share else 0)
    held = np.abs(want) < _SATURATED
    values = want[held].astype(np.float64)
    errors = np.nan_to_num(np.abs(values - got[held]), nan=_SATURATED, posinf=_SATURATED)
    size = np.linalg.norm(values) or max(values.size, 1) ** 0.5
    is_past = np.abs(want) >= _SATURATED
    keeps_large = np.all(are_close(want[is_past], got[is_past], PRECISIONS["fp16"], 0))
    return Distance(float(np.linalg.norm(errors) / size), float(errors.max(initial=0)) if keeps_large else np.inf)
