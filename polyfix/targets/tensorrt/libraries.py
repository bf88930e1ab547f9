"""Loads plugin libraries in a child process to see what they hold."""

from __future__ import annotations

import os

from polyfix.authoring import Workspace
from polyfix.errors import PolyfixError
from polyfix.ir import graphs
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Check, Outcome
from polyfix.targets.tensorrt.plugins import Plugin, Registry
from polyfix.verify.child import Child, ChildError

TENSORRT_WORKER = "polyfix.targets.tensorrt.worker"


def libraries(options: Options) -> list[str]:
    return [os.path.abspath(path) for path in options.plugins]


def list_plugins(module: str | None, options: Options, progress: Progress) -> list[Plugin]:
    """`module` is that of an installed TensorRT, if there is one."""
    for path in options.plugins:
        if not os.path.isfile(path):
            raise PolyfixError(f"The plugin library '{path}' does not exist.")
    with Child(TENSORRT_WORKER, options.timeout, progress) as child:
        try:
            return [Plugin(*found) for found in child.call("list_plugins", module, libraries(options))]
        except ChildError as error:
            raise PolyfixError(f"Cannot load the plugin libraries: {error}") from None


def usage(plugins: Registry, work: Workspace) -> Check:
    """Which plugins the fixed model needs."""
    used = {plugins.match(node, work.model) for node in graphs.walk(work.model.graph)}
    if not (names := sorted(map(str, filter(None, used)))):
        return Check("plugins", Outcome.PASSED, "The libraries load, and the model needs none of their plugins.")
    return Check("plugins", Outcome.PASSED, f"Nodes match {', '.join(names)}.")
