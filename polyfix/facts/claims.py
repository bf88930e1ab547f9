"""Whether the facts refute what a model declares of a dimension."""

from __future__ import annotations

import functools
import itertools
import math
import zlib

from polyfix.facts import symbolic
from polyfix.facts.symbolic import Atom, Dim

_TRIALS, _MOST_VALUES = 4, 8


def is_refuted(claimed: Dim, known: Dim) -> bool:
    """Whether the two are never equal, or differ for some ordinary sizes of the inputs.

    Here, and only here, input dimensions of one name count as equal: the claim is made in the same names.
    """
    if claimed == known or symbolic.equal(claimed, known) is False:
        return claimed != known
    if not (symbolic.is_formula(claimed) and symbolic.is_formula(known)):
        return False
    return any(not trial.values(claimed) & trial.values(known) for trial in map(_Trial, range(_TRIALS)))


class _Trial:
    """One size for each name of an input dimension."""

    def __init__(self, seed: int) -> None:
        self._seed, self._of_atom = seed, functools.cache(self._evaluate)

    def values(self, dim: Dim) -> set[int]:
        """What it can be. There are several only if the trial gives unequal sizes to a broadcast."""
        if isinstance(dim, int):
            return {dim}
        atoms = list(dict.fromkeys(dim.atoms()))
        return {
            sum(factor * math.prod(choice[atoms.index(atom)] for atom in term) for term, factor in dim.terms.items())
            for choice in itertools.islice(itertools.product(*map(self._of_atom, atoms)), _MOST_VALUES)
        }

    def _evaluate(self, atom: Atom) -> set[int]:
        if atom.op == "dim":
            return {min(max(2 + zlib.crc32(f"{self._seed}{atom}".encode()) % 61, atom.lo), atom.hi)}
        operands = [*map(self.values, atom.args)]
        if atom.op == "broadcast":
            return set().union(*operands) - {1} or {1}
        return {symbolic.FUNCTIONS[atom.op](*choice) for choice in itertools.product(*operands)}
