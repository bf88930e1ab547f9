"""The rules that are switched on, indexed by operator, and how a rule's function is called."""

from __future__ import annotations

import difflib
import functools
import importlib
import inspect
import itertools
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from polyfix.authoring import RULES, Rule, Site, Tensor, Workspace
from polyfix.errors import PolyfixError
from polyfix.options import Options
from polyfix.rewrite import schedule

for _package in ("polyfix.rules", "polyfix.passes"):  # a new module needs no entry in a list
    for _module in pkgutil.walk_packages(importlib.import_module(_package).__path__, f"{_package}."):
        importlib.import_module(_module.name)


def rules_in_order() -> list[Rule]:
    """All rewrites of nodes, as the schedule has them."""
    names = [*schedule.NODE_RULES, *itertools.chain(*schedule.LAST_RESORTS)]

    def place(rule: Rule) -> tuple[int, int, str]:
        if not rule.is_stock:  # the sort is stable, so a tie is in the order in which the user declared them
            return names.index(schedule.OWN_LATE if rule.order > 0 else schedule.OWN_EARLY), rule.order, ""
        return names.index(rule.name if rule.name in names else schedule.THE_REST), 0, rule.name

    return sorted((rule for rule in RULES.values() if rule.operators), key=place)


class Selection:
    """`on` has the rules and passes that the options leave switched on, by name."""

    def __init__(self, options: Options) -> None:
        for name in (*options.enable, *options.disable):
            if name not in RULES:
                close = difflib.get_close_matches(name, RULES, 3)
                hint = f" Did you mean {' or '.join(close)}?" if close else ""
                raise PolyfixError(f"Unknown rule '{name}'.{hint}")
        if both := set(options.enable) & set(options.disable):
            raise PolyfixError(f"The rule '{min(both)}' is both enabled and disabled.")
        asked_for = {"freeze-input": options.freeze, "override-input-shapes": options.input_shapes}
        for name, asked in (asked_for | {"fix-output-sizes": options.fixed_outputs}).items():
            if asked and name in options.disable:
                raise PolyfixError(f"The rule '{name}' is both asked for and disabled.")
        self.on = {name: rule for name, rule in RULES.items() if _is_on(rule, options)}
        self._ordered = rules_in_order()
        self.off = [rule for rule in self._ordered if rule.name not in self.on]
        self.for_operator = functools.cache(self._for_operator)

    def _for_operator(self, operator: str, before_bodies: bool, withheld: frozenset[str]) -> list[Rule]:
        rules = (rule for rule in self._ordered if rule.name in self.on and rule.name not in withheld)
        return [rule for rule in rules if rule.before_bodies == before_bodies and rule.takes(operator)]


def _is_on(rule: Rule, options: Options) -> bool:
    if rule.name in options.disable or (rule.flag and not getattr(options, rule.flag)):
        return False
    return not rule.opt_in or rule.name in options.enable


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[int | None, dict[str, Any]]:
    """How many inputs it takes (None for all), and its keyword-only parameters with their defaults."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    kinds = [parameter.kind for parameter in parameters]
    count = None if inspect.Parameter.VAR_POSITIONAL in kinds else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return count, {p.name: None if p.default is p.empty else p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def call_pass(rule: Rule, work: Workspace, offered: Mapping[str, Any]) -> Iterable[Any]:
    return rule.function(work, **{name: offered[name] for name in _parameters(rule.function)[1]})


def call(rule: Rule, site: Site) -> Any:
    count, settings = _parameters(rule.function)
    if count == 0 and not settings:  # as in the rules that every node meets
        return rule.function(site)
    values = site.node.inputs if count is None else [*site.node.inputs, *[None] * count][:count]
    inputs = [None if value is None else Tensor(value, site) for value in values]
    return rule.function(site, *inputs, **{name: site.view.setting(name, usual) for name, usual in settings.items()})
