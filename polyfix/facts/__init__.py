"""What is provably known of each value: type, shape, bounds and content. Unknown stays unknown."""

from polyfix.facts.fact import Fact, Unknown
from polyfix.facts.inference import Inference
from polyfix.facts.symbolic import Dim, Sym
from polyfix.facts.view import Facts, NodeView

__all__ = ["Dim", "Fact", "Facts", "Inference", "NodeView", "Sym", "Unknown"]
