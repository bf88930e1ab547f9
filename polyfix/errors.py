"""The error that polyfix raises on purpose. Its message is written for the user."""

from __future__ import annotations


class PolyfixError(Exception):
    """Bad input: the model, an option or the output path. Nothing was written."""


def brief(error: object, limit: int = 400) -> str:
    """Another library's message on one line of bounded length."""
    text = " ".join(str(error).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
