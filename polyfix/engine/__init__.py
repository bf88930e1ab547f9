"""Applies the rules to a model until nothing changes."""

from polyfix.engine.rewriter import Rewriter

__all__ = ["Rewriter"]
