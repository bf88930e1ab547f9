"""Finds the vendors' targets, picks the one that `--target` names, and takes limits of the user's own."""

from __future__ import annotations

import functools
import importlib
import itertools
import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace

import polyfix.targets
from polyfix.errors import PolyfixError
from polyfix.forms.form import Form, Test, form
from polyfix.targets.table import Entry, Operators, Version, refuses, spans
from polyfix.targets.target import NO_BOOL, OWN_LIMITS, Target

_MOST_MINOR_VERSIONS = 20  # TensorRT 10, the longest series, had 17


@functools.cache
def families() -> list[type[Target]]:
    folders = sorted(module.name for module in pkgutil.iter_modules(polyfix.targets.__path__) if module.ispkg)
    return [each for name in folders for each in importlib.import_module(f"polyfix.targets.{name}.target").TARGETS]


def choose_target(name: str | None, *, no_bool: bool = False) -> Target:
    """Without a version it is the installed one, else the newest. Without a name, likewise among the TensorRTs."""
    if name is None:
        candidates = [family for family in families() if family.is_default]
        family, numbers = next((each for each in candidates if each.installed_version()), candidates[0]), list[int]()
    else:
        family, numbers = _named(name)
    return family(_version(family, numbers, name), no_bool=no_bool)


def _named(name: str) -> tuple[type[Target], list[int]]:
    """The family and the major and minor version, as far as given. Case, separators and a patch level do not count."""
    if match := re.fullmatch(r"([a-z]+?)(?:v?(\d{1,4}(?:\.\d{1,4})?)(?:\.\d+)*)?", _plain(name)):
        word, version = match[1], match[2] or ""
        for family in families():
            if word in map(_plain, (family.flag, *family.other_flags)):
                return family, [int(number) for number in version.split(".") if number]
            if word + version in family.bundles:
                return family, [*family.bundles[word + version]]
    choices = [*map(_spellings, families()), *(bundle for family in families() for bundle in family.bundles)]
    raise PolyfixError(f"Unknown target '{name}'. Choose {', '.join(choices)}.")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def _version(family: type[Target], numbers: list[int], name: str | None) -> Version:
    installed, newest = family.installed_version(), family.releases[-1]
    if not numbers or (installed and list(installed[: len(numbers)]) == numbers):
        return installed or newest
    if len(numbers) == 1 and numbers[0] in dict(family.releases):
        raise PolyfixError(f"The target '{name}' needs a minor version too. Choose {_spellings(family)}.")
    version = numbers[0], numbers[1] if numbers[1:] else 0
    may_come = newest < version and version[0] <= newest[0] + 1 and version[1] <= _MOST_MINOR_VERSIONS
    if version not in family.releases and not may_come:
        raise PolyfixError(f"Unknown target '{name}'. Choose {_spellings(family)}.")
    return version


def _spellings(family: type[Target]) -> str:
    if len(family.releases) == 1:
        return family.flag
    series = (list(each) for _, each in itertools.groupby(family.releases, key=lambda version: version[0]))
    ends = (dict.fromkeys("{}{}.{}".format(family.flag, *each[end]) for end in (0, -1)) for each in series)
    return ", ".join(" to ".join(each) for each in ends)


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
