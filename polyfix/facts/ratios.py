"""Bounds on a scaled size that intervals miss: `height * (1333 / max(height, width))` is at most 1333."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import onnx_ir as ir

from polyfix.facts import symbolic
from polyfix.facts.fact import INTEGER_RANGES, Unknown
from polyfix.facts.symbolic import Dim, Sym
from polyfix.facts.view import Facts
from polyfix.ir import graphs
from polyfix.ir.traits import RESHAPING

_MAX_DEPTH, _MAX_RATIOS = 12, 16
_ROUNDING = 1 + 2**-12  # more than so many steps in FLOAT can lose


class _Ratio(NamedTuple):
    """factor * product(above) / product(below), where all are positive."""

    factor: float
    above: tuple[Dim, ...] = ()
    below: tuple[Dim, ...] = ()

    def times(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.factor * other.factor, self.above + other.above, self.below + other.below)

    def most(self) -> float:
        above, result = list(self.above), self.factor
        for divisor in self.below:
            if within := [dim for dim in above if _is_within(dim, divisor)]:
                above.remove(within[0])
            else:
                result /= symbolic.bounds(divisor)[0]
        return result * math.prod(symbolic.bounds(dim)[1] for dim in above)


def ratio_bound(value: ir.Value, facts: Facts) -> float:
    """The most that one float can be, which products, quotients and Min make of sizes. Infinite for any other."""
    try:
        return min(ratio.most() for ratio in _ratios(value, facts, _MAX_DEPTH)) * _ROUNDING
    except Unknown:
        return math.inf


def _is_within(dim: Dim, other: Dim) -> bool:
    larger = [atom.args for atom in other.atoms() if atom.op == "max"] if isinstance(other, Sym) else []
    return dim == other or any(dim in both and other == symbolic.maximum(*both) for both in larger)


def _ratios(value: ir.Value | None, facts: Facts, depth: int) -> list[_Ratio]:
    """The value is the least of these."""
    if value is None or not depth or (fact := facts[value]).size != 1 or not fact.is_followed:
        raise Unknown
    if fact.value is not None and 2**-8 < fact.value.item() < 2**24:
        return [_Ratio(fact.value.item())]
    if fact.dtype in INTEGER_RANGES and symbolic.less(0, size := fact.items()[0]):
        return [_Ratio(1, (size,))]
    if (node := value.producer()) is None or fact.dtype in INTEGER_RANGES:
        raise Unknown
    if (operator := graphs.operator(node)) == "Cast" or operator in RESHAPING:
        return _ratios(node.inputs[0], facts, depth - 1)
    if operator not in ("Div", "Min", "Mul", "Reciprocal"):
        raise Unknown
    parts = [_ratios(source, facts, depth - 1) for source in node.inputs]
    if math.prod(map(len, parts)) > _MAX_RATIOS:
        raise Unknown
    if operator == "Min":
        return list(itertools.chain(*parts))
    if operator != "Mul":
        if len(parts[-1]) > 1:
            raise Unknown
        ((factor, above, below),) = parts[-1]
        parts[-1] = [_Ratio(1 / factor, below, above)]
    return parts[0] if len(parts) == 1 else [a.times(b) for a, b in itertools.product(*parts)]
