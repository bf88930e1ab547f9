"""What is known to need FP32, whatever the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from polyfix.facts import Unknown, symbolic
from polyfix.ir import graphs
from polyfix.ir.editor import release
from polyfix.ir.traits import CASTS
from polyfix.passes.fp16.units import KEPT_KEY, Layout, Reason, Unit, Why

# FP16 ends at 65,504. The factor of 4 is room for other data, and for sums inside a node.
LARGEST = 65504 / 4
SMALLEST = 2.0**-14  # below it FP16 loses digits, and some devices give 0
LONG_SUM = 1024
_CHUNK = 2**22

_NORMS = {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization", "LRN"}
_NORMS |= {"GlobalLpPool", "LpPool", "MeanVarianceNormalization", "RMSNormalization", "ReduceL2", "ReduceSumSquare"}
_SUMS = {"GlobalAveragePool", "ReduceL1", "ReduceMean", "ReduceSum"}
_GROWING = {"Cosh", "CumProd", "Exp", "ReduceProd", "Sinh"}
_LOGARITHMS = {"Log", "ReduceLogSum", "ReduceLogSumExp"}
# What is too large before these is too large after them.
_CARRYING = {"Abs", "Add", "Clip", "Div", "LogSoftmax", "Max", "Mean", "Min", "Mul", "Neg", "ReduceMax", "ReduceMin"}
_CARRYING |= {"ScatterElements", "ScatterND", "Sub", "Sum"}
# Floats that become indices or coordinates, by their position among the inputs.
_COORDINATES = {"AffineGrid": (0,), "GridSample": (1,), "MaxRoiPool": (1,), "OneHot": (0, 1), "RoiAlign": (1,)}
_COORDINATES |= {"Ceil": (0,), "Floor": (0,), "Mod": (0, 1), "Range": (0, 1, 2), "Round": (0,)}
_INPUT_ARITHMETIC = ("Add", "BatchNormalization", "Cos", "Div", "MatMul", "Mul", "Pow", "Sin", "Sub")
_QUANTIZING = ("DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")


def peak(tensor: ir.TensorProtocol) -> float:
    """The largest finite magnitude. Weights on disk are read in pieces, and not kept."""
    flat, found = tensor.numpy().reshape(-1), 0.0
    for start in range(0, flat.size, _CHUNK):
        sizes = np.abs(flat[start : start + _CHUNK])
        found = max(found, float(sizes.max(initial=0, where=sizes < np.inf)))
    del flat
    release(tensor)
    return found


def known(layout: Layout) -> dict[Unit, Why]:
    found = _Patterns(layout)
    found.quantization()
    found.norms()
    found.constants()
    found.given_masks()
    found.sums()
    found.exponentials()
    found.positions()
    found.accumulators()
    found.input_arithmetic()
    return found.kept


class _Patterns:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._units = layout, layout.units
        self.kept: dict[Unit, Why] = {}
        self._fixed = set(layout.constants)  # the values that no data flows into
        for unit in self._units:
            if (mark := unit.node.metadata_props.get(KEPT_KEY)) is not None:
                self.kept[unit] = Why(Reason(mark)) if mark in [*Reason] else Why(Reason.MARKED)
            elif unit.obstacle and unit.operator not in _QUANTIZING:
                self.kept[unit] = unit.obstacle
            if not unit.is_heavy and not unit.obstacle and self._fixed.issuperset(unit.inputs):
                self._fixed.update(unit.writes)

    def _keep(self, unit: Unit, why: Why) -> None:
        self.kept.setdefault(unit, why)

    def _forward(
        self,
        seeds: Iterable[tuple[ir.Value, Why]],
        passes: Callable[[Unit, ir.Value], bool],
        *,
        spares_heavy: bool = False,
    ) -> None:
        """Keep the readers of the seeds; the results of those that pass it on are seeds too."""
        pending, seen = list(seeds), set()
        for value, why in pending:
            if value not in seen:
                seen.add(value)
                for unit in self._layout.readers(value):
                    if not (spares_heavy and unit.is_heavy):
                        self._keep(unit, why)
                        pending += [(result, why) for result in unit.writes] if passes(unit, value) else []

    def _until_applied(self, seeds: Iterable[tuple[ir.Value, Why]], ends: Iterable[str] = ()) -> None:
        """Keep the arithmetic on these values alone, and the node that applies its result to other data."""
        seeds, ends = list(seeds), {"Sigmoid", "Softmax", "Tanh", *ends}
        derived = {value for value, _ in seeds}

        def passes(unit: Unit, _: ir.Value) -> bool:
            if unit.operator in ends or any(v not in derived and v not in self._fixed for v in unit.inputs):
                return False
            derived.update(unit.writes)
            return True

        self._forward(seeds, passes, spares_heavy=True)

    def _backward(self, values: Iterable[ir.Value], why: Why, seen: set[Unit]) -> None:
        """Keep what computes these values, back to the last heavy node."""
        pending = list(values)
        for value in pending:
            if (unit := self._layout.writer.get(value)) and not unit.is_heavy and unit not in seen:
                seen.add(unit)
                self._keep(unit, why)
                pending += unit.inputs

    def quantization(self) -> None:
        """A compiler finds its INT8 kernels by the nodes between DequantizeLinear and QuantizeLinear."""
        why, seen = Why(Reason.QUANTIZATION), set[Unit]()
        ends = [unit for unit in self._units if unit.operator in _QUANTIZING]
        for unit in ends:
            self._keep(unit, why)
            self._backward(unit.inputs, why, seen)
        self._forward(((value, why) for unit in ends for value in unit.writes), lambda unit, _: unit.moves)

    def constants(self) -> None:
        """A mask's constant stays until Softmax has used it up, and an epsilon until it has guarded its division."""
        peaks = {value: peak(tensor) for value, tensor in self._layout.constants.items()}
        for unit in self._units:
            if unit.operator == "ConstantOfShape" and (fill := unit.view.attr("value")) is not None:
                peaks.update(dict.fromkeys(unit.writes, peak(fill)))
        large, guarded = [], []
        for value, size in peaks.items():
            if size > LARGEST or 0 < (size := self._least_divisor(value) or size) < SMALLEST:
                why = Why(Reason.MASK if size > LARGEST else Reason.TINY, f"'{value.name}' holds {size:.3g}.")
                if writer := self._layout.writer.get(value):
                    self._keep(writer, why)
                if size > LARGEST:
                    large.append((value, why))
                    continue
                for unit in self._layout.readers(value):
                    self._keep(unit, why)
                    guarded += [(result, why) for result in unit.writes]
        self._forward(large, self._carries)
        self._until_applied(guarded)

    def given_masks(self) -> None:
        """An input that is added to scores just before Softmax is a mask, whatever the data at hand holds."""
        masks = []
        for softmax in (unit for unit in self._units if unit.operator in ("Attention", "LogSoftmax", "Softmax")):
            terms = [value for value in softmax.node.inputs[3:4] if value is not None]
            if not terms and softmax.inputs and (add := self._layout.writer.get(self._source(softmax.inputs[0]))):
                terms = add.inputs if add.operator == "Add" else []
            for value in map(self._source, terms):
                if value.is_graph_input() and value.graph is self._layout.model.graph and not value.is_initializer():
                    masks.append((value, Why(Reason.MASK, f"The input '{value.name}' can hold one, as a mask.")))
        self._forward(masks, self._carries)

    def _source(self, value: ir.Value) -> ir.Value:
        """The value before it was only rearranged."""
        while (unit := self._layout.writer.get(value)) and unit.moves and len(unit.inputs) == 1:
            value = unit.inputs[0]
        return value

    def _least_divisor(self, value: ir.Value) -> float | None:
        """The smallest element other than 0, if the constant is a divisor or a variance."""
        places = {(graphs.operator(node), position) for node, position in value.uses()}
        if value not in self._layout.constants or places.isdisjoint({("Div", 1), ("BatchNormalization", 4)}):
            return None
        sizes = np.abs(self._layout.constants[value].numpy())
        least = float(sizes.min(initial=np.inf, where=sizes > 0))
        return least if least < SMALLEST else None

    def _carries(self, unit: Unit, value: ir.Value) -> bool:
        if unit.operator in ("Clip", "Div"):
            return value is unit.inputs[0]
        if unit.operator in ("Max", "Min") and (bound := self._layout.constants.get(value)) is not None:
            return bool(np.any(bound.numpy().astype(np.float64) * (1 if unit.operator == "Max" else -1) > LARGEST))
        return unit.moves or unit.operator in _CARRYING

    def norms(self) -> None:
        """An operator with a `stash_type` of FLOAT takes its statistics in FP32 by itself, whatever its inputs."""
        why, statistics = Why(Reason.NORM), []
        for unit in self._units:
            if unit.operator in _NORMS and unit.view.attr("stash_type") != ir.DataType.FLOAT:
                self._keep(unit, why)
                statistics += unit.writes if unit.operator.startswith("Reduce") else []
            elif _is_square(unit) and self._is_summed(unit):
                self._keep(unit, why)
                statistics += unit.writes
                centring = self._layout.writer.get(unit.inputs[0])
                mean = centring and centring.operator == "Sub" and self._layout.writer.get(centring.inputs[1])
                if centring and mean and mean.operator in _SUMS:
                    self._keep(centring, why)
                    self._keep(mean, why)
        self._until_applied((value, why) for value in statistics)

    def _is_summed(self, square: Unit) -> bool:
        """By a reduction, or by an Add under a root, as in the magnitude of a spectrum."""

        def after(unit: Unit) -> list[Unit]:
            return [reader for value in unit.writes for reader in self._layout.readers(value)]

        return any(
            unit.operator in _SUMS
            or (unit.operator in ("Add", "Sum") and any(r.operator == "Sqrt" for r in after(unit)))
            for unit in after(square)
        )

    def sums(self) -> None:
        totals = []
        for unit in self._units:
            if unit.operator in (*_SUMS, "CumSum") and unit.reads and (terms := _terms(unit)) > LONG_SUM:
                why = Why(Reason.SUM, "Its length is dynamic." if terms == math.inf else f"It has {terms:,} terms.")
                self._keep(unit, why)
                totals += [(value, why) for value in unit.writes if unit.operator in ("ReduceSum", "ReduceL1")]
            elif unit.operator == "MatMul" and self._is_open_product(unit):
                self._keep(unit, why := Why(Reason.SUM, "It sums along a dynamic axis, and there is no profile."))
                totals += [(value, why) for value in unit.writes]
        self._until_applied(totals)

    def _is_open_product(self, unit: Unit) -> bool:
        """As in a Gram matrix. Attention sums so too, but by weights that add up to 1."""
        lengths = [(unit.view[0].shape or [0])[-1], (unit.view[1].shape or [0])[-2:][0]]
        if self._layout.has_sizes or any(isinstance(n, int) or not symbolic.is_formula(n) for n in lengths):
            return False
        steps = [unit]
        for step in steps:
            writers = filter(None, map(self._layout.writer.get, step.inputs if len(steps) < 64 else ()))
            steps += [writer for writer in writers if not writer.is_heavy]
        return all(step.operator != "Softmax" for step in steps)

    def exponentials(self) -> None:
        """exp(12) is infinite in FP16, and so is the logarithm of a probability that rounds to 0."""
        why, seen = Why(Reason.EXPONENTIAL), set[Unit]()
        powers = [unit for unit in self._units if unit.operator in _GROWING]
        for unit in powers:
            self._keep(unit, why)
        self._until_applied(((value, why) for unit in powers for value in unit.writes), _LOGARITHMS)
        for unit in self._units:
            if unit.operator in _LOGARITHMS:
                self._keep(unit, why)
                self._backward(unit.inputs, why, seen)

    def positions(self) -> None:
        """FP16 has every whole number only up to 2,048, and sizes grow beyond those that were measured."""
        why, facts, seen, counts = Why(Reason.POSITIONS), self._layout.facts, set[Unit](), []
        for unit in self._units:
            source, result = (
                (unit.view.input(0), facts[unit.node.outputs[0]]) if unit.operator in CASTS else (None, None)
            )
            is_count = source is not None and source.dtype in (ir.DataType.INT32, ir.DataType.INT64)
            is_index = result is not None and result.dtype is not None and result.dtype.is_integer()
            if is_count or is_index or unit.operator in _COORDINATES:
                self._keep(unit, why)
                counts += unit.writes if is_count or unit.operator == "Range" else []
            places = (0,) if is_index else _COORDINATES.get(unit.operator, ())
            exact = [v for i, v in enumerate(unit.node.inputs) if v is not None and i in places]
            if unit.operator in ("Resize", "Upsample"):
                exact = [value for value in unit.node.inputs[1:] if value is not None]
            self._backward(exact, why, seen)
        self._until_applied(((value, why) for value in counts), ["Cos", "Log", "Sin", "Sqrt"])

    def accumulators(self) -> None:
        """A value that a loop adds to: the rounding grows with the number of trips."""
        why = Why(Reason.SUM, "A loop adds to it.")
        for unit in self._units:
            if unit.operator in ("Loop", "Scan") and len(unit.reads) == 2:
                path, value = [unit], unit.inputs[1]
                while (step := self._layout.writer.get(value)) and step.operator == "Identity":
                    path.append(step)
                    value = step.inputs[0]
                if step and step.operator in ("Add", "Sub", "Sum") and unit.writes[0] in step.inputs:
                    for each in (*path, step):
                        self._keep(each, why)

    def input_arithmetic(self) -> None:
        """What scales the inputs or makes angles of them, ahead of the first layers: they can be of any size."""
        raw = set(graphs.fed_inputs(self._layout.model.graph))
        for unit in self._units:
            data = [value for value in unit.inputs if value not in self._fixed]
            if data and not unit.is_heavy and raw.issuperset(data) and not graphs.bodies(unit.node):
                raw.update(unit.writes)
                if unit.operator in _INPUT_ARITHMETIC:
                    self._keep(unit, Why(Reason.INPUT))


def _is_square(unit: Unit) -> bool:
    if unit.operator == "Pow" and unit.reads:
        exponent = unit.view[1]
        return exponent.size == 1 and exponent.value is not None and exponent.value.item() == 2
    return unit.operator == "Mul" and len(set(unit.inputs)) == 1


def _terms(unit: Unit) -> float:
    """How many numbers go into each result, at most."""
    try:
        dims = unit.view[0].dims
        every = range(2 * (unit.operator == "GlobalAveragePool"), len(dims))
        sizes = [dims[axis] for axis in unit.view.ints("axis" if unit.operator == "CumSum" else "axes") or every]
    except (Unknown, IndexError):
        return math.inf
    return math.prod(size if isinstance(size, int) else math.inf for size in sizes)
