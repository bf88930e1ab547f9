"""All that touches Polygraphy. It loads on every `polygraphy` command, so it imports nothing heavy."""

from __future__ import annotations

from polygraphy.tools.args.base import BaseArgs

from polyfix.extension import internals
from polyfix.extension.check import Check
from polyfix.extension.comparing import CompareArgs
from polyfix.extension.convert import ConvertArgs
from polyfix.extension.qnn import QnnArgs
from polyfix.extension.raw import SaveRawArgs
from polyfix.extension.run import RunArgs
from polyfix.extension.sanitize import Sanitize


def register() -> list[BaseArgs]:
    """The entry point. Polygraphy calls it for `run`'s argument groups, before the other tools build their parsers."""
    internals.add_subtool("surgeon", Sanitize)
    internals.add_subtool("check", Check)
    internals.add_argument_group("convert", ConvertArgs)
    return [QnnArgs(), CompareArgs(), SaveRawArgs(), RunArgs()]
