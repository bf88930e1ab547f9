"""A limit is one thing that a compiler refuses or misreads. What to do about it is up to the rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from polyfix.facts import NodeView, Unknown
from polyfix.targets.versions import Target

ANY = "*"
TENSORRT = "trt rtx"


@dataclass(frozen=True)
class Finding:
    """What a limit's test says of one node, where plain True is not enough."""

    detail: str = ""
    advice: str = ""


Test = Callable[[NodeView], bool | str | Finding | None]


@dataclass(frozen=True, eq=False)
class Limit:
    name: str
    cause: str
    scope: Mapping[str, str]
    test: Test
    error: str
    advice: str
    misread: bool
    like: tuple[Limit, ...] = ()
    sees_profile: bool = False

    def versions(self, operator: str) -> str:
        return self.scope.get(operator, self.scope.get(ANY, ""))


@dataclass(frozen=True)
class Refusal:
    limit: Limit
    finding: Finding


LIMITS: dict[str, Limit] = {}


def limit(
    *operators: str | Mapping[str, str],
    on: str = TENSORRT,
    error: str = "",
    advice: str = "",
    misread: bool = False,
    like: Iterable[Limit] = (),
    sees_profile: bool = False,
) -> Callable[[Test], Limit]:
    """Declare a limit. The function's name is its name, and the docstring's first paragraph its cause in plain words.

    The function gets a node of one of `operators` and is truthy if the node is over the limit; a
    string says what is wrong with this node. `on` gives the versions, unless a mapping gives them by
    operator. `error` is the compiler's own text, which users search for. With `misread`, the
    compiler builds the node and computes something else. A rule that cures one of `like` cures this too.
    With `sees_profile`, the function is also asked with the facts that hold within the profile.
    """

    def register(test: Test) -> Limit:
        scope: dict[str, str] = {}
        for entry in operators:
            scope.update({entry: on} if isinstance(entry, str) else entry)
        name = test.__name__.replace("_", "-")
        if name in LIMITS:
            raise ValueError(f"There is already a limit named '{name}'")
        cause = " ".join((inspect.getdoc(test) or name).split("\n\n")[0].split())
        LIMITS[name] = Limit(name, cause, scope, test, error, advice, misread, tuple(like), sees_profile)
        return LIMITS[name]

    return register


class Limits:
    """The limits of one target, indexed by operator."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._index: dict[str, list[Limit]] = {}

    def refusals(self, view: NodeView, *, on_profile: bool = False) -> list[Refusal]:
        operator = view.operator
        if operator not in self._index:
            self._index[operator] = [each for each in LIMITS.values() if self._target.within(each.versions(operator))]
        found = []
        for each in self._index[operator]:
            try:
                answer = (each.sees_profile or not on_profile) and each.test(view)
            except Unknown:  # what cannot be proven to be over a limit is left to the compiler
                continue
            if answer:
                finding = answer if isinstance(answer, Finding) else Finding(answer if isinstance(answer, str) else "")
                found.append(Refusal(each, finding))
        return found
