"""Proves by interval arithmetic that each INT64 tensor fits in 32 bits, so that nothing has to run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from polyfix.authoring import Workspace
from polyfix.facts import Fact, Facts, Inference, Sym, symbolic
from polyfix.facts.ranges import COUNTING, GROWING, range_of
from polyfix.ir import graphs, profile

T = ir.DataType
_FLOAT_DIGITS, _INT32_MAX = 2**24, 2**31 - 1
_SUMS = ("CumSum", "ReduceL1", "ReduceSum", "ReduceSumSquare")
_MANY_TERMS = 2**18  # the pixels of an image of 512 by 512, or 16 s of speech


@dataclass(frozen=True)
class Gap:
    """A node whose integers may not fit. Intervals are often too wide, but in these two cases the operands' are known.

    is_open_sum: It adds up large values along a dynamic axis that has no bound.
    is_scaling: It multiplies by a constant, and the result passes 32 bits.
    """

    node: ir.Node
    is_open_sum: bool = False
    is_scaling: bool = False


def gaps(work: Workspace, spans: Mapping[str, tuple[float, float]]) -> Iterator[Gap]:
    """Where the proof fails, if the inputs are within these spans.

    Arithmetic on sizes alone is taken to fit, since no tensor has 2^31 elements on these targets.
    """
    model, facts, types = work.model, work.facts, work.target.short_integers
    if spans or work.profiles:
        facts = Inference(model, profile.hull(work.profiles, model.graph), spans)
        facts.learn_all(model.graph)
    most = _FLOAT_DIGITS if work.target.integers_as_floats else _INT32_MAX
    too_large = {
        v for v in model.graph.inputs if _is_integer(facts[v]) and max(map(abs, spans.get(v.name or "", [0]))) > most
    }
    unbounded: set[ir.Value | None] = set()  # their bounds would take reading the weights
    for node in graphs.walk(model.graph):
        is_opaque = node.op_identifier() in model.functions or bool(graphs.bodies(node))
        has_weights = any(value is not None and _is_weights(facts[value]) for value in node.inputs)
        if node.op_type not in COUNTING and (is_opaque or has_weights or not unbounded.isdisjoint(node.inputs)):
            unbounded.update(value for value in node.outputs if facts[value].dtype != T.BOOL)
        if not too_large.isdisjoint(node.inputs):
            yield Gap(node)
        for value in node.outputs if node.op_type in GROWING or is_opaque else ():
            fact = facts[value]
            if fact.dtype not in types or (fact.is_informative and all(map(_is_size, fact.items()))):
                continue
            if value in unbounded:
                yield Gap(node)
            elif range_of(value, facts).size > most:
                yield _classified(node, facts)


def _classified(node: ir.Node, facts: Facts) -> Gap:
    operands = [(facts[value], range_of(value, facts).size) for value in node.inputs if value is not None]
    if any(size >= _INT32_MAX for _, size in operands):
        return Gap(node)
    (first, size), *_ = operands
    term = size**2 if node.op_type == "ReduceSumSquare" else size
    is_open = node.op_type in _SUMS and first.largest_size >= _INT32_MAX and term * _MANY_TERMS > _INT32_MAX
    is_scaling = node.op_type == "Mul" and any(fact.is_constant for fact, _ in operands)
    return Gap(node, is_open, is_scaling and math.prod(size for _, size in operands) > _INT32_MAX)


def _is_weights(fact: Fact) -> bool:
    return fact.is_constant and not _is_integer(fact) and not fact.is_followed


def _is_integer(fact: Fact) -> bool:
    return fact.dtype is not None and (fact.dtype.is_integer() or fact.dtype == T.BOOL)


def _is_size(item: int | Sym) -> bool:
    return not isinstance(item, Sym) or symbolic.is_size_arithmetic(item)
