"""Copies of a model that compute on the CPU as the target does: each tensor is cut to the target's bits and back."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.facts.ranges import GROWING
from polyfix.forms.dialect import Dialect
from polyfix.ir import graphs
from polyfix.ir.copy import Copy
from polyfix.ir.traits import QUANTIZING_OPERATORS
from polyfix.verify.values.kinds import Narrowing, narrowed_types

T = ir.DataType
_INT32_ENDS, _HALF_ENDS = (-(2**31), 2**31 - 1), (-65504, 65504)
_ARITHMETIC = ("Add", "Mul", "Sub")
_SETTINGS = {("Resize", 1), ("Resize", 2), ("Upsample", 1), ("Dropout", 1)}

Cut = Callable[[ir.Value], ir.Value]


class Twins:
    """`nodes` are those that the narrowing touches, in the order of execution."""

    def __init__(self, facts: Facts, narrowing: Narrowing, target: Dialect) -> None:
        self._facts, self._narrowing, self._target = facts, narrowing, target
        self._types = narrowed_types(narrowing, target)
        self.nodes = [node for node in graphs.walk(facts.model.graph) if self._is_touched(node)]

    def _is_narrowed(self, value: ir.Value | None) -> bool:
        return value is not None and value.name != "" and self._facts[value].dtype in self._types

    def _is_touched(self, node: ir.Node) -> bool:
        if node.op_type in ("Constant", "Shape", "Size") or not any(
            map(self._is_narrowed, (*node.inputs, *node.outputs))
        ):
            return False
        if not self._target.computes_in_fp16:
            return True
        # ONNX Runtime folds constants on the CPU, and the HTP runs a quantized unit in integers.
        near = (node, *(value.producer() for value in node.inputs if value is not None))
        is_quantized = any(each is not None and each.op_type in QUANTIZING_OPERATORS for each in near)
        return not is_quantized and not all(self._facts[value].is_constant for value in node.outputs)

    def twin(self, count: int | None = None) -> ir.Model:
        """The copy in which the first `count` of those nodes are narrowed; by default all."""
        copy, chosen = Copy(self._facts.model), self.nodes[:count]
        self._copy, is_chosen = copy, set(chosen)
        cut = functools.cache(self._cut)
        for node in chosen:
            twin = copy[node]
            for place, value in enumerate(node.inputs):
                if value is not None and self._is_narrowed(value) and (node.op_type, place) not in _SETTINGS:
                    source = twin.inputs[place] if value.producer() in is_chosen else cut(value)
                    twin.replace_input_with(place, self._operand(node, place, source))
            for value in filter(graphs.is_used, filter(self._is_narrowed, node.outputs)):
                if self._narrowing is not Narrowing.INT64 or self._can_grow(node):
                    self._cut_result(value)
        return copy.model

    def _can_grow(self, node: ir.Node) -> bool:
        return node.op_type in GROWING or bool(node.domain)

    def _operand(self, node: ir.Node, place: int, source: ir.Value) -> ir.Value:
        """Where INT32 arithmetic saturates and the CPU's wraps, it is done in 64 bits and then cut."""
        dtype = self._facts[node.inputs[place]].dtype  # type: ignore[index]
        if self._narrowing is not Narrowing.INT64 or not self._target.saturates_integers or dtype is None:
            return source
        if node.op_type == "ScatterND":
            is_summand = place != 1 and NodeView(node, self._facts).attr("reduction") == "add"
        else:
            is_summand = place == 0
        if is_summand and node.op_type in self._target.integers_as_floats:
            return self._copy.cast(self._copy.cast(source, T.FLOAT), dtype)
        return self._copy.cast(source, T.INT64) if node.op_type in _ARITHMETIC else source

    def _cut_result(self, value: ir.Value) -> None:
        wide = self._copy[value]
        self._copy.divert(wide, lambda _: self._cut(value), outputs=True)
        wide.type = wide.shape = None

    def _cut(self, value: ir.Value) -> ir.Value:
        copy, wide, fact, node = self._copy, self._copy[value], self._facts[value], value.producer()
        assert fact.dtype is not None
        if self._narrowing is Narrowing.DOUBLE:
            return copy.cast(copy.cast(wide, T.FLOAT), T.DOUBLE)
        if self._narrowing is Narrowing.HTP:
            return copy.cast(copy.cast(self._clipped(wide, _HALF_ENDS, np.float32), T.FLOAT16), T.FLOAT)
        if not self._target.saturates_integers and not fact.is_constant:
            return copy.cast(copy.cast(wide, T.INT32), T.INT64)
        is_summed = (
            not fact.is_constant
            and node is not None
            and node.op_type in self._target.integers_as_floats - {"ScatterND"}
        )
        exact = copy.cast(copy.cast(wide, T.FLOAT) if is_summed else wide, T.DOUBLE)
        return copy.cast(self._clipped(exact, _INT32_ENDS, np.float64), fact.dtype)

    def _clipped(self, value: ir.Value, ends: tuple[int, int], dtype: type) -> ir.Value:
        for operator, end in zip(("Max", "Min"), ends, strict=True):
            limit = self._copy.constant(np.array(end, dtype))
            value = self._copy.behind(value, operator, limit)
        return value
