"""The judgements and groupings that the terminal, the JSON and the page share."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from polyfix.errors import brief
from polyfix.report.record import Blocker, Check, Engine, Fix, Kept, Outcome, Problem, Report, ValueRange

CHECK_TITLES = {
    "checker": "onnx.checker",
    "original": "Original runs",
    "outputs": "Outputs",
    "steps": "Decode steps",
    "chain": "Both parts",
    "fp16": "FP16",
    "int64": "INT64 in 32 bits",
    "double": "DOUBLE as FLOAT",
    "htp-fp16": "FP16 on the HTP",
    "compiler": "Compiler",
    "plugins": "Plugins",
    "tables": "Known limits",
}


# They speak of the model as it is, too.
NARROWING_CHECKS = ("int64", "double", "htp-fp16")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} x{number:,}" for name, number in counts.items())


def names(items: Iterable[str | None], shown: int = 6) -> str:
    quoted = [f"'{name}'" for name in items]
    return ", ".join(quoted[:shown]) + f" and {len(quoted) - shown:,} more" * (len(quoted) > shown)


def span(low: float, high: float) -> str:
    """As `--val-range` takes it."""
    ends = (str(int(end)) if abs(end) < 1e19 and end == int(end) else f"{end:.6g}" for end in (low, high))
    return f"[{','.join(ends)}]"


def reliance(each: ValueRange) -> str:
    return f"'{each.input}' within {span(each.low, each.high)}, for {each.narrowing} ({each.detail})"


def _in_units(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def engine_lines(engine: Engine) -> list[str]:
    kinds = {
        "Convolutions": engine.convolutions,
        "Products": engine.products,
        "Fused attention": engine.fused_attention,
    }
    weights, activations = _in_units(engine.weights_memory), _in_units(engine.activation_memory)
    totals = f"{count(engine.kernels, 'kernel')}, {weights} of weights, {activations} of activations"
    return [totals, *(f"{kind}: {tally(counts)}" for kind, counts in kinds.items() if counts)]


def status(report: Report) -> str:
    """ "ok", "blocked" or "failed", as the exit statuses 0, 3 and 1."""
    if report.diagnosis is not None:
        return "ok" if report.diagnosis.clean else "blocked"
    return "failed" if report.error else "ok" if report.ok else "blocked"


def verdict(report: Report) -> str:
    """The outcome in a sentence or two, with no more confidence than the checks give."""
    if (diagnosis := report.diagnosis) is not None:
        if diagnosis.clean:
            return "No blocker found." + _unconfirmed([diagnosis.compiler])
        total, fixed = len(diagnosis.problems), sum(problem.fixed for problem in diagnosis.problems)
        share = ("it" if total == 1 else "all") if fixed == total else f"{fixed:,}" if fixed else "none"
        return f"{count(total, 'blocker')}; polyfix fixes {share}." + (_unconfirmed(report.checks) if fixed else "")
    if report.error:
        return "Failed. No model was written."
    if not report.ok:
        left = f"{count(len(report.blockers), 'blocker')} left" if report.blockers else "a check failed"
        return f"Not ready: {left}."
    outcome = ("Fixed: no blocker left." if report.fixes else "No fix was needed.") + _unconfirmed(report.checks)
    if (layers := report.quantized_layers) and layers.in_floats:
        share = f"{len(layers.in_floats):,} of {count(layers.total, 'quantized layer')}"
        outcome += f" The integer kernel is lost in {share}. {layers.advice}"
    return outcome


def _unconfirmed(checks: Iterable[Check]) -> str:
    caveats = {"outputs": " Outputs not compared.", "compiler": " Not confirmed by the compiler."}
    return "".join(caveats.get(check.name, "") for check in checks if check.outcome == Outcome.NOT_RUN)


def remedy(problem: Problem) -> str:
    if not problem.fixed:
        return "polyfix does NOT fix this."
    return f"polyfix fixes this ({', '.join(problem.fixed_by) or 'it goes with the fixes around it'})."


def problems(report: Report) -> list[tuple[Problem, list[Blocker]]]:
    """What to show as blockers, those that differ only in their node together, and the unfixed ones first."""
    found = report.diagnosis.problems if report.diagnosis else [Problem(each, False) for each in report.blockers]
    groups: dict[Problem, list[Blocker]] = defaultdict(list)
    for problem in found:
        kind = dataclasses.replace(problem.blocker, node="", detail="", source="")
        groups[dataclasses.replace(problem, blocker=kind)].append(problem.blocker)
    return sorted(groups.items(), key=lambda group: group[0].fixed)


def reasons(report: Report) -> str:
    """Why a model is blocked, on one line: the first cause, with its node, and how often each other limit is met."""
    found = problems(report)
    if not found:
        return " ".join(check.detail for check in report.checks if check.outcome == Outcome.FAILED)
    first = found[0][1][0]
    where = f" at {first.operator} '{first.node}'" * bool(first.node)
    others = Counter(blocker.limit for _, alike in found for blocker in alike if blocker.limit != first.limit)
    detail = f" {brief(first.detail, 200)}" * (first.limit == "compiler")
    return f"{first.limit}{where}: {first.cause}{detail}" + f" Also {tally(others)}." * bool(others)


def kept_by_reason(report: Report) -> dict[str, list[Kept]]:
    groups: dict[str, list[Kept]] = defaultdict(list)
    for kept in report.kept_in_fp32:
        groups[kept.reason].append(kept)
    return groups


def fixes_by_rule(report: Report) -> dict[tuple[str, str], dict[int, Fix]]:
    """By rule and grade, each under its index. Tidying comes last."""
    groups: dict[tuple[str, str], dict[int, Fix]] = defaultdict(dict)
    for index, fix in sorted(enumerate(report.fixes), key=lambda pair: pair[1].tidying):
        groups[fix.rule, fix.grade][index] = fix
    return groups
