"""Loads plugin libraries in a child process to see what they hold, and says how to build with them."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from polyfix import graphs
from polyfix.authoring import Workspace
from polyfix.checks.child import Child, ChildError
from polyfix.errors import PolyfixError
from polyfix.options import Options
from polyfix.progress import Progress
from polyfix.report import Check, Outcome
from polyfix.targets import Target
from polyfix.targets.plugins import Plugin
from polyfix.targets.versions import installed

MODULES = {"trt": "tensorrt", "rtx": "tensorrt_rtx"}
RTX_LIBRARY = "libtensorrt_rtx.so"


def libraries(options: Options) -> list[str]:
    return [os.path.abspath(path) for path in options.plugins]


def link_rtx_library(folder: Path) -> dict[str, str]:
    """The environment in which TensorRT-RTX takes plugins.

    It aborts on one unless its unversioned name is on the loader's path, and its wheel lacks that name.
    """
    spec = importlib.util.find_spec("tensorrt_rtx_libs")
    if spec is None or spec.origin is None:
        return {}
    (folder / RTX_LIBRARY).unlink(missing_ok=True)
    (folder / RTX_LIBRARY).symlink_to(Path(spec.origin).with_name(f"{RTX_LIBRARY}.1"))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))}


@contextlib.contextmanager
def tensorrt_child(options: Options, progress: Progress) -> Iterator[Child]:
    with tempfile.TemporaryDirectory(prefix="polyfix-") as folder:
        environment = link_rtx_library(Path(folder)) if options.plugins else {}
        with Child("tensorrt", options.timeout, progress, environment) as child:
            yield child


def loaded_plugins(target: Target, options: Options, progress: Progress) -> list[Plugin]:
    if not options.plugins:
        return []
    if target.family not in MODULES:
        raise PolyfixError(f"--plugins takes TensorRT plugins, and the target is {target}.")
    for path in options.plugins:
        if not os.path.isfile(path):
            raise PolyfixError(f"The plugin library '{path}' does not exist.")
    module = next((MODULES[family] for family in (target.family, *MODULES) if installed(family)), None)
    with tensorrt_child(options, progress) as child:
        try:
            return [Plugin(*found) for found in child.call("list_plugins", module, libraries(options))]
        except ChildError as error:
            raise PolyfixError(f"Cannot load the plugin libraries: {error}") from None


def usage(work: Workspace, output: Path) -> Check:
    """Which plugins the fixed model needs, and the command that builds it with them."""
    functions = work.model.functions
    used = {work.plugins.match(n, is_call=n.op_identifier() in functions) for n in graphs.walk(work.model.graph)}
    if not (names := sorted(map(str, filter(None, used)))):
        return Check("plugins", Outcome.PASSED, "The libraries load, and the model needs none of their plugins.")
    command = ["trtexec", f"--onnx={output}", *(f"--staticPlugins={path}" for path in libraries(work.options))]
    for profile in work.profiles[:1]:
        for index, flag in enumerate(("minShapes", "optShapes", "maxShapes") if profile else ()):
            shapes = [f"{_quoted(name)}:{'x'.join(map(str, three[index]))}" for name, three in profile.items()]
            command.append(f"--{flag}={','.join(shapes)}")
    return Check("plugins", Outcome.PASSED, f"Nodes match {', '.join(names)}. Build with: {shlex.join(command)}")


def _quoted(name: str) -> str:
    return f"'{name}'" if ":" in name else name
