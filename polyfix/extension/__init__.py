"""All that touches Polygraphy. It loads on every `polygraphy` command, so it imports nothing heavy."""

from __future__ import annotations

from polygraphy.tools.args.base import BaseArgs
from polygraphy.tools.base import Tool

from polyfix.extension.sanitize import Sanitize


def register() -> list[BaseArgs]:
    """The entry point. Polygraphy calls it for `run`'s argument groups, before the other tools build their parsers."""
    _add_subtool("surgeon", Sanitize)
    return []


def _add_subtool(name: str, subtool: type[Tool]) -> None:
    from polygraphy.tools.registry import TOOL_REGISTRY

    for tool in TOOL_REGISTRY:
        if tool.name == name:

            def with_ours(tool: Tool = tool) -> tuple[str, list[Tool]]:
                title, stock = type(tool).get_subtools_impl(tool)
                return title, [*stock, subtool()]

            tool.get_subtools_impl = with_ours
