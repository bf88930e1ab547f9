"""Hashes of integers, such as `token * 1000003 % n`, whose product needs more than 32 bits."""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.facts import Facts, NodeView, Sym, symbolic
from polyfix.facts.ranges import range_of
from polyfix.forms.form import form
from polyfix.forms.types import INT32_MAX
from polyfix.ir import graphs

# Marks a Mod whose operand fits by construction. Intervals cannot tell once the Mod nodes ahead of it are rewritten.
FITS = "polyfix.fits"
_MAX_MODULUS = 2**30  # so that the sum of two remainders fits
_MAX_DEPTH = 8


def formula(value: ir.Value, facts: Facts) -> ir.Node | None:
    """The Add, Sub or Mul that gives this value, unless the result provably fits in 32 bits or is a size."""
    node, fact = value.producer(), facts[value]
    if node is None or graphs.operator(node) not in ("Add", "Mul", "Sub") or fact.is_constant:
        return None
    if fact.is_informative and all(not isinstance(x, Sym) or symbolic.is_size_arithmetic(x) for x in fact.items()):
        return None
    return node if range_of(value, facts).size > INT32_MAX else None


def _reach(value: ir.Value | None, facts: Facts, depth: int = 0) -> tuple[float, bool]:
    """How large the value gets if all that the formula reads fits in 32 bits, and whether it has a product."""
    assert value is not None
    if (node := formula(value, facts)) is None:
        size = range_of(value, facts).size
        return size if facts[value].is_constant else min(size, INT32_MAX + 1), False
    if depth == _MAX_DEPTH:
        return math.inf, False
    (a, left), (b, right) = (_reach(operand, facts, depth + 1) for operand in node.inputs)
    return (a * b, True) if node.op_type == "Mul" else (a + b, left or right)


@form("Mod")
def hash_overflows(node: NodeView) -> bool:
    """The remainder of an INT64 product that can pass 32 bits."""
    if node[0].dtype != ir.DataType.INT64 or node.attr("fmod") or node[1].size != 1 or node[1].value is None:
        return False
    if FITS in node.node.meta:
        return False
    size, has_product = _reach(node.input_value(0), node.facts)
    # A formula that can wrap around in 64 bits may be meant to, and its remainder is then another.
    return has_product and size < 2**63 and 0 < node[1].value.item() <= _MAX_MODULUS
