"""The `rule` and `model_rule` decorators, and the table that they fill."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from polyfix.targets import LIMITS, Limit

_F = TypeVar("_F", bound=Callable[..., Any])


class Grade(enum.StrEnum):
    """How closely a rewrite keeps the model's meaning, from the best down."""

    EXACT = "exact"
    PROFILE = "exact within the profile"
    ASSUMPTION = "exact under a stated assumption"
    ROUNDING = "within rounding"
    INTERFACE = "changes the interface"


class Stage(enum.Enum):
    """When a whole-model rule runs."""

    DECLARATIONS = enum.auto()  # on the model as loaded, which may not pass onnx.checker
    BEFORE = enum.auto()  # before the node rules
    AFTER = enum.auto()  # after them; they run again if this changes anything
    FINISH = enum.auto()  # last, for what no longer changes a computation


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    name: str
    function: Callable[..., Any]
    operators: tuple[str, ...] = ()
    stage: Stage | None = None
    cures: tuple[Limit, ...] = ()
    error: str = ""
    grade: Grade = Grade.EXACT
    tolerance: float = 0
    finite_only: bool = False
    opt_in: bool = False
    tidying: bool = False
    before_bodies: bool = False
    last_resort: bool = False
    order: int = 0

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())


RULES: dict[str, Rule] = {}


def _register(**fields: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        name = function.__name__.replace("_", "-")
        if name in RULES:
            raise ValueError(f"There is already a rule named '{name}'")
        RULES[name] = Rule(name=name, function=function, **fields)
        return function

    return register


def _tuple(cures: Limit | Iterable[Limit]) -> tuple[Limit, ...]:
    named = (cures,) if isinstance(cures, Limit) else tuple(cures)
    wanted = set(named)
    return (*named, *(each for each in LIMITS.values() if not wanted.isdisjoint(each.like) and each not in wanted))


def rule(
    *operators: str,
    cures: Limit | Iterable[Limit] = (),
    error: str = "",
    grade: Grade = Grade.EXACT,
    tolerance: float = 0,
    finite_only: bool = False,
    opt_in: bool = False,
    tidying: bool = False,
    before_bodies: bool = False,
    last_resort: bool = False,
    order: int = 0,
) -> Callable[[_F], _F]:
    """Register a function as a rewrite of nodes of these operators. Its name, with dashes, is the rule's name.

    The function gets a `Site`, then the node's inputs as `Tensor`s, then as keyword-only arguments
    the attributes that it names. It returns what replaces the outputs, or None if it does not apply.

    Args:
        cures: The rule fires only on a node that is over one of these limits. Without any, on every node.
        error: The compiler's message, where no limit gives it.
        tolerance: The relative error bound of a rule that is within rounding.
        finite_only: On NaN or infinity its result can differ from ONNX Runtime's. Each fix on floats says so.
        opt_in: Off until `--enable` names it.
        tidying: Cures nothing by itself, so it is not worth tying the model to a profile.
        before_bodies: Tried before the node's subgraphs are rewritten.
        last_resort: Waits until no other rule changes the model, so that patterns which end at later nodes go first.
        order: Among the rules for one node, the lowest is tried first.
    """
    return _register(**{**locals(), "cures": _tuple(cures)})


def model_rule(
    stage: Stage,
    *,
    cures: Limit | Iterable[Limit] = (),
    error: str = "",
    grade: Grade = Grade.EXACT,
    tolerance: float = 0,
    opt_in: bool = False,
    order: int = 0,
) -> Callable[[_F], _F]:
    """Register a generator that gets the `Workspace`, edits the model, and yields a `Change` for each edit.

    `cures` only documents it: the rule itself decides whether there is work to do.
    """
    return _register(**{**locals(), "cures": _tuple(cures)})
