"""Imports a package's modules so that their decorators run; a new module needs no entry in a list."""

from __future__ import annotations

import importlib
import pkgutil


def import_modules(package: str) -> None:
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
