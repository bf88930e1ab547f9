"""Tensors that are too large, at their static size or at the profile's greatest shapes."""

from __future__ import annotations

import contextlib
import math

from polyfix.facts import Dim, Fact, Facts, NodeView, Unknown, symbolic
from polyfix.forms.form import ANY, form

MAX_VOLUME = 2**31 - 1


def at_largest(dim: Dim, facts: Facts) -> int:
    """The size when each input has its greatest shape. Unlike an upper bound, it is sure to be reached."""

    def of_atom(atom: symbolic.Atom) -> int:
        if atom.op == "dim" and atom.hi < symbolic.MAX_INPUT_DIM and facts.bounds_are_reached:
            return atom.hi
        if atom.op not in symbolic.FUNCTIONS:
            raise Unknown("no profile gives this size")
        return at_largest(symbolic.FUNCTIONS[atom.op](*(at_largest(each, facts) for each in atom.args)), facts)

    if isinstance(dim, int):
        return dim
    return sum(factor * math.prod(map(of_atom, monomial)) for monomial, factor in dim.terms.items())


def excess_volume(fact: Fact | None, facts: Facts) -> int:
    """The number of its elements if that is known to pass the limit, and else 0."""
    if fact is None or fact.shape is None:
        return 0
    volume = fact.size or 0
    if not volume and facts.bounds_are_reached and fact.largest_size > MAX_VOLUME:
        with contextlib.suppress(Unknown):
            volume = math.prod(at_largest(dim, facts) for dim in fact.shape)
    return volume if volume > MAX_VOLUME else 0


@form(ANY, sees_profile=True)
def tensor_too_large(node: NodeView) -> str | None:
    """A tensor of more than 2,147,483,647 elements."""
    for fact in (*node.outputs, *node.inputs):
        if volume := excess_volume(fact, node.facts):
            return f"{fact} reaches {volume:,}."
    return None
