"""Text that stands for something: the members of an enumeration, and names with wildcards."""

from __future__ import annotations

import enum
import fnmatch


class Word(str, enum.Enum):
    """Python 3.10 has no `enum.StrEnum`."""

    def __str__(self) -> str:
        return self.value


def fits(name: str, pattern: str) -> bool:
    """With the wildcards `*` and `?`. Brackets are common in the names of tensors, and stand for themselves."""
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))
