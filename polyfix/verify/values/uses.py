"""What a model does with an input ahead of its first layers, which tells what the input holds."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from polyfix.facts import Facts, NodeView, Unknown
from polyfix.ir import graphs
from polyfix.ir.traits import LAYERS, PICKING

_MAX_STEPS = 2000
# Their results tell nothing of how large the operand was.
_ENDS = {"ArgMax", "ArgMin", "DynamicQuantizeLinear", "NonMaxSuppression", "NonZero", "QuantizeLinear", "Shape", "Size"}
_ENDS |= {"Cos", "Sigmoid", "Sin", "Softmax", "Tanh"}
_INDICES = {(name, 1) for name in ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "TopK")}
_INDICES |= {("OneHot", 0), *(("Slice", place) for place in range(1, 5))}
_SIZES = {("ConstantOfShape", 0), ("Expand", 1), ("Loop", 0), ("OneHot", 1), ("Pad", 1), ("Reshape", 1), ("Tile", 1)}
_SIZES |= {("Range", 0), ("Range", 1), ("Range", 2), ("Resize", 2), ("Resize", 3), ("Upsample", 1)}
_SIZES |= {(f"{name}Window", 0) for name in ("Blackman", "Hamming", "Hann")}
_SIZES |= {
    ("AffineGrid", 1),
    ("CenterCropPad", 1),
    ("Col2Im", 1),
    ("Col2Im", 2),
    ("DFT", 1),
    ("MaxUnpool", 2),
    ("STFT", 3),
}
_SIZES |= {("MelWeightMatrix", 0), ("MelWeightMatrix", 1)}
_WITH_CONSTANTS = {"Add", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "Mul", "Sub"}
_KEEPING = PICKING | {"Cast", "Concat"}


@dataclass
class Uses:
    """
    types: Those that its values, and the results of arithmetic on them, are held in.
    readers: The operators that read its own values, at most rearranged.
    offset: The largest constant that is added to it, taken from it or compared with it.
    divisor: The largest constant that it is divided by.
    gain: The largest constant that it is multiplied by, or the inverse of the smallest that it is divided by.
    sets_size: It decides a size or a number of iterations, so a large value would cost memory or time without end.
    is_flag: It is read as true or false, as in `1 - mask`.
    is_angle: It leads to Sin or Cos, as a timestep does.
    is_signal: A filter of one channel slides along it, as over sound.
    is_differenced: It and another input are subtracted, as two times are.
    """

    types: set[ir.DataType | None] = field(default_factory=set)
    readers: set[str] = field(default_factory=set)
    offset: float = 0
    divisor: float = 0
    gain: float = 0
    sets_size: bool = False
    is_flag: bool = False
    is_angle: bool = False
    is_signal: bool = False
    is_differenced: bool = False


def uses_of(source: ir.Value, facts: Facts) -> Uses:
    """The walk tracks whether a value is still the input's own, only rearranged."""
    found, pending = Uses(), {source: True}
    queue, owners = list(pending), functools.cache(functools.partial(_owners, facts.model))
    for value in queue:
        dtype = facts[value].dtype
        found.types.add(dtype)
        is_in_body = value.is_graph_output() and value.graph is not facts.model.graph
        found.sets_size |= is_in_body and dtype == ir.DataType.BOOL  # the condition of a loop
        for result in owners()[value.graph] if is_in_body else ():
            if result not in pending:
                pending[result] = False
                queue.append(result)
        for node, place in value.uses() if len(queue) < _MAX_STEPS else ():
            with contextlib.suppress(Unknown, IndexError):
                _note(found, NodeView(node, facts), place, is_own=pending[value])
            for result in _passed_on(node, place, facts):
                if result not in pending and (dtype != ir.DataType.BOOL or facts[result].dtype == dtype):
                    pending[result] = pending[value] and (graphs.operator(node) in _KEEPING or not result.producer())
                    queue.append(result)
    return found


def _owners(model: ir.Model) -> dict[object, list[ir.Value]]:
    """Where the results of each body and each function go."""
    found: dict[object, list[ir.Value]] = defaultdict(list)
    for node in (node for graph in graphs.all_graphs(model) for node in graph):
        function = model.functions.get(node.op_identifier())
        for graph in (*graphs.bodies(node), *([] if function is None else [function.graph])):
            found[graph] += node.outputs
    return found


def _passed_on(node: ir.Node, place: int, facts: Facts) -> Iterator[ir.Value]:
    operator = graphs.operator(node)
    if function := facts.model.functions.get(node.op_identifier()):
        yield from function.inputs[place : place + 1]
    for body in graphs.bodies(node):
        yield from body.inputs[place : place + 1]
    is_outer_product = operator == "MatMul" and node.inputs[0] and (facts[node.inputs[0]].shape or (0,))[-1] == 1
    is_layer = operator in LAYERS and not is_outer_product
    if not is_layer and operator not in _ENDS and (operator, place) not in (*_INDICES, *_SIZES):
        yield from node.outputs


def _note(found: Uses, view: NodeView, place: int, *, is_own: bool) -> None:
    found.sets_size |= (view.operator, place) in _SIZES
    found.readers.update([view.operator] * (is_own and view.operator not in _KEEPING))
    found.is_angle |= view.operator in ("Cos", "Sin")
    if place == 0 and (view.operator == "STFT" or (view.operator == "Conv" and view[1].dims[1:-1] == (1,))):
        found.is_signal |= view.attr("group", 1) == 1
    if view.operator == "Cast":
        found.is_flag |= is_own and view.attr("to") == ir.DataType.BOOL
    if view.operator not in _WITH_CONSTANTS:
        return
    other = view[1 - place]
    if not other.is_constant or other.value is None:
        found.is_differenced |= is_own and view.operator == "Sub" and _is_input(view.node.inputs[1 - place])
        return
    sizes = np.abs(other.value.astype(np.float64))
    if not (sizes := sizes[(sizes > 0) & (sizes < np.inf)]).size:
        return
    largest = float(sizes.max())
    found.is_flag |= is_own and (view.operator, place) == ("Sub", 1) and largest == 1
    if view.operator == "Mul":
        found.divisor, found.gain = max(found.divisor, is_own / largest), max(found.gain, largest)
    elif view.operator in ("Div", "Mod"):
        found.divisor = max(found.divisor, largest * (place == 0))
        found.gain = max(found.gain, (view.operator, place) == ("Div", 0) and 1 / float(sizes.min()))
    elif is_own:
        found.offset = max(found.offset, largest)


def _is_input(value: ir.Value | None) -> bool:
    while value is not None and (node := value.producer()) is not None and graphs.operator(node) in _KEEPING:
        value = node.inputs[0]
    return value is not None and value.is_graph_input()
