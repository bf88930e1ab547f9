"""The outcome of one comparison."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Comparison:
    """True if the two agree. `causes` are the likely reasons why they do not."""

    ok: bool
    summary: str
    details: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.ok

    def lines(self) -> list[str]:
        return [self.summary, *self.details, *(f"Likely cause: {cause}" for cause in self.causes)]

    def __str__(self) -> str:
        return "\n".join(self.lines())
