"""The errors that polyfix raises on purpose. Their messages are written for the user."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyfix.report import Report


class PolyfixError(Exception):
    """Bad input: the model, an option or the output path. Nothing was written."""


class VerificationError(PolyfixError):
    """The fixed model does not compute what the original does. Nothing was written."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


def brief(error: object, limit: int = 400) -> str:
    """Another library's message on one line of bounded length."""
    text = " ".join(str(error).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
