"""A model as units: the smallest parts that can change their float type alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.facts import Fact, NodeView
from polyfix.ir import graphs
from polyfix.ir.traits import CASTS, LAYERS, TYPE_BLIND
from polyfix.passes.types.groups import holds_containers
from polyfix.words import Word

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
# A node that stays in FP32 has its reason under this key, so that a second run leaves it alone.
KEPT_KEY = "polyfix.fp32"
# From this many elements on, a constant counts as weights.
WEIGHTS_SIZE = 4096

_MOVING = (TYPE_BLIND | CASTS | {"Dropout"}) - {"Equal", "IsInf", "IsNaN", "NonZero"}
_HEAVY = LAYERS - {"STFT"}
_SETTINGS = ("ratio", "roi")
_HALF_NAME = "tensor(float16)"


class Reason(Word):
    """Why a node stays in FP32."""

    OPERATOR = "no FP16 form"
    QUANTIZATION = "quantization"
    POSITIONS = "sizes, positions or indices"
    MASK = "a constant too large for FP16"
    TINY = "a constant too small for FP16"
    NORM = "normalization"
    SUM = "a long sum"
    EXPONENTIAL = "exponential, product or logarithm"
    INPUT = "arithmetic on an input"
    CHOICE = "a choice by score"
    OVERFLOW = "measured values too large"
    UNDERFLOW = "measured values too small"
    UNREACHED = "not reached by the data"
    ACCURACY = "the outputs lose accuracy"
    CASTS = "fewer casts"
    MARKED = "marked in the model"


class Why(NamedTuple):
    reason: Reason
    detail: str = ""


class Read(NamedTuple):
    """An input of a node, or an output of a graph."""

    reader: ir.Node | ir.Graph
    position: int

    @property
    def value(self) -> ir.Value:
        value = (self.reader.inputs if isinstance(self.reader, ir.Node) else self.reader.outputs)[self.position]
        assert value is not None
        return value


@dataclass(eq=False)
class Unit:
    """A node, or one value on its way through an If, Loop or Scan. All that it reads and writes has one type.

    `moves`: it computes nothing. `is_heavy`: its work or its weights are what FP16 is for.
    """

    view: NodeView
    reads: list[Read]
    writes: list[ir.Value]
    moves: bool = False
    is_heavy: bool = False
    obstacle: Why | None = None
    inputs: list[ir.Value] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs = [read.value for read in self.reads]

    @property
    def node(self) -> ir.Node:
        return self.view.node

    @property
    def operator(self) -> str:
        return self.view.operator

    @property
    def weights(self) -> int:
        """The number of stored elements that it reads."""
        return sum(tensor.size for tensor in map(stored, self.inputs) if tensor is not None)

    @property
    def is_suspect(self) -> bool:
        """Whether it rounds anything in FP16 that its neighbours would not."""
        return self.is_heavy or not self.moves


def stored(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of an initializer that no caller can override, or of a Constant node."""
    if (producer := value.producer()) is None:
        return None if value.is_graph_input() else value.const_value
    if graphs.operator(producer) != "Constant" or "sparse_value" in producer.attributes:
        return None
    return ir.convenience.get_const_tensor(value)


def reads_any_type(read: Read) -> bool:
    if not isinstance(read.reader, ir.Node):
        return False
    return graphs.operator(read.reader) in ("Shape", "Size", *CASTS) and read.position == 0


class Layout:
    """The units in the order of execution, and who reads and writes each FLOAT value.

    `half_ports` are the FLOAT inputs and outputs of the model that are to become FP16.
    """

    def __init__(self, work: Workspace, half_ports: Iterable[ir.Value] = ()) -> None:
        self.half_ports = [port for port in half_ports if port.dtype is FLOAT]
        self.half_inputs = {port for port in self.half_ports if port.is_graph_input()}
        self.model, self.facts, self._target = work.model, work.learn(), work.target
        self.has_sizes = bool(work.profiles) or work.options.data is not None  # so real sizes are measured
        self.units = list(self._units(work.model.graph))
        self.writer = {value: unit for unit in self.units for value in unit.writes}
        self.owner = {read: unit for unit in self.units for read in unit.reads}
        self.reads: dict[ir.Value, list[Read]] = defaultdict(list)
        main = work.model.graph
        readers: list[ir.Node | ir.Graph] = [main]
        for node in graphs.walk(main):
            readers += [node, *graphs.bodies(node)]
        for reader in readers:
            for position, value in enumerate(reader.inputs if isinstance(reader, ir.Node) else reader.outputs):
                if value is not None and self._is_float(value):
                    self.reads[value].append(Read(reader, position))
        self.constants = {value: tensor for value in self.reads if (tensor := stored(value)) is not None}

    def readers(self, value: ir.Value) -> list[Unit]:
        return [self.owner[read] for read in self.reads.get(value, ()) if read in self.owner]

    def is_half_output(self, read: Read) -> bool:
        return read.reader is self.model.graph and read.value in self.half_ports

    def _is_float(self, value: ir.Value | None) -> bool:
        return value is not None and value.name != "" and self.facts[value].dtype is FLOAT

    def _units(self, graph: ir.Graph) -> Iterator[Unit]:
        for node in graph:
            view = NodeView(node, self.facts)
            if view.operator in ("If", "Loop") or (view.operator == "Scan" and view.since >= 9):
                for body in graphs.bodies(node):
                    yield from self._units(body)
                for reads, writes in _passages(view):
                    if all(map(self._is_float, (*(read.value for read in reads), *writes))):
                        yield Unit(view, reads, writes, moves=True)
            elif view.operator not in ("Constant", "Shape", "Size") and (unit := self._unit(view)):
                yield unit

    def _unit(self, view: NodeView) -> Unit | None:
        node = view.node
        reads = [Read(node, position) for position, value in enumerate(node.inputs) if self._is_float(value)]
        writes = [value for value in node.outputs if self._is_float(value)]
        if view.operator == "Cast" and not writes and self.facts[node.outputs[0]].dtype is HALF:
            return None
        if not (reads or writes) or (view.operator == "Cast" and view[0].dtype is HALF):
            return None
        obstacle = _obstacle(view, reads, writes)
        if obstacle is None:
            inputs = [read for read in reads if _input_follows(view, read.position)]
            outputs = [value for value in writes if _output_follows(view, value)]
            if not (inputs or outputs) and any(fact is not None and fact.dtype is HALF for fact in view.inputs):
                return None
            obstacle = self._refusal(view, inputs) if inputs or outputs else "ONNX defines it for FP32 only."
            reads, writes = (reads, writes) if obstacle else (inputs, outputs)
        unit = Unit(view, reads, writes, view.operator in _MOVING)
        unit.obstacle = None if obstacle is None else Why(Reason.OPERATOR, obstacle)
        unit.is_heavy = (view.operator in _HEAVY and not _is_outer_product(view)) or any(
            (tensor := stored(value)) is not None and tensor.size >= WEIGHTS_SIZE for value in unit.inputs
        )
        return unit

    def _refusal(self, view: NodeView, reads: list[Read]) -> str | None:
        """A limit of the target that the node would be over in FP16 only."""
        if obstacle := self._target.fp16_obstacle(view, not self.half_inputs.isdisjoint(view.node.inputs[:1])):
            return obstacle
        inputs = list(view.inputs)
        for read in reads:
            inputs[read.position] = Fact(HALF, view[read.position].shape)
        refusals = self._target.refusals(NodeView(view.node, self.facts, inputs))
        known = {refusal.limit for refusal in self._target.refusals(view)} if refusals else set()
        return next((refusal.limit.cause for refusal in refusals if refusal.limit not in known), None)


def _is_outer_product(view: NodeView) -> bool:
    """That is how exports multiply positions by frequencies."""
    return view.operator == "MatMul" and (view[0].shape or (0,))[-1] == 1


def _obstacle(view: NodeView, reads: list[Read], writes: list[ir.Value]) -> str | None:
    if view.signature is None or view.node.domain or graphs.bodies(view.node):
        return "polyfix does not know which types it takes."
    if holds_containers(view):
        return "It works on a sequence or an optional."
    used = [view.facts[value] for value in view.node.outputs if graphs.is_used(value)]
    if any(fact is not None and fact.dtype is None for fact in (*view.inputs, *used)):
        return "The type of one of its tensors is unknown."
    if view.operator in ("BitCast", "DFT", "STFT") or "dtype" in view.signature.attributes:
        return "It is meant for FP32."
    if not reads and view.operator not in ("Cast", "ConstantOfShape"):
        return "It is meant for FP32."
    return None


def _input_follows(view: NodeView, position: int) -> bool:
    assert view.signature is not None
    is_setting = any(view.signature.inputs.get(name) == position for name in _SETTINGS)
    return not is_setting and _HALF_NAME in view.signature.allowed_types[view.signature.type_of_input(position)]


def _output_follows(view: NodeView, value: ir.Value) -> bool:
    assert view.signature is not None
    formals = view.signature.schema.outputs
    return _HALF_NAME in formals[min(value.index() or 0, len(formals) - 1)].types


def _passages(view: NodeView) -> Iterator[tuple[list[Read], list[ir.Value]]]:
    """For each value that passes the node's border, the places where it is read and written."""
    node, bodies = view.node, graphs.bodies(view.node)
    if view.operator == "If":
        for position, value in enumerate(node.outputs):
            yield [Read(body, position) for body in bodies], [value]
        return
    body, is_loop = bodies[0], view.operator == "Loop"
    first, skipped = (2, 1) if is_loop else (0, 0)
    carried = len(node.inputs) - (2 if is_loop else view.attr("num_scan_inputs"))
    for index in range(len(body.outputs) - skipped):
        reads, writes = [Read(body, skipped + index)], [v for v in node.outputs[index : index + 1] if v.name]
        if index < carried:
            reads, writes = [Read(node, first + index), *reads], [body.inputs[first + index], *writes]
        yield reads, writes
    for position in range(first + max(carried, 0), len(node.inputs)):
        yield [Read(node, position)], [body.inputs[position]]
