"""What a run found, did and checked, and its renderings."""

from polyfix.report.record import Blocker, Check, Fix, Outcome, Report

__all__ = ["Blocker", "Check", "Fix", "Outcome", "Report"]
