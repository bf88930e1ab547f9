"""What has to happen before Polygraphy's `LoadPlugins`."""

from __future__ import annotations

import importlib

from polygraphy import config

from polyfix.targets.tensorrt.rtx_name import supply_unversioned_name


def prepare_for_plugins() -> None:
    """Load TensorRT now: Polygraphy opens a plugin library first, which then finds no registry to join."""
    importlib.import_module("tensorrt_rtx" if config.USE_TENSORRT_RTX else "tensorrt")
    if config.USE_TENSORRT_RTX:
        supply_unversioned_name()
