"""Writes a node of one opset as another opset has it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.authoring import Builder, Tensor
from polyfix.facts import NodeView
from polyfix.facts.view import normal_axis
from polyfix.forms.operators import LATE_ATTRIBUTES
from polyfix.ir import schemas
from polyfix.ir.traits import REDUCTIONS

Settings = dict[str, Any]

_RENAMED = {"Pad": {"paddings": "pads", "value": "constant_value"}, "TopK": {"k": "K"}}
_SUCCESSORS = {"Scatter": (11, "ScatterElements"), "Upsample": (10, "Resize")}
_WITHOUT_EFFECT = ("broadcast", "consumed_inputs", "is_test", "output_sequence")
# (operator, attribute, value): the opset that brought this value
_LATE_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{
        (operator, "reduction", reduction): opset
        for operator in ("ScatterElements", "ScatterND")
        for reduction, opset in (("max", 18), ("min", 18), ("mean", 29))
    },
}
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}


class Move:
    """One node on its way from the opset of its view to that of the builder.

    `settings` holds the attributes. A step edits them and `inputs`; `emit` makes inputs of the
    settings that the new opset takes as inputs.
    """

    def __init__(self, op: Builder, view: NodeView) -> None:
        assert view.signature is not None
        self.op, self.view, self.old = op, view, view.signature
        self.opset = op.work.opset
        since, successor = _SUCCESSORS.get(view.operator, (self.opset + 1, ""))
        self.operator = successor if self.opset >= since else view.operator
        if (new := schemas.signature("", self.operator, self.opset)) is None or new.schema.deprecated:
            op.decline(f"opset {self.opset} has no {self.operator}")
        self.new = new
        self.inputs: list[Any] = [None if value is None else op.tensor(value) for value in view.node.inputs]
        self.settings: Settings = {name: view.attr(name) for name in view.node.attributes}

    def rises_to(self, opset: int) -> bool:
        return self.old.since < opset <= self.opset

    def falls_from(self, opset: int) -> bool:
        return self.opset < opset <= self.old.since

    def refuse(self, condition: object, what: str) -> None:
        self.op.require(not condition, f"opset {self.opset} cannot express {what}")

    def emit(self) -> list[Tensor]:
        return self.op.emit(self.operator, *self.inputs, outputs=len(self.view.node.outputs), **self.settings)


_STEPS: dict[str, Callable[[Move], list[Tensor] | None]] = {}


def _step(*operators: str) -> Callable[[Callable[[Move], Any]], None]:
    return lambda function: _STEPS.update(dict.fromkeys(operators, function))


@functools.cache
def differs(op_type: str, old: int, new: int) -> bool:
    """Whether the two opsets have different versions of a standard operator."""
    before, after = schemas.signature("", op_type, old), schemas.signature("", op_type, new)
    return before is not None and (after is None or before.since != after.since)


def restate(op: Builder, node: ir.Node, opset: int) -> list[Tensor] | None:
    """The outputs of a node of this opset, built in the model's; None if it can stay. Declines if it cannot be done."""
    view = NodeView(node, op.facts)
    view.signature = schemas.signature("", node.op_type, opset)
    move = Move(op, view)
    inputs, settings = list(move.inputs), dict(move.settings)
    _check_types(move)
    if (step := _STEPS.get(node.op_type)) and (results := step(move)):
        return results
    _fit_inputs(move)
    _fit_attributes(move)
    is_same = move.inputs == inputs and move.operator == node.op_type and move.settings.keys() == settings.keys()
    if is_same and all(name in move.new.attributes and move.settings[name] is settings[name] for name in settings):
        return None
    return move.emit()


def _check_types(move: Move) -> None:
    """Only a type that the old version allowed and the new one does not is in the way."""
    node, before, after = move.view.node, move.old.schema, move.new.schema
    for values, old, new in ((node.inputs, before.inputs, after.inputs), (node.outputs, before.outputs, after.outputs)):
        if len(old) != len(new):
            values = values[:1]
        for index, value in enumerate(values):
            if value is not None and (dtype := move.op.facts[value].dtype) is not None:
                name, at = f"tensor({dtype.name.lower()})", min(index, len(old) - 1)
                move.refuse(name in old[at].types and name not in new[at].types, f"{node.op_type} on {dtype.name}")


def _fit_inputs(move: Move) -> None:
    for name, index in move.old.inputs.items():
        if name in move.new.attributes and name not in move.old.attributes and index < len(move.inputs):
            if (setting := move.view.setting(name)) not in (None, []):
                move.settings[name] = setting
            move.inputs[index] = None
    extra = move.inputs[move.new.schema.max_input :]
    move.refuse(any(item is not None for item in extra), f"{move.operator} with {len(move.inputs)} inputs")
    move.refuse(len(move.view.node.outputs) > move.new.schema.max_output, f"so many outputs of {move.operator}")


def _fit_attributes(move: Move) -> None:
    old, new, settings = move.old, move.new, move.settings
    for name, default in old.defaults.items():
        if new.defaults.get(name, default) != default:
            settings.setdefault(name, default)
    for name in list(settings):
        since = _LATE_VALUES.get((move.operator, name, settings[name]), 0) if isinstance(settings[name], str) else 0
        move.refuse(move.falls_from(since), f"{move.operator} with this `{name}`")
        if name in new.attributes:
            move.refuse(old.attributes.get(name, new.attributes[name]) != new.attributes[name], f"this `{name}`")
        elif (renamed := _RENAMED.get(move.operator, {}).get(name, name)) in {*new.inputs, *new.attributes}:
            setting = settings.pop(name)
            settings[renamed] = [setting] if renamed == "K" else setting
        else:
            setting = settings.pop(name)
            move.refuse(
                name not in _WITHOUT_EFFECT and setting != old.defaults.get(name), f"`{name}` on {move.operator}"
            )


def _with_trailing_ones(move: Move, count: int) -> None:
    if count > 0:
        rank = move.inputs[1].rank
        move.inputs[1] = move.op.Unsqueeze(move.inputs[1], axes=list(range(rank, rank + count)))


@_step("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _broadcast(move: Move) -> None:
    if move.rises_to(7) and (axis := move.settings.pop("axis", None)) is not None and move.view.attr("broadcast"):
        a, b = move.inputs
        _with_trailing_ones(move, a.rank - normal_axis(axis, a.rank) - b.rank)


@_step("PRelu")
def _slope_per_channel(move: Move) -> None:
    if move.rises_to(7) and move.inputs[1].rank == 1:
        _with_trailing_ones(move, move.inputs[0].rank - 2)


@_step("Hardmax", "LogSoftmax", "Softmax")
def _flattening(move: Move) -> list[Tensor] | None:
    """Before opset 13 these work on all the axes from `axis` on."""
    op, x, axis = move.op, move.inputs[0], move.view.attr("axis")
    move.refuse(move.falls_from(13), f"{move.operator} along one axis")
    if not move.rises_to(13) or axis == -1 or (x.fact.shape is not None and axis == x.rank - 1):
        return None
    return [op.Reshape(op.emit(move.operator, op.Flatten(x, axis=axis), axis=1), op.Shape(x))]


@_step("Resize", "Upsample")
def _resize(move: Move) -> None:
    view, settings = move.view, move.settings
    move.refuse(move.rises_to(7), "the first version of Upsample")
    if move.rises_to(11):
        scales = move.inputs.pop() if len(move.inputs) == 2 else move.op.const(settings.pop("scales"))
        move.inputs += [np.zeros(0, np.float32) if move.opset < 13 else None, scales]
        settings["coordinate_transformation_mode"] = "asymmetric"
        if view.attr("mode") == "nearest":
            shrinks = view.operator == "Resize" and (scales.constant < 1).any()
            move.refuse(shrinks and (scales.constant > 1).any(), "a Resize of opset 10 that both grows and shrinks")
            settings["nearest_mode"] = "ceil" if shrinks else "floor"
    elif move.rises_to(13):
        move.refuse(view.attr("coordinate_transformation_mode") == "tf_half_pixel_for_nn", "tf_half_pixel_for_nn")
        move.inputs[1:] = [None if x is None or x.fact.size == 0 else x for x in move.inputs[1:]]


@_step("Split")
def _split(move: Move) -> None:
    move.refuse(move.old.since == 1 and len(move.inputs) > 1, "the first version of Split")
    if move.rises_to(18) and "split" not in move.settings and move.view.input("split") is None:
        move.settings["num_outputs"] = len(move.view.node.outputs)


@_step("Pad")
def _pad_axes(move: Move) -> None:
    if move.falls_from(18) and (axes := move.view.ints("axes")) is not None:
        op, (x, pads, value, _) = move.op, move.inputs
        places = np.full((2, x.rank), 2 * len(axes))
        places[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
        if pads.fact.value is None:
            move.inputs = [x, op.Gather(op.Concat(pads, [0], axis=0), places.ravel()), value]
        else:
            move.inputs = [x, np.append(pads.constant, 0)[places.ravel()], value]


@_step("GridSample")
def _grid_sample(move: Move) -> None:
    mode = move.view.attr("mode")
    if move.rises_to(20):
        move.settings["mode"] = _GRID_MODES.get(mode, mode)
    elif move.falls_from(20):
        move.refuse(move.inputs[0].rank != 4, "GridSample of this rank")
        move.settings["mode"] = {new: old for old, new in _GRID_MODES.items()}.get(mode, mode)


@_step("DFT")
def _dft(move: Move) -> None:
    if move.rises_to(20):
        move.settings.setdefault("axis", 1)
    elif move.falls_from(20) and move.view.input("axis") is None:
        move.settings["axis"] = -2


@_step("RoiAlign")
def _roi_align(move: Move) -> None:
    if move.rises_to(16):
        move.settings["coordinate_transformation_mode"] = "output_half_pixel"


@_step("Cast")
def _cast(move: Move) -> None:
    if move.falls_from(19):  # it concerns only the 8-bit floats, which came with it
        move.settings.pop("saturate", None)


@_step("QuantizeLinear")
def _quantize(move: Move) -> None:
    """Before opset 21 only the zero point gives the type."""
    if move.falls_from(21) and (dtype := move.settings.pop("output_dtype", 0)) and move.view.input(2) is None:
        x, scale = move.inputs[:2]
        shape = [scale.static(axis) for axis in range(scale.rank)]
        move.inputs = [x, scale, move.op.const(np.zeros(shape), ir.DataType(dtype))]
    if move.falls_from(19):
        move.settings.pop("saturate", None)


@_step("HammingWindow")
def _hamming_window(move: Move) -> None:
    """Opset 29 made the coefficients attributes, with other defaults."""
    former = LATE_ATTRIBUTES[move.operator]
    if move.rises_to(29):
        move.settings.update(former)
    elif move.falls_from(29):
        move.refuse(any(move.settings.pop(name, None) != former[name] for name in former), "these coefficients")


@_step("AveragePool", "LpPool", "MaxPool")
def _pool(move: Move) -> None:
    """Only since opset 22 is a window left out that starts in the padding."""
    view = move.view
    if "dilations" not in move.new.attributes and set(view.attr("dilations", ())) == {1}:
        del move.settings["dilations"]
    if move.falls_from(22) and view.attr("ceil_mode"):
        kernel = np.array(view.attr("kernel_shape"))
        ends = np.array(view.attr("pads", [0] * 2 * len(kernel))[len(kernel) :])
        move.refuse((ends + view.attr("strides", 1) > kernel).any(), "a window that starts in the padding")


@_step(*REDUCTIONS)
def _reduction(move: Move) -> None:
    if "noop_with_empty_axes" not in move.new.attributes and move.view.ints("axes"):
        move.settings.pop("noop_with_empty_axes", None)


@_step("GRU")
def _direction(move: Move) -> None:
    if move.rises_to(3):  # the first version misspells its default
        move.settings.setdefault("direction", "forward")


@_step("Concat")
def _concat(move: Move) -> None:
    move.settings.setdefault("axis", 1)


@_step("BatchNormalization", "Dropout", "Gemm", "GroupNormalization", "Mod", "Scan", "Tile")
def _changed_meaning(move: Move) -> None:
    view = move.view
    match view.operator:
        case "BatchNormalization":
            changed = move.rises_to(14) and len(view.node.outputs) > 1
        case "Dropout":
            changed = move.rises_to(10) and view.uses_output(1)
        case "Gemm":
            changed = move.falls_from(29) and (view[0].rank, view[1].rank) != (2, 2)
        case "GroupNormalization":
            changed = move.rises_to(21) or move.falls_from(21)
        case "Mod":
            changed = move.falls_from(28) and not view.attr("fmod") and move.inputs[0].dtype.is_floating_point()
        case _:
            changed = move.rises_to(9 if view.operator == "Scan" else 6)
    move.refuse(changed, f"this {view.operator}")
