"""What each compiler refuses or misreads, as data by version."""

from polyfix.discovery import import_modules
from polyfix.targets.limits import ANY, LIMITS, Finding, Limit, Limits, Refusal, limit
from polyfix.targets.versions import Target, choose_target

__all__ = ["ANY", "LIMITS", "Finding", "Limit", "Limits", "Refusal", "Target", "choose_target", "limit"]

import_modules(__name__)
