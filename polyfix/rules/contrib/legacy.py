"""Operators from before ONNX had them, and the experimental ones that it has since dropped."""

from __future__ import annotations

import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import INT32_MAX

_GRID_MODES_OPSET = 20


@rule(
    *("LayerNormalization", "ThresholdedRelu"),
    *(f"com.microsoft::{name}" for name in ("GatherND", "GridSample", "Trilu")),
    cures=missing_operator,
)
def adopt_standard_operator(op: Site, *inputs: Tensor) -> list[Tensor] | None:
    """Replaces ONNX Runtime's forerunner of a standard operator by that operator, in an opset that has it.

    Its optimizer writes LayerNormalization into models of any opset.
    """
    name, settings = op.node.op_type, {key: op.view.attr(key) for key in op.node.attributes}
    if name == "LayerNormalization":
        if op.view.signature is not None:
            return None  # it is the standard one, and the target lacks it
        op.require(inputs[0].dtype == inputs[1].dtype, "its data and its scale differ in type")
    elif name == "GatherND":
        inputs = inputs[0], inputs[1].cast(ir.DataType.INT64)
    elif name == "GridSample" and op.work.opset >= _GRID_MODES_OPSET:
        settings["mode"] = settings.get("mode", "linear").removeprefix("bi")
    return op.emit(name, *inputs, outputs=len(op.node.outputs), **settings)


@rule("Affine", "ImageScaler", "Scale", cures=missing_operator)
def expand_scaling(op: Site, x: Tensor, *, alpha: float = 1.0, scale: float = 1.0, beta: float = 0.0) -> Tensor:
    """x * factor + offset, where ImageScaler has an offset for each channel."""
    y = x * (alpha * scale)
    if bias := op.view.attr("bias"):
        return y + op.const([[[offset]] for offset in bias], x.dtype)
    return y + beta if beta else y


@rule("ParametricSoftplus", "ScaledTanh", cures=missing_operator)
def expand_scaled_activation(op: Site, x: Tensor, *, alpha: float | None, beta: float | None) -> Tensor:
    """alpha * f(beta * x), where f is Softplus or Tanh."""
    if alpha is None or beta is None:
        op.decline("it lacks `alpha` or `beta`, which have no default")
    return op.emit("Tanh" if op.node.op_type == "ScaledTanh" else "Softplus", x * beta) * alpha


@rule("Crop", cures=missing_operator)
def crop_as_slice(op: Site, x: Tensor, *, border: list[int], scale: list[int] | None) -> Tensor:
    """Slices the borders off an image, or takes the height and width `scale` from within them."""
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or INT32_MAX, -right or INT32_MAX]
    return op.Slice(x, starts=[top, left], ends=ends, axes=[2, 3])


@rule("DynamicSlice", cures=missing_operator)
def rename_dynamic_slice(op: Site, *inputs: Tensor) -> Tensor:
    """DynamicSlice is the Slice of opset 10."""
    return op.Slice(*inputs)
