"""Integers known only as a formula of dynamic dimensions, with bounds.

A `Sym` is a polynomial over atoms in a canonical form, so `==` proves equality; `!=` proves nothing.
Ask `equal` and `less`, which answer None when the bounds do not decide. Whatever is pinned to one
number comes back as a plain `int`.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
MAX_INPUT_DIM = 2**31 - 1

# Past these sizes a formula becomes an opaque atom that keeps only its bounds.
_MAX_TERMS, _MAX_DEGREE, _MAX_DEPTH = 16, 6, 12

_serials = itertools.count()


class Atom:
    """An input's dimension (`op` "dim"), a function of other formulas, or an opaque number (`op` "?").

    An opaque number that stands for a formula too large to follow has that formula as its only argument.
    """

    __slots__ = ("__weakref__", "args", "depth", "hi", "is_size", "lo", "op", "serial")

    def __init__(self, op: str, args: tuple[Any, ...], lo: int, hi: int, *, is_size: bool, depth: int = 0) -> None:
        self.op, self.args, self.is_size, self.depth = op, args, is_size, depth
        self.lo, self.hi = max(lo, INT64_MIN), min(hi, INT64_MAX)
        self.serial = next(_serials)

    def __str__(self) -> str:
        if self.op == "dim":
            return str(self.args[2])
        return "?" if self.op == "?" else f"{self.op}({','.join(map(str, self.args))})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Sym:
    __slots__ = ("_hash", "hi", "lo", "terms")

    def __init__(self, terms: Terms, lo: int, hi: int) -> None:
        self.terms, self.lo, self.hi = terms, lo, hi
        self._hash = hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Sym) and self.terms == other.terms)

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no truth value; use equal() or less()")

    def __add__(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, factor in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return _polynomial(terms)

    def __mul__(self, other: Dim) -> Dim:
        terms: Terms = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = tuple(sorted(left + right, key=lambda atom: atom.serial))
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, by: int) -> Dim:
        if not isinstance(by, int) or by <= 0:
            return NotImplemented
        return floor_divide(self, by)

    def __repr__(self) -> str:
        parts = [
            "*".join([str(factor)] * (factor != 1 or not monomial) + [str(atom) for atom in monomial])
            for monomial, factor in self.terms.items()
        ]
        return "+".join(sorted(parts, reverse=True)).replace("+-", "-")

    def atoms(self) -> Iterator[Atom]:
        return itertools.chain.from_iterable(self.terms)


Dim: TypeAlias = int | Sym

_derived: weakref.WeakValueDictionary[tuple[Any, ...], Atom] = weakref.WeakValueDictionary()


def _terms(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Sym) else {(): int(dim)}


def _polynomial(terms: Terms) -> Dim:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    lo = hi = 0
    for monomial, factor in terms.items():
        low = high = factor
        for atom in monomial:
            corners = (low * atom.lo, low * atom.hi, high * atom.lo, high * atom.hi)
            low, high = min(corners), max(corners)
        lo, hi = lo + low, hi + high
    if lo == hi:
        return lo
    if len(terms) > _MAX_TERMS or max(map(len, terms)) > _MAX_DEGREE:
        if lo < INT64_MIN or hi > INT64_MAX:
            return opaque(INT64_MIN, INT64_MAX)
        return _summary(Sym(terms, lo, hi), is_size=False)
    return Sym(terms, lo, hi)


def _summary(formula: Sym, *, is_size: bool) -> Dim:
    """The one opaque number that stands for this formula."""
    if (atom := _derived.get(key := ("?", formula))) is None:
        atom = _derived[key] = Atom("?", (formula,), formula.lo, formula.hi, is_size=is_size)
    return _single(atom)


def _single(atom: Atom) -> Dim:
    return atom.lo if atom.lo == atom.hi else Sym({(atom,): 1}, atom.lo, atom.hi)


def _apply(op: str, args: tuple[Dim, ...], lo: int, hi: int) -> Dim:
    """The one atom for `op(*args)`, so that the same computation done twice is provably equal."""
    inner = [atom for arg in args if isinstance(arg, Sym) for atom in arg.atoms()]
    depth = 1 + max((atom.depth for atom in inner), default=0)
    sized = all(atom.is_size for atom in inner)
    key = (op, frozenset(args) if op in ("min", "max", "broadcast", "equal") else args)
    if (atom := _derived.get(key)) is None:
        atom = _derived[key] = Atom(op, args, lo, hi, is_size=sized, depth=depth)
    result = _single(atom)
    return _summary(result, is_size=sized) if depth > _MAX_DEPTH and isinstance(result, Sym) else result


def input_dim(source: object, axis: int, name: str, lo: int = 0, hi: int = MAX_INPUT_DIM) -> Dim:
    return _single(Atom("dim", (source, axis, name), lo, hi, is_size=True))


def unknown_dim(lo: int = 0, hi: int = INT64_MAX) -> Dim:
    """A dimension that equals nothing but itself."""
    return _single(Atom("?", (), max(lo, 0), max(hi, 0), is_size=True))


def opaque(lo: int, hi: int) -> Dim:
    """An element of a tensor that equals nothing but itself."""
    return _single(Atom("?", (), lo, hi, is_size=False))


def bounds(dim: Dim) -> tuple[int, int]:
    return (dim.lo, dim.hi) if isinstance(dim, Sym) else (dim, dim)


def roots(dim: Dim) -> set[Atom]:
    """The input dimensions and opaque numbers that a formula is made of."""
    found: set[Atom] = set()
    for atom in set(dim.atoms()) if isinstance(dim, Sym) else ():
        found.update(*([{atom}] if atom.op in ("dim", "?") else map(roots, atom.args)))
    return found


def is_formula(dim: Dim) -> bool:
    """Whether the input shapes alone determine it."""
    return all(atom.op == "dim" for atom in roots(dim))


def mark() -> int:
    """A moment in time, for `predates`."""
    return next(_serials)


def predates(dim: Dim, moment: int) -> bool:
    return all(atom.serial < moment for atom in roots(dim))


def is_size_arithmetic(dim: Sym) -> bool:
    """Made of dimensions and modest factors. Such a formula is assumed not to overflow 64 bits."""
    return all(atom.is_size for atom in dim.atoms()) and all(abs(factor) < 2**31 for factor in dim.terms.values())


def less(a: Dim, b: Dim) -> bool | None:
    lo, hi = bounds(a - b)
    return True if hi < 0 else False if lo >= 0 else None


def equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    difference = a - b
    lo, hi = bounds(difference)
    if lo > 0 or hi < 0:
        return False
    terms = _terms(difference)
    step = math.gcd(*(factor for monomial, factor in terms.items() if monomial))
    return False if step and terms.get((), 0) % step else None


def can_differ(a: Dim, b: Dim) -> bool:
    """Never equal, or different formulas of the input dimensions as the model names them."""
    return a != b and (equal(a, b) is False or (is_formula(a) and is_formula(b) and str(a) != str(b)))


def indicator(op: str, a: Dim, b: Dim) -> Dim:
    """The comparison "equal" or "less" as 0 or 1."""
    answer = equal(a, b) if op == "equal" else less(a, b)
    return _apply(op, (a, b), 0, 1) if answer is None else int(answer)


def minimum(a: Dim, b: Dim) -> Dim:
    lo, hi = bounds(a - b)
    if hi <= 0 or lo >= 0:
        return a if hi <= 0 else b
    return _apply("min", (a, b), *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    lo, hi = bounds(a - b)
    if hi <= 0 or lo >= 0:
        return b if hi <= 0 else a
    return _apply("max", (a, b), *map(max, bounds(a), bounds(b)))


def select(condition: Dim, a: Dim, b: Dim) -> Dim:
    if a == b or isinstance(condition, int):
        return b if condition == 0 else a
    if condition == indicator("less", a, b):
        return minimum(a, b)
    if condition == indicator("less", b, a):
        return maximum(a, b)
    ends = (*bounds(a), *bounds(b))
    return _apply("select", (condition, a, b), min(ends), max(ends))


def either(a: Dim, b: Dim) -> Dim:
    """A dimension that is one of the two."""
    ends = (*bounds(a), *bounds(b))
    return a if a == b else unknown_dim(min(ends), max(ends))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where `b` is one term that divides each term of `a`. Holds whenever `b` is not 0."""
    if a == b and b != 0:
        return 1
    if b == 0 or len(_terms(b)) != 1:
        return None
    ((divisor, by),) = _terms(b).items()
    terms: Terms = {}
    for monomial, factor in _terms(a).items():
        rest = list(monomial)
        if factor % by or any(rest.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        for atom in divisor:
            rest.remove(atom)
        terms[tuple(rest)] = factor // by
    return _polynomial(terms)


def floor_divide(a: Dim, by: int) -> Dim:
    """`a // by` for a positive `by`."""
    if isinstance(a, int):
        return a // by
    whole = {monomial: factor // by for monomial, factor in a.terms.items() if not monomial or not factor % by}
    quotient = _polynomial(whole)
    rest = a - quotient * by
    lo, hi = bounds(rest)
    return quotient + _apply("floordiv", (rest, by), lo // by, hi // by)


def ceil_divide(a: Dim, by: int) -> Dim:
    return floor_divide(a + (by - 1), by)


def divide(a: Dim, b: Dim) -> Dim:
    """ONNX's integer Div, which rounds toward zero."""
    if b == 0:
        raise ZeroDivisionError
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    (lo, hi), (least, most) = bounds(a), bounds(b)
    if isinstance(b, int) and (lo >= 0 or hi <= 0):
        return floor_divide(a if lo >= 0 else -a, abs(b)) * (1 if (lo >= 0) == (b > 0) else -1)
    if lo >= 0 and least >= 0:
        return _apply("div", (a, b), lo // most, hi // max(least, 1))
    return _apply("div", (a, b), -max(-lo, hi), max(-lo, hi))


def broadcast(a: Dim, b: Dim) -> Dim:
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) and isinstance(b, int):
        raise ValueError(f"{a} and {b} do not broadcast")
    for dim in (b, a) if isinstance(b, int) else (a, b):
        if equal(dim, 1) is False:
            return dim
    left, right = _broadcast_parts(a), _broadcast_parts(b)
    parts = (*left, *(dim for dim in right if dim not in left))
    if len(parts) in (len(left), len(right)):
        return a if len(parts) == len(left) else b
    lo, hi = min(bounds(a)[0], bounds(b)[0]), max(bounds(a)[1], bounds(b)[1])
    return _apply("broadcast", parts, lo, hi) if len(parts) <= _MAX_TERMS else unknown_dim(lo, hi)


def _broadcast_parts(dim: Dim) -> tuple[Dim, ...]:
    match list(_terms(dim).items()):
        case [((atom,), 1)] if atom.op == "broadcast":
            return atom.args
    return (dim,)


# What each kind of atom computes from whole numbers.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "broadcast": max,
    "select": select,
    "floordiv": floor_divide,
    "div": lambda a, b: b and divide(a, b),
    "equal": lambda a, b: int(a == b),
    "less": lambda a, b: int(a < b),
}
