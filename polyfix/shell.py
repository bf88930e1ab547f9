"""Writes the commands that polyfix suggests so that the user's shell takes each word as it is."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable

IS_WINDOWS = os.name == "nt"


def quote(word: str) -> str:
    """On Windows, the characters that no quoting makes plain text in both cmd and PowerShell become `?`."""
    if not IS_WINDOWS:
        return shlex.quote(word)
    return word if re.fullmatch(r"[\w\\/-]+|--\w+=\w+", word) else '"{}"'.format(re.sub('["%$!`]', "?", word))


def join(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))
