"""What rules and passes are written with. docs/writing-rules.md is the guide."""

from polyfix.authoring.builder import Builder, Decline, NeedsOpset
from polyfix.authoring.registry import CALL, RULES, Change, Grade, Need, Rule, limited_by, model_pass, rule
from polyfix.authoring.site import Site, Walk
from polyfix.authoring.tensor import Tensor
from polyfix.authoring.workspace import Workspace

__all__ = [
    "CALL",
    "RULES",
    "Builder",
    "Change",
    "Decline",
    "Grade",
    "Need",
    "NeedsOpset",
    "Rule",
    "Site",
    "Tensor",
    "Walk",
    "Workspace",
    "limited_by",
    "model_pass",
    "rule",
]
