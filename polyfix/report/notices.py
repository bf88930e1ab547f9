"""What a user must know before deploying a fixed model: how it differs from the original, and what it relies on."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from polyfix.report import wording
from polyfix.report.record import Fix, Report

_ASSUMED = re.compile(r"\b[Aa]ssumes (.*?)(?:\.(?: |$)|$)")


def notices(report: Report) -> dict[str, list[str]]:
    """Lines of text under their headings. A heading with nothing to say is left out."""
    fixes, is_guessed = report.fixes, any(each.basis == "usual" for each in report.ranges)
    values = "It relies on these values" + " (--val-range or --load-inputs gives yours)" * is_guessed
    conditions = [(condition, fix) for fix in fixes for condition in _conditions(fix)]
    found = {
        "The interface changed": [*dict.fromkeys(_change(fix) for fix in fixes if _changes_interface(fix))],
        "It may run slower": [
            *_by_rule((fix.cost, fix) for fix in fixes if fix.cost),
            *_kept_in_fp32(report),
            *_in_floats(report),
        ],
        "It assumes": _by_rule(conditions),
        values: [*map(wording.reliance, report.ranges)],
        "The original can build without an error and compute WRONG results at": _misread(report),
    }
    return {heading: lines for heading, lines in found.items() if lines}


def is_noticed(fix: Fix) -> bool:
    """Whether the notices tell what the fix's detail says."""
    return bool(fix.cost or _changes_interface(fix) or _ASSUMED.search(fix.detail))


def _changes_interface(fix: Fix) -> bool:
    return fix.grade == "changes the interface"


def _change(fix: Fix) -> str:
    """As in "input 'sr' is now 16000"."""
    return f"{fix.operator} '{fix.node}' {fix.detail or f'({fix.rule})'}"


def _conditions(fix: Fix) -> list[str]:
    """A rule states each assumption in the fix's detail, as "Assumes ..."."""
    stated = _ASSUMED.findall(fix.detail)
    if not stated and fix.grade == "exact under a stated assumption":
        stated = [fix.detail or "the condition that the rule reference gives"]
    return ["that the inputs stay within the profile"] * fix.on_profile + stated


def _by_rule(remarks: Iterable[tuple[str, Fix]]) -> list[str]:
    """Each remark once, with the rules that made it."""
    rules: dict[str, Counter[str]] = {}
    for remark, fix in remarks:
        rules.setdefault(remark.rstrip("."), Counter())[fix.rule] += 1
    return [f"{remark} ({wording.tally(counts)})" for remark, counts in rules.items()]


def _kept_in_fp32(report: Report) -> list[str]:
    reasons = Counter(kept.reason for kept in report.kept_in_fp32)
    return [f"{wording.count(reasons.total(), 'node')} kept in FP32 ({wording.tally(reasons)})"] if reasons else []


def _in_floats(report: Report) -> list[str]:
    names = report.quantized_layers.in_floats if report.quantized_layers else []
    return [f"The quantized layer '{name}' runs in floating point" for name in names]


def _misread(report: Report) -> list[str]:
    lines = []
    for (rule, _), fixes in wording.fixes_by_rule(report).items():
        if wrong := [fix for fix in fixes.values() if fix.was_misread]:
            others = f" and {len(wrong) - 1:,} more" * (len(wrong) > 1)
            lines.append(f"{wrong[0].operator} '{wrong[0].node}'{others} (fixed by {rule})")
    return lines
