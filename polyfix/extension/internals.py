"""Every use of a name that Polygraphy keeps private, and every change to its objects.

Tested on the oldest and the newest supported version. Only the objects of the running command are changed,
except by `select_tensorrt` and the additions to the tool registry.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from polygraphy import config
from polygraphy.mod.trt_importer import lazy_import_trt
from polygraphy.tools.args import ComparatorCompareArgs, RunnerSelectArgs
from polygraphy.tools.args.base import BaseArgs
from polygraphy.tools.base import Tool
from polygraphy.tools.script import Script, inline, safe


def tool(name: str) -> Tool:
    from polygraphy.tools.registry import TOOL_REGISTRY

    return next(each for each in TOOL_REGISTRY if each.name == name)


def around(target: object, method: str, wrapper: Callable[..., Any]) -> None:
    """Route one object's method through `wrapper(stock, *arguments)`, in place of any earlier wrapper."""
    setattr(target, method, functools.partial(wrapper, types.MethodType(getattr(type(target), method), target)))


def add_subtool(name: str, subtool: type[Tool]) -> None:
    def with_ours(stock: Callable[[], tuple[str, list[Tool]]]) -> tuple[str, list[Tool]]:
        title, others = stock()
        return title, [*others, subtool()]

    around(tool(name), "get_subtools_impl", with_ours)


def add_argument_group(name: str, group: type[BaseArgs]) -> None:
    around(tool(name), "get_subscriptions_impl", lambda stock: [*stock(), group()])


def actions(group: BaseArgs) -> list[argparse.Action]:
    return list(group.group._group_actions)


def given_flags(group: BaseArgs, args: argparse.Namespace) -> list[str]:
    return [action.option_strings[0] for action in actions(group) if getattr(args, action.dest) != action.default]


def _compare_action(compare: ComparatorCompareArgs) -> Any:
    return next(action for action in actions(compare) if action.dest == "compare")


def add_comparison(compare: ComparatorCompareArgs, name: str, add_to_script: Callable[[Script], Any]) -> None:
    """A new choice for `--compare`."""
    choice = type(name, (), {"group": types.SimpleNamespace(_group_actions=[])})()
    choice.add_to_script = add_to_script
    functions = compare._comparison_func_map
    functions[name] = [choice] if isinstance(functions["simple"], list) else choice  # lists since 0.53
    _compare_action(compare).choices.append(name)


def comparison_was_chosen(compare: ComparatorCompareArgs, args: argparse.Namespace) -> bool:
    return args.compare is not _compare_action(compare).default


def select_runner(select: RunnerSelectArgs, option: str, title: str, add_to_script: Callable[[Script], Any]) -> None:
    """Add a runner whose flag takes arguments, which Polygraphy's runner flags cannot."""
    select._opt_to_group_map[option] = types.SimpleNamespace(add_to_script=add_to_script)
    select.runners.append((option, title))


def wrap_runners(select: RunnerSelectArgs, wrap: Callable[[Script, str, Any], Any]) -> None:
    """Have the script use `wrap(script, option, runner)` for each of its runners."""

    def add_to_script(_: object, script: Script) -> Any:
        for option in select.runners.keys():  # noqa: SIM118
            first = len(script.runners)
            select._opt_to_group_map[option].add_to_script(script)
            for index in range(first, len(script.runners)):
                script.runners[index] = str(wrap(script, option, code(script.runners[index])))
        return script.get_runners()

    if select.runners:
        around(select, "add_to_script_impl", add_to_script)


def code(text: str) -> Any:
    """Code that the script already holds, to be used inside an expression."""
    return inline(safe(text.replace("{", "{{").replace("}", "}}")))


@contextlib.contextmanager
def replaced(target: object, **attributes: Any) -> Iterator[None]:
    before = dict(vars(target))
    vars(target).update(attributes)
    try:
        yield
    finally:
        vars(target).clear()
        vars(target).update(before)


def select_tensorrt(*, rtx: bool) -> None:
    """What POLYGRAPHY_USE_TENSORRT_RTX does, after Polygraphy's modules have read it."""
    if rtx != config.USE_TENSORRT_RTX:
        config.USE_TENSORRT_RTX = rtx
        for name, module in list(sys.modules.items()):
            if name.startswith("polygraphy.") and type(vars(module).get("trt")).__name__ == "LazyModule":
                vars(module)["trt"] = lazy_import_trt()
