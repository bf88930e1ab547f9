"""Rewrites ONNX models that a compiler refuses or misreads. Only the names here are public.

They load on first use, since Polygraphy imports this package on every command.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyfix.api import Result, fix
    from polyfix.errors import PolyfixError, VerificationError
    from polyfix.report import Report

__all__ = ["PolyfixError", "Report", "Result", "VerificationError", "fix"]

_HOMES = {"PolyfixError": "errors", "Report": "report", "Result": "api", "VerificationError": "errors", "fix": "api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'polyfix' has no attribute '{name}'")
    return getattr(importlib.import_module(f"polyfix.{_HOMES[name]}"), name)
