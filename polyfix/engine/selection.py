"""The rules that are switched on, indexed by operator, and how a rule's function is called."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from polyfix.authoring import RULES, Rule, Site, Stage, Tensor
from polyfix.discovery import import_modules
from polyfix.errors import PolyfixError
from polyfix.options import Options
from polyfix.targets import ANY

import_modules("polyfix.rules")


class Selection:
    def __init__(self, options: Options) -> None:
        for name in (*options.enable, *options.disable):
            if name not in RULES:
                close = difflib.get_close_matches(name, RULES, 3)
                raise PolyfixError(
                    f"Unknown rule '{name}'." + (f" Did you mean {' or '.join(close)}?" if close else "")
                )
        if both := set(options.enable) & set(options.disable):
            raise PolyfixError(f"The rule '{min(both)}' is both enabled and disabled.")
        for name, asked in {"freeze-input": options.freeze, "override-input-shapes": options.input_shapes}.items():
            if asked and name in options.disable:
                raise PolyfixError(f"The rule '{name}' is both asked for and disabled.")
        ordered = sorted(RULES.values(), key=lambda rule: rule.order)
        self.on = {
            rule.name: rule
            for rule in ordered
            if rule.name not in options.disable and (not rule.opt_in or rule.name in options.enable)
        }
        self.off = [rule for rule in ordered if rule.name not in self.on]
        self.for_operator = functools.cache(self._for_operator)

    def _for_operator(self, operator: str, before_bodies: bool) -> list[Rule]:
        return [rule for rule in self.on.values() if rule.before_bodies == before_bodies and takes(rule, operator)]

    def of_stage(self, stage: Stage) -> list[Rule]:
        return [rule for rule in self.on.values() if rule.stage is stage]


def takes(rule: Rule, operator: str) -> bool:
    return operator in rule.operators or ANY in rule.operators


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[int | None, dict[str, Any]]:
    """How many inputs it takes (None for all), and its settings with their defaults."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    kinds = [parameter.kind for parameter in parameters]
    count = None if inspect.Parameter.VAR_POSITIONAL in kinds else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return count, {p.name: None if p.default is p.empty else p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def call(rule: Rule, site: Site) -> Any:
    count, settings = _parameters(rule.function)
    values = site.node.inputs if count is None else [*site.node.inputs, *[None] * count][:count]
    inputs = [None if value is None else Tensor(value, site) for value in values]
    return rule.function(site, *inputs, **{name: site.view.setting(name, usual) for name, usual in settings.items()})
