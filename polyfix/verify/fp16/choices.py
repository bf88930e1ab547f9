"""Judges a model that chooses by score, as with TopK, ArgMax or NonMaxSuppression.

Any rounding reorders near ties, and all that follows a choice then differs. So the model is cut at each choice. The
scores ahead of it are held to the usual bound, and the part behind it gets what the FP32 model chose.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from polyfix.authoring import RULES
from polyfix.ir import cuts, graphs
from polyfix.ir.provenance import RULE_KEY, origin
from polyfix.ir.traits import COMPARISONS
from polyfix.passes.fp16.units import Layout, Reason, Unit, Why
from polyfix.report import Fix
from polyfix.verify.sameness import MASK_CONSTANTS, Agreement, Bound, agreement

_RANKING = {"ArgMax", "ArgMin", "NonMaxSuppression", "TopK"}
# Plugins that give the boxes and scores that they choose, so that their floats are results of the choice too.
_DETECTING = {f"*::{name}" for name in ("BatchedNMSDynamic_TRT", "BatchedNMS_TRT", "EfficientNMS_TRT", "TRTBatchedNMS")}
_FILTERING = {"Compress", "NonZero"}
_THRESHOLDS = COMPARISONS | {"Cast"}
_NEAR = 0.02  # the error of the scores, over their spread, up to which two that change places were a near tie
_FEW = 2  # so many may cross a threshold at a near tie, however few there are


@dataclass(frozen=True)
class Choice:
    """The names of the floats that it reads, and of the results that it gives, with their types."""

    node: str
    scores: list[str]
    results: dict[str, ir.DataType]
    is_ranking: bool
    axis: int = -1


class Choices:
    """A threshold counts only in a model that also ranks or filters. `kept` are the units of the rankings."""

    def __init__(self, layout: Layout, fixes: Sequence[Fix]) -> None:
        self._detectors = _origins(layout.model, fixes, _DETECTING)
        self._detectors |= {origin(n) for n in layout.model.graph if graphs.in_any_domain(n.op_type) in _DETECTING}
        self._layout, self._rewritten = layout, _origins(layout.model, fixes, _RANKING) | self._detectors
        self._heavy = {unit.node for unit in layout.units if unit.is_heavy and origin(unit.node) not in self._rewritten}
        rankings: dict[object, list[ir.Node]] = {}
        for node in layout.model.graph:
            if origin(node) in self._rewritten:
                rankings.setdefault(origin(node), []).append(node)
            elif self._ranks(node):
                rankings[node] = [node]
        inside = {inner for nodes in rankings.values() for inner in graphs.walk(nodes)}
        self.kept: dict[Unit, Why] = {unit: Why(Reason.CHOICE) for unit in layout.units if unit.node in inside}
        found = [self._choice(nodes, is_ranking=True) for nodes in rankings.values()]
        filters = any(node.op_type in _FILTERING for node in layout.model.graph)
        if rankings or filters or _origins(layout.model, fixes, _FILTERING):
            thresholds = (n for n in layout.model.graph if graphs.operator(n) in _THRESHOLDS and n not in inside)
            # Those within another operator's rewrite, as of an interpolation, make no jump in its result.
            others = {fix.node for fix in fixes if fix.operator not in _THRESHOLDS and not fix.tidying}
            found += [self._choice([node], is_ranking=False) for node in thresholds if origin(node) not in others]
        self.all = [choice for choice in found if choice.scores and choice.results]

    def _is_float(self, value: ir.Value) -> bool:
        return (dtype := self._layout.facts[value].dtype) is not None and dtype.is_floating_point()

    def _uncast(self, value: ir.Value) -> ir.Value:
        """The conversion merges casts, and their results go."""
        while (node := value.producer()) and node.op_type == "Cast" and (x := node.inputs[0]) and self._is_float(x):
            value = x
        return value

    def _ranks(self, node: ir.Node) -> bool:
        """A branch or a loop counts as a whole if it only chooses: it has no layers, and gives no floats."""
        if not graphs.bodies(node):
            return graphs.operator(node) in _RANKING
        inner = list(graphs.walk([node]))
        chooses = any(graphs.operator(each) in _RANKING or origin(each) in self._rewritten for each in inner)
        gives_floats = any(self._is_float(value) for value in node.outputs if graphs.is_used(value))
        return chooses and not gives_floats and self._heavy.isdisjoint(inner)

    def _choice(self, nodes: Sequence[ir.Node], *, is_ranking: bool) -> Choice:
        facts, inside = self._layout.facts, set(graphs.walk(nodes))
        read = [value for node in nodes for value in graphs.free_values(node) if value.producer() not in inside]
        live = [v for v in read if self._is_float(v) and not (facts[v].is_constant or v.is_initializer())]
        scores = [self._uncast(value).name or "" for value in live]
        given = [v for n in nodes for v in n.outputs if v.is_graph_output() or not inside.issuperset(v.consumers())]
        gives_floats = origin(nodes[0]) in self._detectors
        types = {v.name or "": facts[v].dtype for v in given if gives_floats or not self._is_float(v)}
        results = {name: dtype for name, dtype in types.items() if dtype is not None}
        axis = -1
        if len(nodes) == 1 and nodes[0].op_type in ("ArgMax", "ArgMin", "TopK"):
            axis = nodes[0].attributes.get_int("axis", -(nodes[0].op_type == "TopK"))
        return Choice(origin(nodes[0]), list(dict.fromkeys(scores)), results, is_ranking, axis)


def _origins(model: ir.Model, fixes: Sequence[Fix], operators: Set[str]) -> set[str]:
    """The nodes with these operators that were rewritten, in this run or an earlier one."""
    rules = {name for name, rule in RULES.items() if rule.operators and operators >= {*rule.operators}}
    earlier = {origin(node) for node in graphs.walk(model.graph) if node.metadata_props.get(RULE_KEY) in rules}
    return earlier | {fix.node for fix in fixes if {fix.operator, graphs.in_any_domain(fix.operator)} & operators}


@dataclass(frozen=True)
class Opening:
    """How a model was cut: its `outputs` by name, and for each new input the result that it stands for."""

    choices: list[Choice]
    outputs: list[str]
    ports: dict[str, str]


def open_at(model: ir.Model, choices: Iterable[Choice], *, severs: bool = True) -> Opening:
    """Make outputs of the scores and results. A choice whose tensors the model no longer has is left as it is."""
    values = {value.name or "": value for value in model.graph.inputs} | cuts.computed(model)
    present = [choice for choice in choices if values.keys() >= {*choice.scores, *choice.results}]
    types = {name: dtype for choice in present for name, dtype in choice.results.items() if severs}
    ports = cuts.sever(model, [values[name] for name in types], list(types.values()))
    outputs = [value.name or "" for value in model.graph.outputs]
    inner = list(dict.fromkeys(name for c in present for name in (*c.scores, *c.results) if name not in outputs))
    cuts.expose(model, [values[name] for name in inner])
    return Opening(present, outputs + inner, {port.name or "": name for port, name in zip(ports, types, strict=True)})


def judge(
    choice: Choice, wanted: Mapping[str, Any], found: Mapping[str, Any], bounds: Mapping[str, Bound]
) -> Agreement:
    """The worst of its scores. Results that differ are a fault unless near ties explain them."""

    def worst(names: Iterable[str]) -> Agreement:
        each = (agreement(wanted[name], found[name], bounds[name]) for name in names)
        return max(each, key=lambda one: (bool(one.fault), one.excess))

    if not choice.is_ranking and all(np.array_equal(wanted[name], found[name]) for name in choice.results):
        return Agreement()
    scores, results = worst(choice.scores), worst(choice.results)
    if scores.fault or not results.fault:
        return Agreement(scores.error, scores.fault and f"ahead of '{choice.node}', {scores.fault}", scores.excess)
    steady = [name for name in choice.scores if not bounds[name].is_random]
    blur = max((_blur(wanted[name], found[name], choice.axis) for name in steady), default=0)
    is_near = blur <= _NEAR and (choice.is_ranking or all(_few_differ(wanted[n], found[n]) for n in choice.results))
    fault = "" if is_near else f"'{choice.node}' chooses otherwise, beyond near ties: {results.fault}"
    return Agreement(scores.error, fault, max(scores.excess, blur / _NEAR))


def _few_differ(want: np.ndarray, got: np.ndarray) -> bool:
    return want.shape == got.shape and int(np.count_nonzero(want != got)) <= _FEW


def _blur(want: np.ndarray, got: np.ndarray, axis: int) -> float:
    """How far the scores move against each other along the axis, over how far they lie apart. Masks do not count."""
    counted = np.abs(want) < MASK_CONSTANTS
    if not counted.any():
        counted = np.isfinite(want)

    def spread(array: np.ndarray) -> float:
        array = np.where(counted, array, 0)
        mean = array.sum(axis, keepdims=True) / np.maximum(counted.sum(axis, keepdims=True), 1) if array.ndim else array
        return float(np.linalg.norm(np.where(counted, array - mean, 0)))

    with np.errstate(all="ignore"):
        error, apart = spread(got.astype(np.float64) - want), spread(want.astype(np.float64))
    return error / apart if apart else 0.0 if np.array_equal(want, got) else np.inf
