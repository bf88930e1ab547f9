"""Convolutions in the forms that the parser reads."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.forms.convolution import (
    computed_bias_before_padding,
    conv_rank,
    convolved_input,
    dilated_transpose,
    dynamic_channels,
    implied_padding,
    number_added_to_conv,
    output_padding_with_auto_pad,
    output_shape_uneven,
    output_shape_unreachable,
    result_past_kernel,
    shared_weights,
    single_number,
)
from polyfix.ir.traits import DEQUANTIZING
from polyfix.rules.support.blocks import move_axis, positions, reshape, unsqueeze, within_budget
from polyfix.rules.support.windows import Window, halves, kernel_of, same_padding, windows

MAX_TAPS = 64
_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}


@rule("Conv", cures=conv_rank)
def fold_conv_axis(op: Site, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    """Moves the first spatial axis into the batch, and the kernel's taps along it into the channels.

    The input is copied for each of these taps, of which there may be 64.
    """
    op.require(x.rank < 8, "it would need a tensor of rank 9")
    first, *rest = windows(op, x.shape[2:], kernel_of(w))
    within_budget(op, first.kernel, MAX_TAPS, "taps")
    (batch, channels), filters, others = x.shape[:2], w.static(0), [0] * len(rest)
    padded = op.Pad(x, pads=[0, 0, first.before, *others, 0, 0, first.after, *others])
    index = positions(op, first.count, after=1) * first.stride + list(range(0, first.extent, first.dilation))
    taps = move_axis(op, op.Gather(padded, index, axis=2), 2, 1)
    shortened = {name: op.view.attr(name)[1:] for name in ("strides", "dilations") if op.view.attr(name)}
    pads = [each.before for each in rest] + [each.after for each in rest] if op.view.attr("pads") else None
    (y,) = op.same(
        reshape(op, taps, [batch * first.count, channels * first.kernel, *x.shape[3:]]),
        reshape(op, w, [filters, w.static(1) * first.kernel, *w.shape[3:]]),
        bias,
        kernel_shape=None,
        pads=pads,
        **shortened,
    )
    return move_axis(op, reshape(op, y, [batch, first.count, filters, *(each.count for each in rest)]), 1, 2)


@rule("ConvTranspose", cures=[output_shape_uneven, output_shape_unreachable, result_past_kernel])
def crop_to_output_shape(op: Site, x: Tensor, w: Tensor, bias: Tensor | None, *, auto_pad: str) -> Tensor | None:
    """Turns `output_shape` into `pads`. Where they would be dynamic or negative, the whole result is cut or padded."""
    if not op.view.attr("output_shape"):
        return None
    totals = implied_padding(op.view)
    before = [halves(symbolic.maximum(total, 0), auto_pad)[0] for total in totals]
    after = [total - start for total, start in zip(totals, before, strict=True)]
    if all(isinstance(total, int) and total >= 0 for total in totals):
        return op.same(output_shape=None, auto_pad=None, pads=[*before, *after])[0]
    (whole,) = op.same(x, w, output_shape=None, auto_pad=None, pads=None)
    wanted, missing = op.view.attr("output_shape")[-len(totals) :], [symbolic.maximum(-total, 0) for total in totals]
    y = op.Pad(whole, pads=[*[0] * (x.rank + 2), *missing]) if any(count != 0 for count in missing) else whole
    if any(symbolic.bounds(total)[1] > 0 for total in totals):
        ends = [start + size for start, size in zip(before, wanted, strict=True)]
        y = op.Slice(y, starts=before, ends=ends, axes=list(range(2, x.rank)))
    y = op.Reshape(y, [0, 0, *wanted])
    return y if bias is None else y + unsqueeze(op, bias, after=len(totals))


@rule("ConvTranspose", cures=output_padding_with_auto_pad)
def state_transposed_pads(op: Site, x: Tensor, w: Tensor, *, auto_pad: str, output_padding: list[int]) -> list[Tensor]:
    """Turns `auto_pad` into `pads`, beside which the parser reads `output_padding`."""
    if auto_pad == "VALID":
        return op.same(auto_pad=None)
    axes = windows(op, x.shape[2:], kernel_of(w))
    totals = [each.extent + extra - each.stride for each, extra in zip(axes, output_padding, strict=True)]
    op.require(min(totals) >= 0, "runtimes disagree on a negative padding")
    before, after = zip(*(halves(total, auto_pad) for total in totals), strict=True)
    return op.same(auto_pad=None, pads=[*before, *after])


@rule("ConvTranspose", cures=computed_bias_before_padding)
def add_bias_afterwards(op: Site, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """Adds the bias to the result, so that it also reaches the elements of `output_padding`."""
    return op.same(x, w)[0] + unsqueeze(op, bias, after=w.rank - 2)


@rule("Conv", "ConvTranspose", cures=dynamic_channels)
def state_channel_count(op: Site, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int) -> list[Tensor]:
    """Reshapes the input to the number of channels that the weights demand, which it has in any valid run."""
    channels = w.static(1) * group if op.view.operator == "Conv" else w.static(0)
    return op.same(op.Reshape(x, [0, channels, *[0] * (x.rank - 2)]), w, bias)


def _skips_nothing(window: Window) -> bool:
    """Whether SAME asks for a padding of at least -1, which every runtime takes as none."""
    return window.extent + 1 >= window.stride or symbolic.less(same_padding(window), -1) is False


@rule(*_WEIGHTS, "AveragePool", "LpPool", "MaxPool", opt_in=True)
def explicit_pads(op: Site, *inputs: Tensor, auto_pad: str) -> list[Tensor] | None:
    """Turns `auto_pad` into `pads`.

    Where the padding follows a dynamic size, a Conv gets a Pad node in front, and other operators stay as they are.
    """
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        return None
    operator, x = op.view.operator, inputs[0]
    op.require(not op.view.attr("ceil_mode") and not op.view.attr("output_shape"), "runtimes disagree on its padding")
    weights = inputs[_WEIGHTS[operator]] if operator in _WEIGHTS else None
    kernel = op.view.attr("kernel_shape") if weights is None else kernel_of(weights)
    axes = windows(op, x.shape[2:], kernel)
    ends = [(each.before, each.after) for each in axes]
    if auto_pad != "VALID" and operator == "ConvTranspose":
        is_plain = op.view.since >= 11 and not any(op.view.attr("output_padding") or ())
        op.require(is_plain and all(each.extent >= each.stride for each in axes), "runtimes disagree on its padding")
        ends = [halves(each.extent - each.stride, auto_pad) for each in axes]
    elif auto_pad != "VALID":
        op.require(all(map(_skips_nothing, axes)), "runtimes disagree on a negative padding")
    before, after = zip(*ends, strict=True)
    if all(isinstance(pad, int) for pad in before + after):
        return op.same(auto_pad=None, pads=[*before, *after])
    op.require(operator == "Conv", "its padding follows a dynamic size")
    return op.same(op.Pad(x, pads=[0, 0, *before, 0, 0, *after]), *inputs[1:], auto_pad=None, pads=None)


@rule("Add", "Sub", cures=number_added_to_conv)
def add_number_per_channel(op: Site, *xs: Tensor) -> Tensor:
    """Repeats the number for each channel of the Conv, which is how the builder expects a bias."""
    at = convolved_input(op.view) or 0
    x, result = xs[at], op.outputs[0]
    op.require(result.rank == 3, "the number has more axes than the Conv")
    (y,) = op.same(x, op.const(np.full([1, x.static(1), 1], single_number(op.view, 1 - at)), x.dtype))
    return y if result.shape == x.shape else op.Expand(y, op.Shape(xs[1 - at]))


def _own_weights(op: Site, w: Tensor, change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Tensor:
    """A new initializer that no other node reads. Quantized weights stay quantized.

    `change` gets the stored numbers, and the one that stands for 0 in a shape that broadcasts to them.
    """
    dequantize = w.made_by(*DEQUANTIZING)
    array = (op.tensor(dequantize.input_value(0)) if dequantize else w).constant
    zero = np.zeros((), array.dtype)
    if dequantize and dequantize.input(2) is not None:
        zero, axis = op.tensor(dequantize.input_value(2)).constant, dequantize.attr("axis", 1) % array.ndim
        op.require(zero.size == 1 or (zero.ndim == 1 and axis < 2), "its weights are not quantized by channel")
        zero = zero.reshape([-1 if each == axis else 1 for each in range(array.ndim)])
    own = op.tensor(ir.Value(const_value=ir.Tensor(np.array(change(array, zero), order="C"))))
    return op.redo(dequantize, own, *(x and op.tensor(x) for x in dequantize.node.inputs[1:]))[0] if dequantize else own


def _among_zeros(op: Site, w: Tensor, extents: list[int], places: list[slice]) -> Tensor:
    """A kernel of these extents, with the taps of `w` at these places."""

    def placed(array: np.ndarray, zero: np.ndarray) -> np.ndarray:
        wide = np.array(np.broadcast_to(zero, [*array.shape[:2], *extents]))
        wide[(slice(None), slice(None), *places)] = array
        return wide

    return _own_weights(op, w, placed)


@rule("Conv", "ConvTranspose", cures=shared_weights)
def copy_shared_weights(op: Site, x: Tensor, w: Tensor, bias: Tensor | None) -> list[Tensor]:
    """Gives the convolution a copy of its weights, which the compiler may then lay out as this node needs them."""
    return op.same(x, _own_weights(op, w, lambda array, _: array), bias)


@rule("ConvTranspose", cures=dilated_transpose, finite_only=True)
def spread_kernel(op: Site, x: Tensor, w: Tensor, bias: Tensor | None, *, dilations: list[int]) -> list[Tensor]:
    """A dilated kernel is a larger one with zeros between its taps."""
    extents = [(size - 1) * step + 1 for size, step in zip(kernel_of(w), dilations, strict=True)]
    if w.fact.is_constant or w.made_by(*DEQUANTIZING):
        w = _among_zeros(op, w, extents, [slice(None, None, step) for step in dilations])
    else:
        for axis, (extent, step) in enumerate(zip(extents, dilations, strict=True), 2):
            places = np.arange(extent)
            is_tap = (places % step == 0).reshape([-1, *[1] * (w.rank - axis - 1)])
            w = op.Gather(w, places // step, axis=axis) * is_tap
    return op.same(x, w, bias, dilations=None, kernel_shape=extents)


@rule("ConvTranspose", cures=result_past_kernel, finite_only=True)
def lengthen_kernel(
    op: Site, x: Tensor, w: Tensor, bias: Tensor | None, *, output_padding: list[int]
) -> list[Tensor] | None:
    """`output_padding` is that many more taps of 0 at the kernel's end."""
    if op.view.attr("output_shape") or dilated_transpose.test(op.view):
        return None
    kernel = kernel_of(w)
    extents = [size + extra for size, extra in zip(kernel, output_padding, strict=True)]
    if w.fact.is_constant or w.made_by(*DEQUANTIZING):
        w = _among_zeros(op, w, extents, [slice(size) for size in kernel])
    else:
        w = op.Pad(w, pads=[*[0] * (w.rank + 2), *output_padding])
    return op.same(x, w, bias, output_padding=None, kernel_shape=extents)
