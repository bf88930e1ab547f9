"""The fixes made so far."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import replace

from polyfix.authoring import Grade, Rule
from polyfix.report import Fix
from polyfix.report.record import Kept
from polyfix.rewrite.pictures import Camera


class Journal:
    """`fuel` caps the number of fixes. Replaying a run with less of it is how a faulty fix is found."""

    def __init__(self, fuel: float = math.inf, camera: Camera | None = None) -> None:
        self.camera = camera
        self.fixes: list[Fix] = []
        self.kept: list[Kept] = []
        self.relies_on_profile = False
        self.tolerances: dict[str, float] = {}  # the error bounds of the rules, by the node of the original
        self._fuel = fuel

    def __len__(self) -> int:
        return len(self.fixes)

    @property
    def has_fuel(self) -> bool:
        return len(self.fixes) < self._fuel

    def add_cost(self, places: Container[tuple[str, str]], cost: str) -> None:
        """A further reason why some fixes may run slower. They are given by their rule and their node."""
        for index, fix in enumerate(self.fixes):
            if (fix.rule, fix.node) in places:
                self.fixes[index] = replace(
                    fix, cost=f"{fix.cost} {cost}".strip(), detail=f"{fix.detail} {cost}".strip()
                )

    def record(
        self,
        rule: Rule,
        subject: str,
        operator: str = "",
        detail: str = "",
        grade: Grade | None = None,
        on_profile: bool = False,
        misread: bool = False,
        others: Iterable[str] = (),
        cost: str = "",
    ) -> None:
        """`others` are the further nodes that the fix changed."""
        grade = grade or rule.grade
        for name in (subject, *others) if rule.tolerance and grade is not Grade.EXACT else ():
            self.tolerances[name] = max(rule.tolerance, self.tolerances.get(name, 0))
        self.relies_on_profile |= (is_bound := on_profile or grade is Grade.PROFILE)
        if on_profile and grade is Grade.EXACT:
            grade = Grade.PROFILE
        elif on_profile:
            detail = f"{detail} Holds within the profile.".strip()
        if grade is Grade.ROUNDING and rule.tolerance:
            detail = f"{detail} Relative error at most {rule.tolerance:g}.".strip()
        cost = cost or rule.cost
        detail = f"{cost} {detail}".strip()
        self.fixes.append(Fix(rule.name, grade.value, subject, operator, detail, misread, is_bound, cost, rule.tidying))
