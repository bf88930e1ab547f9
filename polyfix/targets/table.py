"""The entries of a target's table: which forms it refuses or misreads, and in which versions."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from polyfix.forms.dialect import Limit
from polyfix.forms.form import Form, Test

Version = tuple[int, int]
Operators = str | Mapping[str, str]

_COMPARISONS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq}
_CONDITION = r"(<|>=|==)(\d+)(?:\.(\d+))?"


class Span(NamedTuple):
    """Some versions of one family of targets, written as `trt`, `rtx<1.7` or `trt>=10<10.9`."""

    family: str
    conditions: list[tuple[str, Version]]

    def holds(self, version: Version) -> bool:
        return all(_COMPARISONS[sign](version, bound) for sign, bound in self.conditions)


@functools.cache
def spans(versions: str) -> list[Span]:
    """Reads a list of them, such as "trt<10.7 rtx"."""
    found = []
    for word in versions.split():
        if (match := re.fullmatch(rf"([a-z-]+)(?:{_CONDITION})*", word)) is None:
            raise ValueError(f"'{word}' is not a span of versions. Write one such as trt, trt==8.6 or trt>=10<10.9.")
        conditions = [(sign, (int(major), int(minor or 0))) for sign, major, minor in re.findall(_CONDITION, word)]
        found.append(Span(match[1], conditions))
    return found


class Entry(NamedTuple):
    """A limit, and for each operator the versions in which it holds. None stands for all that use the table."""

    limit: Limit
    versions: Mapping[str, str | None]


def refuses(
    form: Form,
    *operators: Operators,
    on: str | None = None,
    name: str = "",
    cause: str = "",
    error: str = "",
    advice: str = "",
    when: Test | None = None,
) -> Entry:
    """The compiler stops with `error` on a node of this form.

    Args:
        operators: Where they are not the form's own. A mapping gives the versions for each operator.
        on: The versions, where it is not all of them.
        name: The name that blockers have, where it is not the form's.
        cause: What the user is told, where it is not that the form is not supported.
        when: The target's own test, in place of the form's.
    """
    versions: dict[str, str | None] = {}
    for each in operators or form.operators:
        versions.update({each: on} if isinstance(each, str) else each)
    cause = cause or f"Not supported: {form.description}"
    return Entry(Limit(name or form.name, form, when or form.test, cause, {}, error, advice), versions)


def misreads(form: Form, cause: str, *operators: Operators, **settings: Any) -> Entry:
    """The compiler builds a node of this form, and computes something else. `cause` says what."""
    limit, versions = refuses(form, *operators, cause=cause, **settings)
    return Entry(replace(limit, misread=True), versions)
