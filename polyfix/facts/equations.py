"""Einsum equations."""

from __future__ import annotations

from collections.abc import Sequence

from polyfix.facts.fact import Unknown

# Stand-ins for the axes of an ellipsis. They align from the right, as broadcasting does.
_ELLIPSIS = "0123456789"


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """One label for each axis of each operand and of the result, with an ellipsis or an implied result spelled out."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise Unknown("the equation does not fit the number of inputs")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    widest = _ELLIPSIS[: max(hidden)]
    spelled = [term.replace("...", widest[len(widest) - count :]) for term, count in zip(terms, hidden, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    result = result.replace("...", widest)
    if list(map(len, spelled)) != list(ranks) or len(set(result) & set("".join(spelled))) < len(result):
        raise Unknown("the equation does not fit the ranks of the inputs")
    return spelled, result
