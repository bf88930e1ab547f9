#!/usr/bin/env python3
"""Writes docs/rules.md from the rules and the targets' tables."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import onnx
import onnx_ir as ir

from polyfix.authoring import CALL, RULES, Rule
from polyfix.facts import Inference, NodeView
from polyfix.forms.dialect import Limit
from polyfix.forms.form import ANY
from polyfix.forms.operators import missing_operator
from polyfix.forms.types import boolean_tensor
from polyfix.rewrite import selection  # noqa: F401 - it imports the rules
from polyfix.targets.catalog import families
from polyfix.targets.target import OWN_LIMITS, Target

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
INTRODUCTION = Path(__file__).with_name("rule_reference_introduction.md")
TITLES = {
    "rules.booleans": "Booleans as numbers",
    "rules.contrib": "ONNX Runtime's operators",
    "rules.control": "Control flow and sequences",
    "rules.duplicates": "Constants",
    "rules.foreign": "Operators of mmcv, PyTorch and TensorRT",
    "rules.ml": "scikit-learn's operators",
    "passes.class_labels": "scikit-learn's operators",
    "passes.fp16": "FP16",
    "passes.quantized_units": "Quantized",
    "passes.score_masks": "Quantized",
    "passes.types": "Element types",
    "passes.varying_sizes": "Sizes that vary",
}


@functools.cache
def all_targets(no_bool: bool = False) -> list[Target]:
    return [family(version, no_bool=no_bool) for family in families() for version in family.releases]


@functools.cache
def bare_node(operator: str) -> NodeView:
    """Enough to ask a target whether it has the operator."""
    domain, _, op_type = operator.rpartition("::")
    node = ir.Node(domain, op_type, [ir.Value()])
    opsets = {"": onnx.defs.onnx_opset_version()}
    return NodeView(node, Inference(ir.Model(ir.Graph([], [], nodes=[node], opset_imports=opsets), ir_version=10)))


def holds(limit: Limit, operator: str) -> bool:
    if operator in (ANY, CALL):
        return True
    return limit.covers(operator) and (limit.form is not missing_operator or bool(limit.test(bare_node(operator))))


def is_shipped(operator: str, target: Target) -> bool:
    loaded = getattr(target.plugins, "loaded", ())
    return any(f"*::{plugin.name}" == operator for plugin in loaded)


def removed(rule: Rule, target: Target) -> list[Limit]:
    """The target's limits that the rule helps to get a model past."""
    if rule.unmet_need(target):
        return []
    own = {entry.limit.name for entry in OWN_LIMITS}
    limits = [limit for limit in target.limits if limit.name not in own]
    operators = [op for op in rule.operators if op in (ANY, CALL) or not is_shipped(op, target)]
    cured = [each for each in limits if each.form in rule.cures and any(holds(each, op) for op in operators)]
    return cured + [limit for limit in limits if limit.form in rule.helps]


def can_fire(rule: Rule, target: Target) -> bool:
    return bool(removed(rule, target)) if rule.cures else not rule.unmet_need(target)


def spans(chosen: list[Target]) -> Iterator[str]:
    """In the notation of `on=`."""
    for family in families():
        versions = [target.version for target in chosen if type(target) is family]
        for is_chosen, run in groupby(enumerate(family.releases), lambda each, versions=versions: each[1] in versions):
            indices = [index for index, _ in run]
            ends = ((">=", indices[0]), ("<", indices[-1] + 1))
            conditions = [
                sign + "{}.{}".format(*family.releases[at]) for sign, at in ends if 0 < at < len(family.releases)
            ]
            yield from [family.family + "".join(conditions)] * is_chosen


def targets(rule: Rule) -> str:
    chosen = [target for target in all_targets() if can_fire(rule, target)]
    if len(chosen) == len(all_targets()):
        return "all"
    return code([*spans(chosen), *["no-bool"] * (boolean_tensor in (*rule.cures, *rule.helps))])


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`` {word} ``" if "`" in word else f"`{word}`" for word in dict.fromkeys(words) if word)


@functools.cache
def limits_of(rule: Rule) -> dict[str, Limit]:
    return {limit.name: limit for target in all_targets(no_bool=True) for limit in removed(rule, target)}


def describe(rule: Rule) -> Iterator[str]:
    yield f"### {rule.name}\n"
    yield f"{inspect.getdoc(rule.function)}\n"
    if rule.operators and not {ANY, CALL} & set(rule.operators):
        yield f"- Operators: {code(sorted(rule.operators))}"
    yield f"- Targets: {targets(rule)}" + " (opt-in)" * rule.opt_in
    error = f" (relative error {rule.tolerance:g})" if rule.tolerance else ""
    yield f"- Grade: {rule.grade}{error}" + ", for finite values" * rule.finite_only
    if errors := code([rule.error, *(limit.error for limit in limits_of(rule).values())]):
        yield f"- Cures: {errors}"
    if any(limit.misread for limit in limits_of(rule).values()):
        yield "- Without it the model can build, and give wrong results."
    yield ""


def limit_rows(rules: list[Rule]) -> Iterator[str]:
    having = defaultdict(list)
    for target in all_targets(no_bool=True):
        for limit in target.limits:
            having[limit.name].append((target, limit))
    for name in sorted(having.keys() - {entry.limit.name for entry in OWN_LIMITS}):
        limit = having[name][0][1]
        where = code(["no-bool"] if limit.form is boolean_tensor else spans([target for target, _ in having[name]]))
        links = ", ".join(f"[{rule.name}](#{rule.name})" for rule in rules if name in limits_of(rule))
        cause = limit.cause + " **Misread.**" * limit.misread + f" {code([limit.error])}".rstrip()
        yield "| " + " | ".join(cell.replace("|", "\\|") for cell in (name, where, cause, links or "none")) + " |"


def title(rule: Rule) -> str:
    _, kind, family, *_ = rule.function.__module__.split(".")
    return TITLES.get(f"{kind}.{family}", family.capitalize())


def page() -> str:
    rules = sorted((rule for rule in RULES.values() if rule.is_stock), key=lambda rule: (title(rule), rule.name))
    lines = [INTRODUCTION.read_text()]
    for heading, group in groupby(rules, title):
        lines += [f"## {heading}\n", *(line for rule in group for line in describe(rule))]
    lines += ["## Limits\n", "A blocker is reported under the name of the limit that it is over.\n"]
    lines += ["| Limit | Targets | Cause | Rules |", "|---|---|---|---|", *limit_rows(rules)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
