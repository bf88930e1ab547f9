"""The report as lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from polyfix.report import wording
from polyfix.report.record import Blocker, Check, Diagnosis, Fix, Kept, Outcome, Overview, Report, Reproducer
from polyfix.report.wording import count

_SHOWN = 5


def printable(text: str) -> str:
    """Names come from the model, and must not reach the terminal as control codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _subject(item: Fix | Blocker | Kept) -> str:
    subject = f"{item.operator} '{item.node}'".strip() if item.node else ""
    if isinstance(item, Blocker) and item.source:
        subject += f" in {item.source}"
    return ": ".join(filter(None, (subject, item.detail)))


def _subjects(items: Sequence[Fix | Blocker | Kept], shown: int | None) -> Iterator[str]:
    yield from (f"    {_subject(item)}" for item in items[:shown])
    if shown is not None and len(items) > shown:
        yield f"    ... and {len(items) - shown:,} more (-v lists them)"


def _fixes(report: Report, shown: int | None) -> Iterator[str]:
    yield f"{count(len(report.fixes), 'fix')}:" if report.fixes else "No fix was made."
    for (rule, grade), fixes in wording.fixes_by_rule(report).items():
        yield f"  {rule} x{len(fixes):,} ({grade}): {report.rules.get(rule, '')}"
        if any(fix.was_misread for fix in fixes.values()):
            yield "    WARNING: the original can build without an error and compute WRONG results here."
        yield from _subjects([*fixes.values()], shown)


def _kept(report: Report, shown: int | None) -> Iterator[str]:
    if report.kept_in_fp32:
        yield f"{count(len(report.kept_in_fp32), 'node')} kept in FP32:"
    for reason, nodes in wording.kept_by_reason(report).items():
        yield f"  {reason} x{len(nodes):,}"
        yield from _subjects(nodes, shown)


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


def _ranges(report: Report, shown: int | None) -> Iterator[str]:
    if report.ranges:
        is_guessed = any(each.basis == "usual" for each in report.ranges)
        yield "It relies on these values" + " (--val-range or --load-inputs gives yours)" * is_guessed + ":"
        yield from (f"  {wording.reliance(each)}" for each in report.ranges[:shown])
        if shown is not None and len(report.ranges) > shown:
            yield f"  ... and {len(report.ranges) - shown:,} more (-v lists them)"


def _checks(checks: Iterable[Check]) -> Iterator[str]:
    return (f"  {wording.CHECK_TITLES[check.name]}: {check.outcome}. {check.detail}" for check in checks)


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
    yield from _overview(diagnosis.overview)
    if diagnosis.problems:
        operators = Counter(problem.blocker.operator for problem in diagnosis.problems if problem.blocker.operator)
        tally = ", ".join(f"{operator} {number:,}" for operator, number in operators.most_common())
        yield f"{count(len(diagnosis.problems), 'blocker')}{f' ({tally})' if tally else ''}:"
        yield from _blockers(report, shown)
    if diagnosis.reproducer:
        yield from _reproducer(diagnosis.reproducer)
    yield from _ranges(report, shown)
    yield "The model as it is:"
    yield from _checks([diagnosis.compiler])
    if not report.fixes:
        yield from _checks(check for check in report.checks if check.name in (*wording.NARROWING_CHECKS, "plugins"))
    if report.fixes and (diagnosis.problems or report.error):
        yield f"A trial with {count(len(report.fixes), 'fix')}:"
        yield from _checks(report.checks)
        yield from (f"  {line}" for line in report.error.split("\n") if line)


def _repair(report: Report, shown: int | None) -> Iterator[str]:
    yield from _fixes(report, shown)
    yield from _kept(report, shown)
    if report.blockers or all(check.outcome != Outcome.FAILED or check.name == "compiler" for check in report.checks):
        yield f"{count(len(report.blockers), 'blocker')} left:" if report.blockers else "No blocker is left."
        yield from _blockers(report, shown)
    yield from _ranges(report, shown)
    yield "Checks:"
    yield from _checks(report.checks)
    yield (
        f"Nodes: {report.nodes_before:,} -> {report.nodes_after:,}. "
        f"Bytes: {report.bytes_before:,} -> {report.bytes_after:,}."
    )


def summary(report: Report, *, verbose: bool = False) -> str:
    shown = None if verbose else _SHOWN
    lines = _diagnosis(report, report.diagnosis, shown) if report.diagnosis else _repair(report, shown)
    return "\n".join(map(printable, [f"Target: {report.target}", *lines]))


def table(reports: Sequence[Report]) -> str:
    """A row for each model of a folder."""
    rows = [("Model", "Status", "Result")]
    for report in reports:
        status = wording.status(report)
        result = " ".join(report.error.split()) if status == "failed" else wording.verdict(report)
        if report.diagnosis and (reproducer := report.diagnosis.reproducer) and reproducer.path:
            result += f" Reproducer: {reproducer.path}"
        rows.append((printable(report.model), status, printable(result)))
    width = max(len(name) for name, _, _ in rows)
    return "\n".join(f"{name:{width}}  {status:7}  {result}" for name, status, result in rows)
