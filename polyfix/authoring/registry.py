"""The `rule` and `model_pass` decorators, and the table that they fill."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir

from polyfix.forms.dialect import Dialect
from polyfix.forms.form import ANY, Form, first_paragraph, public_name
from polyfix.ir.graphs import in_any_domain
from polyfix.words import Word

_F = TypeVar("_F", bound=Callable[..., Any])
Forms = Form | Iterable[Form]

CALL = "a call"  # in place of an operator: any call of one of the model's local functions


class Grade(Word):
    """How closely a rewrite keeps the model's meaning, from the best down."""

    EXACT = "exact"
    PROFILE = "exact within the profile"
    ASSUMPTION = "exact under a stated assumption"
    ROUNDING = "within rounding"
    INTERFACE = "changes the interface"


class Need(NamedTuple):
    """What a rule asks of the target. A blocker shows the `reason` where the target falls short."""

    is_met: Callable[[Dialect], object]
    reason: str = ""


def limited_by(*forms: Form) -> Need:
    """For a rule that is of use only to a target which cannot take one of these forms."""
    return Need(lambda target: any(map(target.has_limit, forms)))


@dataclass(frozen=True)
class Change:
    """One edit by a pass: to which node or tensor, and what was done.

    `nodes` are those that now round otherwise, for a pass with a tolerance.
    """

    subject: str
    detail: str = ""
    operator: str = ""
    grade: Grade | None = None
    nodes: Sequence[ir.Node] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """A rewrite of nodes or, without `operators`, a pass. To users both are rules. `rule` explains the fields."""

    function: Callable[..., Any]
    operators: tuple[str, ...] = ()
    cures: tuple[Form, ...] = ()
    helps: tuple[Form, ...] = ()
    needs: tuple[Need, ...] = ()
    error: str = ""
    grade: Grade = Grade.EXACT
    tolerance: float = 0
    finite_only: bool = False
    opt_in: bool = False
    flag: str = ""
    tidying: bool = False
    cost: str = ""
    before_bodies: bool = False
    order: int = 0

    @functools.cached_property
    def name(self) -> str:
        return public_name(self.function)

    @property
    def summary(self) -> str:
        return first_paragraph(self.function)

    @property
    def is_stock(self) -> bool:
        return str(self.function.__module__).startswith("polyfix.")

    def takes(self, operator: str) -> bool:
        is_named = operator in self.operators or in_any_domain(operator) in self.operators
        return is_named or (ANY in self.operators and operator != CALL)

    def unmet_need(self, target: Dialect) -> Need | None:
        return next((need for need in self.needs if not need.is_met(target)), None)


RULES: dict[str, Rule] = {}


def _register(**fields: Any) -> Callable[[_F], _F]:
    for key in fields.keys() & {"cures", "helps", "needs"}:
        fields[key] = (fields[key],) if isinstance(fields[key], Form | Need) else tuple(fields[key])

    def register(function: _F) -> _F:
        if (new := Rule(function=function, **fields)).name in RULES:
            raise ValueError(f"There is already a rule named '{new.name}'")
        RULES[new.name] = new
        return function

    return register


def rule(
    *operators: str,
    cures: Forms = (),
    helps: Forms = (),
    needs: Need | Iterable[Need] = (),
    error: str = "",
    grade: Grade = Grade.EXACT,
    tolerance: float = 0,
    finite_only: bool = False,
    opt_in: bool = False,
    tidying: bool = False,
    cost: str = "",
    before_bodies: bool = False,
    order: int = 0,
) -> Callable[[_F], _F]:
    """Register a function as a rewrite of nodes of these operators. Its name, with dashes, is the rule's name.

    The function gets a `Site`, then the node's inputs as `Tensor`s, then as keyword-only arguments
    the attributes that it names. It returns what replaces the outputs, or None if it does not apply.

    Args:
        cures: It is tried only on a node that has one of these forms, where the target cannot take that form.
            Without any, it is tried on every node.
        helps: Forms that it helps to remove, though it is tried whether or not the node has them.
        needs: It is tried only for a target that meets these.
        error: The compiler's message, where no target's table has it.
        tolerance: The relative error bound of a rule that is within rounding.
        finite_only: On NaN or infinity its result can differ from ONNX Runtime's. Each fix on floats says so.
        opt_in: Off until `--enable` names it.
        tidying: It only tidies up, so the summary only counts it, and it never ties the model to a profile.
        cost: Why the result may run slower, for the summary. Where only some fixes do, set `op.cost`.
        before_bodies: It is tried before the node's subgraphs are rewritten.
        order: Among a user's own rules for one node, the lowest is tried first. Up to 0, they go ahead of
            polyfix's, and above 0 after them. `rewrite/schedule.py` has the order of polyfix's own.
    """
    if not operators or not all(isinstance(operator, str) for operator in operators):
        raise ValueError('A rule needs its operators, as in @rule("Mish") or @rule("acme::Halve")')
    return _register(**locals())


def model_pass(
    *,
    helps: Forms = (),
    needs: Need | Iterable[Need] = (),
    error: str = "",
    grade: Grade = Grade.EXACT,
    tolerance: float = 0,
    opt_in: bool = False,
    flag: str = "",
    tidying: bool = False,
    cost: str = "",
) -> Callable[[_F], _F]:
    """Register a generator that edits the model as a whole. `rewrite/schedule.py` says when it runs.

    It gets the `Workspace`, and as keyword-only arguments what it names of those that `Rewriter` offers. It yields a
    `Change` for each edit, and a `NeedsOpset` for an edit that it could make in a later opset.
    With `flag`, it runs only if that field of `Options` is set. The other arguments are as in `rule`.
    """
    return _register(**locals())
