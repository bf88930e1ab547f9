"""The base of enumerations whose members are printed and stored as their text."""

from __future__ import annotations

import enum


class Word(str, enum.Enum):
    """Python 3.10 has no `enum.StrEnum`."""

    def __str__(self) -> str:
        return self.value
