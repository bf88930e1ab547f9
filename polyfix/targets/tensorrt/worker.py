"""Parses and builds a model with TensorRT or TensorRT-RTX."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Sequence
from typing import Any

from polyfix.targets.tensorrt.rtx_name import supply_unversioned_name

OUR_PLUGINS = ["NonZero"]
OUR_PLUGINS += [f"Polyfix{name}" for name in ("NonMaxSuppression", "ScatterElements", "ScatterND", "TopK", "Unique")]

_errors: list[str] = []
_contents: list[str] = []  # what the log says of the engine


@functools.cache
def _compiler(module: str) -> tuple[Any, Any, Any]:
    trt: Any = importlib.import_module(module)

    class Log(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity <= trt.ILogger.ERROR:
                _errors.append(message)
            elif message.startswith(("Layers:", "Total ")):
                _contents.append(message)

    log = Log()
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(log, "")
    try:
        return trt, log, trt.Builder(log)
    except TypeError:  # how the bindings report a builder that could not be made
        raise RuntimeError(_errors[0] if _errors else "no builder could be created") from None


def start(module: str, libraries: Sequence[str] = ()) -> None:
    _compiler(module)
    if libraries:
        list_plugins(module, libraries)


def list_plugins(module: str | None, libraries: Sequence[str]) -> set[tuple[str, str, str]]:
    """Load the libraries, and give each plugin's name, version and namespace.

    With no TensorRT to ask, only polyfix's own library can be recognized.
    """
    trt: Any = module and importlib.import_module(module)
    if module == "tensorrt_rtx":
        supply_unversioned_name()
    if hasattr(trt, "init_libnvinfer_plugins"):
        trt.init_libnvinfer_plugins(None, "")

    def registered() -> set[tuple[str, str, str]]:
        registry = trt.get_plugin_registry()
        creators = registry.all_creators if hasattr(registry, "all_creators") else registry.plugin_creator_list
        return {(creator.name, creator.plugin_version, creator.plugin_namespace) for creator in creators}

    found = registered() if trt else set()
    for path in libraries:
        library = ctypes.CDLL(path)
        is_ours = hasattr(library, "polyfix_register_plugins")
        if hasattr(library, "polyfix_nonzero") and not is_ours:
            raise RuntimeError(f"'{path}' was built without TensorRT's headers, so it has kernels and no plugins")
        if not trt:
            found.update((name, "1", "") for name in OUR_PLUGINS if is_ours)
            continue
        if registered() == found and hasattr(library, "getCreators") and not is_ours:  # it does not register itself
            trt.get_plugin_registry().load_library(path)
        found = registered()
    return found


def compile_model(
    module: str, path: str, profiles: list[dict[str, Any]] | None, weak: Sequence[str] | None = None
) -> list[tuple[int | None, str, str]]:
    """The errors, each with its node's index and name where known. Without profiles the model is only parsed.

    A profile is the `Ranges` of `verify/compiler.py`. The network is strongly typed, unless `weak` lists the
    builder's precision flags.
    """
    trt, log, builder = _compiler(module)
    _errors.clear()
    _contents.clear()
    flags = trt.NetworkDefinitionCreationFlag
    is_rtx = module == "tensorrt_rtx"
    network = builder.create_network(1 << int(flags.STRONGLY_TYPED if weak is None else flags.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, log)
    if not parser.parse_from_file(path):
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        named = [(error.node(), getattr(error, "node_name", str)(), error.desc()) for error in errors]
        return named or [(None, "", _errors[0] if _errors else "The parser gave no reason.")]
    if profiles is None:
        return []
    config = builder.create_builder_config()
    for name in weak or ():
        config.set_flag(getattr(trt.BuilderFlag, name))
    for ranges in profiles:
        config.add_optimization_profile(_profile(builder, network, ranges))
    if is_rtx:  # naming an architecture lets it build without a GPU
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM89, 0)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # so the log lists the kernels
    elif hasattr(config, "builder_optimization_level"):  # from 8.6 on
        config.builder_optimization_level = 0
    if builder.build_serialized_network(network, config) is None:
        return [(None, "", _errors[0] if _errors else "The builder gave no reason.")]
    return []


def build_log() -> str:
    """The lines on kernels and memory, from the last build."""
    return "\n".join(_contents)


def _profile(builder: Any, network: Any, ranges: dict[str, Any]) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        shapes, contents = ranges[tensor.name]
        if tensor.is_shape_tensor and contents is not None:
            profile.set_shape_input(tensor.name, *contents)
        else:
            profile.set_shape(tensor.name, *shapes)
    return profile
