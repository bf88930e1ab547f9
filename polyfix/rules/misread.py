"""Other spellings of nodes that TensorRT builds and gets wrong."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from polyfix import graphs
from polyfix.authoring import Change, Grade, Site, Stage, Tensor, Workspace, model_rule, rule
from polyfix.facts.operators.contraction import REDUCTIONS
from polyfix.facts.symbolic import INT64_MAX
from polyfix.rules.opsets import move_to
from polyfix.rules.support.blocks import widened
from polyfix.targets.tensorrt import misread
from polyfix.targets.tensorrt.modes import reduce_of_scalar

_BICUBIC_OPSET = 19


@rule("Trilu", cures=misread.trilu_default)
def state_trilu_upper(op: Site) -> list[Tensor]:
    """Writes out Trilu's default, `upper=1`."""
    return op.same(upper=1)


@rule("RoiAlign", cures=misread.roi_align_default_ratio)
def state_sampling_ratio(op: Site) -> list[Tensor]:
    """Writes out RoiAlign's default, `sampling_ratio=0`."""
    return op.same(sampling_ratio=0)


@rule("GridSample", cures=misread.grid_sample_mode_name)
def omit_grid_sample_mode(op: Site, *, mode: str) -> list[Tensor] | None:
    """Removes `mode="linear"`, which is the default in ONNX and in TensorRT."""
    return op.same(mode=None) if mode == "linear" else None


@model_rule(Stage.AFTER, cures=misread.grid_sample_mode_name, order=-40)
def name_mode_bicubic(work: Workspace) -> Iterator[Change]:
    """Moves a model with a cubic GridSample down to opset 19, where the mode has the name that TensorRT knows."""
    if work.opset <= _BICUBIC_OPSET or work.wanted_opset > _BICUBIC_OPSET:
        return
    if work.target.within(misread.grid_sample_mode_name.versions("GridSample")):
        modes = (
            node.attributes.get_string("mode") for node in graphs.walk(work.model.graph) if node.op_type == "GridSample"
        )
        if "cubic" in modes:
            yield from move_to(work, _BICUBIC_OPSET)


@rule("Shape", cures=misread.shape_range_ignored)
def slice_shape(op: Site, x: Tensor, *, start: int, end: int = INT64_MAX) -> Tensor:
    """Shape(x, start, end) = Shape(x)[start:end]."""
    if x.fact.shape is not None:
        start, end, _ = slice(start, end).indices(x.rank)
    return op.Slice(op.Shape(x), starts=[start], ends=[end])


def _summands(op: Site, x: Tensor) -> Tensor:
    return op.Abs(x) if op.view.operator == "ReduceL1" else x * x


@rule(*REDUCTIONS, cures=[misread.reduce_noop_ignored, reduce_of_scalar], order=-10)
def drop_noop_reduction(op: Site, x: Tensor) -> Tensor:
    """A reduction over no axis is its elementwise part: x, |x|, x * x or log(x)."""
    match op.view.operator:
        case "ReduceL1" | "ReduceSumSquare":
            return _summands(op, x)
        case "ReduceL2":
            return op.Abs(x)
        case "ReduceLogSum":
            return op.Log(x)
    return x


@rule("ReduceL1", "ReduceL2", "ReduceSumSquare", cures=misread.reduce_axes_ignored)
def reduce_through_sum(op: Site, x: Tensor, *, axes: list[int], keepdims: int) -> Tensor:
    """Writes a norm with ReduceSum, whose `axes` input the parser reads."""
    op.require(op.view.operator != "ReduceL2" or x.dtype.is_floating_point(), "Sqrt needs floats")
    total = op.ReduceSum(_summands(op, x), axes=axes or None, keepdims=keepdims)
    return op.Sqrt(total) if op.view.operator == "ReduceL2" else total


@rule("ReduceLogSumExp", cures=misread.log_sum_exp_overflows, grade=Grade.ROUNDING, tolerance=1e-6)
def shift_log_sum_exp(op: Site, x: Tensor, *, axes: list[int] | None, keepdims: int) -> Tensor:
    """logsumexp(x) = log(sum(exp(x - m))) + m, where m is the maximum if that is finite, and else 0.

    16-bit floats are summed in FP32.
    """
    if not axes and op.view.attr("noop_with_empty_axes"):
        return x
    wide = widened(x)
    peak = op.ReduceMax(wide, axes=axes or None, keepdims=1)
    peak = op.Where(op.Abs(peak) < np.inf, peak, 0)
    total = op.ReduceSum(op.Exp(wide - peak), axes=axes or None, keepdims=keepdims)
    return (op.Log(total) + (peak if keepdims else op.Reshape(peak, op.Shape(total)))).cast(x.dtype)


@rule("Mean", cures=misread.mean_of_half_precision, grade=Grade.ROUNDING, tolerance=1e-2)
def mean_as_sum(op: Site, *xs: Tensor) -> Tensor:
    """mean(a, b, ...) = (a + b + ...) / n, computed in FP32."""
    return (functools.reduce(operator.add, (x.cast(ir.DataType.FLOAT) for x in xs)) / len(xs)).cast(xs[0].dtype)


@rule(*misread.random_seed_ignored.scope, cures=misread.random_seed_ignored, grade=Grade.INTERFACE, opt_in=True)
def drop_random_seed(op: Site) -> list[Tensor]:
    """Removes `seed`, for a model whose random numbers need not be the same from run to run."""
    return op.same(seed=None)
