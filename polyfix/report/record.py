"""The report as plain data."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Fix:
    """One rewrite. `node` names the node of the original model, or the tensor, that it was made for."""

    rule: str
    grade: str
    node: str
    operator: str = ""
    detail: str = ""
    was_misread: bool = False


@dataclass(frozen=True, slots=True)
class Blocker:
    """Something that the target still refuses or misreads."""

    limit: str
    cause: str
    node: str
    operator: str = ""
    detail: str = ""
    advice: str = ""
    declined: tuple[str, ...] = ()
    misread: bool = False


class Outcome(enum.StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"


@dataclass(frozen=True, slots=True)
class Check:
    """`name` is "checker", "original", "outputs" or "compiler"."""

    name: str
    outcome: Outcome
    detail: str


@dataclass
class Report:
    target: str
    fixes: list[Fix] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    rules: dict[str, str] = field(default_factory=dict)
    nodes_before: int = 0
    nodes_after: int = 0
    bytes_before: int = 0
    bytes_after: int = 0

    @property
    def ok(self) -> bool:
        """No blocker is left, and each check that ran passed."""
        return not self.blockers and all(check.outcome != Outcome.FAILED for check in self.checks)
