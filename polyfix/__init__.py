"""Rewrites ONNX models that a compiler refuses or misreads. Only the names here are public.

They load on first use, since Polygraphy imports this package on every command.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyfix.api import Result as Result
    from polyfix.api import diagnose as diagnose
    from polyfix.api import fix as fix
    from polyfix.authoring import Grade as Grade
    from polyfix.authoring import Site as Site
    from polyfix.authoring import Tensor as Tensor
    from polyfix.authoring import rule as rule
    from polyfix.errors import PolyfixError as PolyfixError
    from polyfix.facts import NodeView as NodeView
    from polyfix.report import Report as Report
    from polyfix.targets.catalog import limit as limit
    from polyfix.verify.comparison import VerificationError as VerificationError
    from polyfix.verify.own_operators import TensorType as TensorType
    from polyfix.verify.own_operators import register_operator as register_operator

_NAMES = {
    "api": ["Result", "diagnose", "fix"],
    "authoring": ["Grade", "Site", "Tensor", "rule"],
    "verify.own_operators": ["TensorType", "register_operator"],
    "errors": ["PolyfixError"],
    "verify.comparison": ["VerificationError"],
    "facts": ["NodeView"],
    "report": ["Report"],
    "targets.catalog": ["limit"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'polyfix' has no attribute '{name}'")
    return getattr(importlib.import_module(f"polyfix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
