"""Turns a proven formula for a size back into nodes that compute it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator

import onnx_ir as ir

from polyfix.authoring.tensor import Emitter, Tensor
from polyfix.facts import Dim, Sym, symbolic
from polyfix.forms.shapes import MOST_AXES

# How many summaries of large formulas may be spelled out inside each other.
_MAX_SUMMARIES = 2


def size_vector(op: Emitter, dim: Dim, summaries: int = 0) -> Tensor:
    """The size as an INT64 vector of one element."""
    if isinstance(dim, int):
        return op.const([dim])
    for known, read in _sizes_at_hand(op):
        if known == dim:
            return read()
    for known, read in () if symbolic.is_formula(dim) else _sizes_at_hand(op):
        if (times := _times(dim, known)) is not None:  # `3 * n + 1`, where only `3 * n` can be read
            part, rest = read() if times == 1 else read() * times, dim - times * known
            return part if rest == 0 else part + size_vector(op, rest, summaries)
    terms = []
    for monomial, factor in dim.terms.items():
        factors = [_atom(op, atom, summaries) for atom in monomial]
        if factor != 1 or not factors:
            factors.append(op.const([factor]))
        terms.append(functools.reduce(operator.mul, factors))
    return functools.reduce(operator.add, terms)


def _times(dim: Sym, part: Sym) -> int | None:
    """The whole number of times that `dim` holds each of the part's terms, its constant aside."""
    ratios = {divmod(dim.terms.get(monomial, 0), factor) for monomial, factor in part.terms.items() if monomial}
    times, remainder = ratios.pop()
    return None if ratios or remainder or not times else times


def _axis_size(op: Emitter, value: ir.Value, axis: int) -> Tensor:
    return op.Gather(op.Shape(op.tensor(value)), [axis])


def _element(op: Emitter, value: ir.Value, index: int) -> Tensor:
    return op.Gather(op.Reshape(op.tensor(value).cast(ir.DataType.INT64), [-1]), [index])


def _sizes_at_hand(op: Emitter) -> Iterator[tuple[Sym, Callable[[], Tensor]]]:
    """Those that a tensor at hand has or holds, each with the way to read it."""
    for value in op.at_hand():
        fact = op.facts[value]
        if len(fact.shape or ()) > MOST_AXES:  # reading its shape would keep it in the model
            continue
        for axis, dim in enumerate(fact.shape or ()):
            if isinstance(dim, Sym):
                yield dim, functools.partial(_axis_size, op, value, axis)
        for index, item in enumerate(fact.items() if fact.is_informative else ()):
            if isinstance(item, Sym):
                yield item, functools.partial(_element, op, value, index)


def _atom(op: Emitter, atom: symbolic.Atom, summaries: int) -> Tensor:
    for known, read in _sizes_at_hand(op):
        if known.terms == {(atom,): 1}:
            return read()
    if atom.op == "dim":
        return _axis_size(op, *atom.args[:2])
    for known, read in () if symbolic.is_formula(Sym({(atom,): 1}, atom.lo, atom.hi)) else _sizes_at_hand(op):
        if known.terms.keys() - {()} == {(atom,)}:  # `n`, where only `3 * n + 1` can be read
            return (read() - known.terms.get((), 0)) / known.terms[atom,]
    if atom.op == "?":
        op.require(atom.args and summaries < _MAX_SUMMARIES, "a size that it needs is known only at run time")
        return size_vector(op, atom.args[0], summaries + 1)
    a, b, *rest = (size_vector(op, arg, summaries) for arg in atom.args)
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
