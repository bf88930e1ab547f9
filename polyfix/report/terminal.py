"""The report as lines of text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from polyfix.report.record import Blocker, Fix, Outcome, Report

_FIXES_SHOWN = 5
_TITLES = {"checker": "onnx.checker", "original": "Original runs", "outputs": "Outputs", "compiler": "Compiler"}


def printable(text: str) -> str:
    """Names come from the model, and must not reach the terminal as control codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def _subject(item: Fix | Blocker) -> str:
    return f"{item.operator} '{item.node}'".strip() + (f": {item.detail}" if item.detail else "")


def _fixes(report: Report, shown: int | None) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Fix]] = defaultdict(list)
    for fix in report.fixes:
        groups[fix.rule, fix.grade].append(fix)
    yield f"{count(len(report.fixes), 'fix')}:" if groups else "No fix was made."
    for (rule, grade), fixes in groups.items():
        yield f"  {rule} x{len(fixes):,} ({grade}): {report.rules.get(rule, '')}"
        if any(fix.was_misread for fix in fixes):
            yield "    WARNING: the original can build without an error and compute WRONG results here."
        yield from (f"    {_subject(fix)}" for fix in fixes[:shown])
        if shown is not None and len(fixes) > shown:
            yield f"    ... and {len(fixes) - shown:,} more (-v lists them)"


def _blockers(blockers: Sequence[Blocker]) -> Iterator[str]:
    groups: dict[str, dict[tuple[str, ...], list[Blocker]]] = defaultdict(lambda: defaultdict(list))
    for blocker in blockers:
        cause = f"{blocker.limit}: {blocker.cause}" + (
            " It can build, and give WRONG results." if blocker.misread else ""
        )
        groups[cause][*blocker.declined, blocker.advice].append(blocker)
    yield f"{count(len(blockers), 'blocker')} left:" if groups else "No blocker is left."
    for cause, by_advice in groups.items():
        yield f"  {cause}"
        for (*declined, advice), alike in by_advice.items():
            yield from (f"    {_subject(b)}" if b.node else f"    {b.detail}" for b in alike)
            yield from (f"      not fixed by {reason}" for reason in declined)
            if advice:
                yield f"      -> {advice}"


def summary(report: Report, *, verbose: bool = False) -> str:
    lines = [f"Target: {report.target}", *_fixes(report, None if verbose else _FIXES_SHOWN)]
    if all(check.outcome != Outcome.FAILED or check.name == "compiler" for check in report.checks):
        lines += _blockers(report.blockers)
    lines += ["Checks:", *(f"  {_TITLES[c.name]}: {c.outcome}. {c.detail}" for c in report.checks)]
    lines.append(
        f"Nodes: {report.nodes_before:,} -> {report.nodes_after:,}. "
        f"Bytes: {report.bytes_before:,} -> {report.bytes_after:,}."
    )
    return "\n".join(map(printable, lines))
