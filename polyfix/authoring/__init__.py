"""What rules are written with. docs/writing-rules.md is the guide."""

from polyfix.authoring.builder import Builder, Decline, NeedsOpset
from polyfix.authoring.registry import RULES, Grade, Rule, Stage, model_rule, rule
from polyfix.authoring.site import Site
from polyfix.authoring.tensor import Tensor
from polyfix.authoring.workspace import Change, Workspace

__all__ = [
    "RULES",
    "Builder",
    "Change",
    "Decline",
    "Grade",
    "NeedsOpset",
    "Rule",
    "Site",
    "Stage",
    "Tensor",
    "Workspace",
    "model_rule",
    "rule",
]
