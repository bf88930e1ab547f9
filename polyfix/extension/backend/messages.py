"""polyfix's messages as Polygraphy's `run` and `convert` show them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from polygraphy.logger import G_LOGGER

from polyfix.errors import PolyfixError
from polyfix.report.terminal import COMMAND_LABELS, printable

_PREFIXED = re.compile(
    r"(?<![\w-])--(target|freeze-input|enable|disable|no-bool|fp16|fp16-io|fixed-outputs"
    r"|check|no-verify|timeout|report)(?![\w-])"
)


def reworded(text: str) -> str:
    """With polyfix's flags under the names that they have here. The next commands are other tools', and stay."""
    return "\n".join(
        printable(line if line.startswith(COMMAND_LABELS) else _renamed(line)) for line in text.split("\n")
    )


def _renamed(line: str) -> str:
    line = _PREFIXED.sub(r"--polyfix-\1", line).replace("--override-input-shapes", "--input-shapes")
    return line.replace("Not confirmed: --polyfix-check none.", "Left to the step that takes the model.")


@contextlib.contextmanager
def polygraphy_errors() -> Iterator[None]:
    """Polygraphy shows a traceback for any error but its own."""
    try:
        yield
    except PolyfixError as error:
        G_LOGGER.critical(reworded(str(error)))
