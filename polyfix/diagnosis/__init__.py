"""Finds out what stands between a model and a compiler, and keeps no fixed model."""

from polyfix.diagnosis.examination import Examination

__all__ = ["Examination"]
