"""The report as lines of text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from polyfix.report import wording
from polyfix.report.notices import is_noticed, notices
from polyfix.report.record import Blocker, Check, Diagnosis, Fix, Kept, Outcome, Overview, Report, Reproducer
from polyfix.report.wording import count

NEXT, OR, OR_ON_RTX = COMMAND_LABELS = "Next: ", "Or: ", "Or with the trtexec of TensorRT-RTX: "
_SHOWN = 5
# In "Equal in 2 runs on made-up data: x:[1,4]; x:[2,4].", all from the first colon on.
_SHAPES_OF_RUNS = re.compile(r"(?<= data): .*?(?=\.(?: [A-Z]|$))")


def printable(text: str) -> str:
    """Names come from the model, and must not reach the terminal as control codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _subject(item: Fix | Blocker | Kept) -> str:
    subject = f"{item.operator} '{item.node}'".strip() if item.node else ""
    if isinstance(item, Blocker) and item.source:
        subject += f" in {item.source}"
    return ": ".join(filter(None, (subject, item.detail)))


def _listed(lines: Sequence[str], shown: int | None, indent: str = "  ") -> Iterator[str]:
    """`shown` is how many to give, and None for all, as under -v."""
    yield from (indent + line for line in lines[:shown])
    if shown is not None and len(lines) > shown:
        yield f"{indent}... and {len(lines) - shown:,} more (-v lists them)"


def _subjects(items: Sequence[Fix | Blocker | Kept], shown: int | None = None) -> Iterator[str]:
    return _listed([*map(_subject, items)], shown, "    ")


def _notices(report: Report, shown: int | None) -> Iterator[str]:
    for heading, lines in notices(report).items():
        yield f"{heading}:"
        yield from _listed(lines, shown)


def _fixes_in_brief(report: Report) -> Iterator[str]:
    """A line for each rule, and one for all the tidying."""
    if report.fixes:
        yield "Fixes (-v lists each):"
    for (rule, grade), group in wording.fixes_by_rule(report).items():
        if fixes := [fix for fix in group.values() if not fix.tidying]:
            operators = [*dict.fromkeys(fix.operator for fix in fixes)]
            kinds = ", ".join(operators[:_SHOWN]) + ", ..." * (len(operators) > _SHOWN)
            only = replace(fixes[0], detail="") if is_noticed(fixes[0]) else fixes[0]
            where = _subject(only) if len(fixes) == 1 else kinds
            yield f"  {rule} x{len(fixes):,} ({grade})" + f": {where}" * bool(where)
    if tidying := Counter(fix.rule for fix in report.fixes if fix.tidying):
        yield f"  Tidying: {wording.tally(tidying)}"


def _fixes_in_full(report: Report) -> Iterator[str]:
    if report.fixes:
        yield f"{count(len(report.fixes), 'fix')}:"
    for (rule, grade), fixes in wording.fixes_by_rule(report).items():
        yield f"  {rule} x{len(fixes):,} ({grade}): {report.rules.get(rule, '')}"
        yield from _subjects([*fixes.values()])
    if report.kept_in_fp32:
        yield "Kept in FP32:"
    for reason, nodes in wording.kept_by_reason(report).items():
        yield f"  {reason} x{len(nodes):,}"
        yield from _subjects(nodes)
    yield (
        f"Nodes: {report.nodes_before:,} -> {report.nodes_after:,}. "
        f"Bytes: {report.bytes_before:,} -> {report.bytes_after:,}."
    )


def _blockers(report: Report, shown: int | None) -> Iterator[str]:
    """Each node that the user has to deal with is listed; `shown` caps only those that polyfix fixes."""
    for problem, alike in wording.problems(report):
        kind = problem.blocker
        yield f"  {kind.limit}: {kind.cause}" + " It can build, and give WRONG results." * kind.misread
        yield from _subjects(alike, shown if problem.fixed else None)
        if report.diagnosis:
            yield f"      {wording.remedy(problem)}"
        yield from (f"      not fixed by {reason}" for reason in kind.declined)
        if kind.advice:
            yield f"      -> {'Or: ' * problem.fixed}{kind.advice}"
        if not report.diagnosis and any(not blocker.node for blocker in alike):
            yield "      -> `polygraphy check polyfix` looks for the nodes at fault."


def _is_routine(check: Check) -> bool:
    """Whether it is a preliminary that passed, with no reservation in a second sentence."""
    return check.name in ("checker", "original") and check.outcome == Outcome.PASSED and ". " not in check.detail


def _checks(checks: Iterable[Check], shown: int | None) -> Iterator[str]:
    """Those that failed or did not run come first. In brief, one that passed keeps all its reservations."""
    for check in sorted(checks, key=lambda each: [Outcome.FAILED, Outcome.NOT_RUN, Outcome.PASSED].index(each.outcome)):
        title = wording.CHECK_TITLES[check.name]
        if check.outcome != Outcome.PASSED:
            yield f"  {title}: {check.outcome.upper()}. {check.detail}"
        elif shown is None:
            yield f"  {title}: passed. {check.detail}"
        elif not _is_routine(check):
            yield f"  {title}: passed. {_SHAPES_OF_RUNS.sub('', check.detail)}"


def _overview(overview: Overview) -> Iterator[str]:
    opsets = ", ".join(f"{domain or 'opset'} {version}" for domain, version in overview.opsets.items())
    yield f"Model: IR {overview.ir_version}, {opsets}" + f", from {overview.producer}" * bool(overview.producer)
    yield f"  {overview.opset_note}"
    for title, ports in {"Inputs:": overview.inputs, "Outputs:": overview.outputs}.items():
        yield title
        for port in ports:
            yield f"  {port.name}: {port.type}" + f"  dynamic: {', '.join(port.dynamic)}" * bool(port.dynamic)
    yield f"Operators ({count(sum(overview.operators.values()), 'node')}):"
    counts = [f"{operator} {number:,}" for operator, number in overview.operators.items()]
    yield from ("  " + ", ".join(counts[start : start + 6]) for start in range(0, len(counts), 6))


def _reproducer(reproducer: Reproducer) -> Iterator[str]:
    ending = "" if reproducer.minimal else ", when the time ran out (--timeout)"
    yield f"Narrowed to {count(len(reproducer.nodes), 'node')} in {count(reproducer.trials, 'trial')}{ending}:"
    yield from (f"    {operator} '{node}'" for operator, node in reproducer.nodes[:20])
    yield from ["    ..."] * (len(reproducer.nodes) > 20)
    yield f"  {reproducer.error}"
    yield from (f"  '{name}' has min, opt and max {three}" for name, three in reproducer.shapes.items())
    if reproducer.path:
        yield f"  Reproducer: {reproducer.path}"


def _diagnosis(report: Report, diagnosis: Diagnosis, shown: int | None) -> Iterator[str]:
    if diagnosis.problems:
        operators = Counter(problem.blocker.operator for problem in diagnosis.problems if problem.blocker.operator)
        yield f"Blockers ({wording.tally(dict(operators.most_common()))}):" if operators else "Blockers:"
        yield from _blockers(report, shown)
    if diagnosis.reproducer:
        yield from _reproducer(diagnosis.reproducer)
    yield "The model as it is:"
    yield from _checks([diagnosis.compiler, *(c for c in report.checks if c.name == "tables")], shown)
    if not report.fixes:
        yield from _checks((c for c in report.checks if c.name in (*wording.NARROWING_CHECKS, "plugins")), shown)
    if report.fixes and (diagnosis.problems or report.error):
        yield "A trial with the fixes:"
        yield from _checks((c for c in report.checks if c.name != "tables"), shown)
        yield from (f"  {line}" for line in report.error.split("\n") if line)
    yield from _notices(report, shown)
    yield from _overview(diagnosis.overview)
    if any(problem.fixed for problem in diagnosis.problems):
        yield f"{NEXT}`polygraphy surgeon polyfix-sanitize`, with the same options and `-o FILE`, makes the fixes."


def _repair(report: Report, shown: int | None) -> Iterator[str]:
    yield from _notices(report, shown)
    if report.blockers:
        yield "Blockers left:"
        yield from _blockers(report, shown)
    yield from _fixes_in_full(report) if shown is None else _fixes_in_brief(report)
    yield "Checks:"
    yield from _checks(report.checks, shown)
    if report.engine:
        totals, *kinds = wording.engine_lines(report.engine)
        yield f"Engine: {totals}"
        yield from _listed(kinds, None)
    if report.next_command:
        yield NEXT + report.next_command
    if command := report.trtexec_command:
        yield (OR if command.startswith("trtexec") else OR_ON_RTX) + command


def summary(report: Report, *, verbose: bool = False) -> str:
    """The verdict, then what a user must know or do. `verbose` adds every fix, and all that each check did."""
    shown = None if verbose else _SHOWN
    lines = _diagnosis(report, report.diagnosis, shown) if report.diagnosis else _repair(report, shown)
    return "\n".join(map(printable, [wording.verdict(report), *lines]))


def table(reports: Sequence[Report]) -> str:
    """A row for each model of a folder."""
    rows = [("Model", "Status", "Result")]
    for report in reports:
        status = wording.status(report)
        result = " ".join(report.error.split()) if status == "failed" else wording.verdict(report)
        if status == "blocked":
            result += f" {wording.reasons(report)}"
        if report.diagnosis and (reproducer := report.diagnosis.reproducer) and reproducer.path:
            result += f" Reproducer: {reproducer.path}"
        rows.append((printable(report.model), status, printable(result)))
    width = max(len(name) for name, _, _ in rows)
    return "\n".join(f"{name:{width}}  {status:7}  {result}" for name, status, result in rows)
