"""Finds the vendors' targets, picks the one that `--target` names, and takes limits of the user's own."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace

import polyfix.targets
from polyfix.errors import PolyfixError
from polyfix.forms.form import Form, Test, form
from polyfix.targets.table import Entry, Operators, refuses, spans
from polyfix.targets.target import NO_BOOL, OWN_LIMITS, Target


@functools.cache
def families() -> list[type[Target]]:
    folders = sorted(module.name for module in pkgutil.iter_modules(polyfix.targets.__path__) if module.ispkg)
    return [each for name in folders for each in importlib.import_module(f"polyfix.targets.{name}.target").TARGETS]


def choose_target(name: str | None, *, no_bool: bool = False) -> Target:
    """Without a version it is the installed one, else the newest. Without a name, likewise among the TensorRTs."""
    candidates = [family for family in families() if (family.is_default if name is None else family.flag == name)]
    if candidates:
        family = next((each for each in candidates if each.installed_version()), candidates[0])
        return family(family.installed_version() or family.releases[-1], no_bool=no_bool)
    for family in families():
        if match := re.fullmatch(rf"{re.escape(family.flag)}(\d{{1,2}})\.(\d{{1,2}})", name or ""):
            version = int(match[1]), int(match[2])
            if version >= family.releases[0] and version[0] in dict(family.releases):
                return family(version, no_bool=no_bool)
    raise PolyfixError(f"Unknown target '{name}'. Choose {', '.join(map(_spellings, families()))}.")


def _spellings(family: type[Target]) -> str:
    first, last = ("{}{}.{}".format(family.flag, *family.releases[end]) for end in (0, -1))
    return family.flag if first == last else f"{first} to {last}"


def limit(
    *operators: Operators, on: str = "trt rtx", error: str = "", advice: str = "", misread: bool = False
) -> Callable[[Test], Form]:
    """Declare what a compiler refuses. The function's name is the limit's, and its docstring gives the cause.

    The function gets a `NodeView` of one of `operators`, and is truthy if the node is over the limit. A string says
    what is wrong with this node. A rule that names the result in `cures=` fires only on such nodes.

    Args:
        on: The targets, as in "trt<10.7 rtx qnn". A mapping among the operators gives them for each operator.
        error: The compiler's own text.
        misread: The compiler builds the node, and computes something else.
    """
    known = [*(family.family for family in families()), NO_BOOL]
    for versions in (on, *(text for each in operators if not isinstance(each, str) for text in each.values())):
        if not isinstance(versions, str) or not spans(versions) or any(s.family not in known for s in spans(versions)):
            raise ValueError(f"on={versions!r} names no targets. Use {', '.join(known)}, as in 'trt<10.7 rtx'.")

    def register(test: Test) -> Form:
        own = form(*(name for each in operators for name in ([each] if isinstance(each, str) else each)))(test)
        if any(
            entry.limit.name == own.name for table in (OWN_LIMITS, *(f.table for f in families())) for entry in table
        ):
            raise ValueError(f"There is already a limit named '{own.name}'")
        entry = refuses(own, *operators, on=on, cause=own.description or own.name, error=error, advice=advice)
        OWN_LIMITS.append(Entry(replace(entry.limit, misread=misread), entry.versions))
        return own

    return register
