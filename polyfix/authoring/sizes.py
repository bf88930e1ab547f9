"""Turns a proven formula for a size back into nodes that compute it."""

from __future__ import annotations

import functools
import operator

import onnx_ir as ir

from polyfix.authoring.tensor import Emitter, Tensor
from polyfix.facts import Dim, Sym, symbolic
from polyfix.forms.shapes import MOST_AXES


def size_vector(op: Emitter, dim: Dim) -> Tensor:
    """The size as an INT64 vector of one element."""
    if isinstance(dim, int):
        return op.const([dim])
    if (found := _read_off(op, dim.terms)) is not None:
        return found
    terms = []
    for monomial, factor in dim.terms.items():
        factors = [_atom(op, atom) for atom in monomial]
        if factor != 1 or not factors:
            factors.append(op.const([factor]))
        terms.append(functools.reduce(operator.mul, factors))
    return functools.reduce(operator.add, terms)


def _axis_size(op: Emitter, value: ir.Value, axis: int) -> Tensor:
    return op.Gather(op.Shape(op.tensor(value)), [axis])


def _read_off(op: Emitter, terms: symbolic.Terms) -> Tensor | None:
    """From a tensor at hand that has this size, or that holds it."""
    for value in op.at_hand():
        fact = op.facts[value]
        if len(fact.shape or ()) > MOST_AXES:  # reading its shape would keep it in the model
            continue
        for axis, dim in enumerate(fact.shape or ()):
            if isinstance(dim, Sym) and dim.terms == terms:
                return _axis_size(op, value, axis)
        for index, item in enumerate(fact.items() if fact.is_informative else ()):
            if isinstance(item, Sym) and item.terms == terms:
                return op.Gather(op.Reshape(op.tensor(value).cast(ir.DataType.INT64), [-1]), [index])
    return None


def _atom(op: Emitter, atom: symbolic.Atom) -> Tensor:
    if (found := _read_off(op, {(atom,): 1})) is not None:
        return found
    if atom.op == "dim":
        return _axis_size(op, *atom.args[:2])
    op.require(atom.op != "?", "a size that it needs is known only at run time")
    a, b, *rest = (size_vector(op, arg) for arg in atom.args)
    match atom.op:
        case "floordiv" if symbolic.bounds(atom.args[0])[0] < 0:  # Div rounds toward zero
            return (a - op.Where(a < 0, b - 1, 0)) / b
        case "div" | "floordiv":
            return a / b
        case "min" | "max":
            return op.Where(a < b if atom.op == "min" else a > b, a, b)
        case "equal" | "less":
            return op.emit(atom.op.title(), a, b).cast(ir.DataType.INT64)
        case "select":
            return op.Where(op.Equal(a, 0), rest[0], b)
    return functools.reduce(lambda x, y: op.Where(op.Equal(x, 1), y, x), [a, b, *rest])
