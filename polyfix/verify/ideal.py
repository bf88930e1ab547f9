"""The yardstick for a target that computes in FP16 throughout: the same model on the CPU, with each tensor rounded.

No kernel can do much better than that. A quantized model has its quantizers' rounding to go by: how far its outputs
move when that of the activations is left out, and the weights are moved within their steps.
"""

from __future__ import annotations

import functools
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
from polyfix.ir.editor import Editor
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
    return without_rounding(_dithered(model)) if is_quantized(facts) else model


def without_rounding(model: ir.Model) -> ir.Model:
    """Edits the model so that each Q/DQ pair of its main graph that has one scale only saturates."""
    editor, facts = Editor(model), Inference(model)
    for view in [NodeView(node, facts) for node in model.graph if graphs.operator(node) in DEQUANTIZING]:
        if (source := view.producer(0, *QUANTIZING)) and (data := source.input_value(0)) and (grid := Grid.of(view)):
            most = float(ml_dtypes.finfo(grid.floats.numpy()).max)
            for operator, end in zip(("Max", "Min"), np.clip(grid.ends, -most, most), strict=True):
                data = editor.behind(data, operator, editor.constant(np.array(end, grid.floats.numpy())))
            editor.splice(view.node, [], {view.node.outputs[0]: data})
    return model


def _dithered(model: ir.Model) -> ir.Model:
    """Edits the model so that each layer with stored codes gets other weights, which round to the same codes."""
    editor, facts = Editor(model), Inference(model)

    def moved(exact: ir.Value, steps: np.ndarray) -> ir.Value:
        shares = editor.behind(exact, "RandomUniformLike", low=-0.5, high=0.5, seed=0.0)
        return editor.behind(editor.behind(shares, "Mul", editor.constant(steps)), "Add", exact)

    for view in [NodeView(node, facts) for node in model.graph if graphs.operator(node) in DEQUANTIZING]:
        weights, scale = view.node.outputs[0], view[1].value
        is_read = any(user.op_type in LAYERS for user in weights.consumers())
        if is_read and view[0].is_constant and view[0].rank > 1 and scale is not None and scale.ndim < 2:
            shape = [-1 if axis == view.attr("axis", 1) % view[0].rank else 1 for axis in range(view[0].rank)]
            editor.divert(weights, functools.partial(moved, steps=np.reshape(scale, shape)))
    return model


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
