"""Holds facts against the values of a real run."""

import numpy as np

from polyfix.facts import Sym, symbolic

_FUNCTIONS = {
    "floordiv": lambda a, b: a // b,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "min": min,
    "max": max,
    "equal": lambda a, b: int(a == b),
    "less": lambda a, b: int(a < b),
    "select": lambda condition, a, b: a if condition else b,
    "broadcast": lambda *sizes: next((size for size in sizes if size != 1), 1),
}


def evaluate(dim, shapes):
    """A formula's number for these input shapes."""
    if not isinstance(dim, Sym):
        return dim

    def number(atom):
        if atom.op == "dim":
            return shapes[atom.args[0].name][atom.args[1]]
        return _FUNCTIONS[atom.op](*(evaluate(arg, shapes) for arg in atom.args))

    return sum(
        factor * int(np.prod([number(atom) for atom in term], dtype=object)) for term, factor in dim.terms.items()
    )


class Witness:
    """One run. Each formula must give the number seen, and each opaque one the same number everywhere."""

    def __init__(self, feed):
        self._shapes = {name: np.shape(array) for name, array in feed.items()}
        self._seen = {}

    def _agrees(self, claim, actual):
        lo, hi = symbolic.bounds(claim)
        expected = evaluate(claim, self._shapes) if symbolic.is_formula(claim) else self._seen.setdefault(claim, actual)
        return lo <= actual <= hi and expected == actual

    def check(self, name, fact, array):
        message = f"'{name}' is {array.dtype}{list(array.shape)}, not {fact}"
        assert fact.dtype is None or fact.dtype.numpy() == array.dtype or array.dtype.kind in "OU", message
        if fact.shape is not None:
            assert len(fact.shape) == array.ndim, message
            assert all(map(self._agrees, fact.shape, array.shape)), message
        if fact.is_informative and array.dtype.kind in "biu":
            actual = array.astype(object).ravel().tolist()
            assert all(map(self._agrees, fact.items(), actual)), f"'{name}' holds {actual}, not {fact.items()}"
