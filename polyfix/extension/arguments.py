"""Command-line options, and their translation to the arguments of `polyfix.fix`."""

from __future__ import annotations

import argparse
import functools
import json
import os
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

from polygraphy.exception import PolygraphyException
from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import DataLoaderArgs
from polygraphy.tools.args.base import BaseArgs


class FixArgs(BaseArgs):
    """
    Fixing: what to fix the model for, and how to check the result.
    """

    def __init__(self, prefix: str = "") -> None:
        """On Polygraphy's own tools, which have a `--plugins` already, every flag takes a `prefix`."""
        super().__init__()
        self._prefix = prefix

    def _add(self, name: str, **settings: Any) -> None:
        self.group.add_argument(f"--{self._prefix}{name}", **settings)

    def add_parser_args_impl(self) -> None:
        add = self._add
        add(
            "target",
            metavar="TARGET",
            help="trt8.5, trt8.6, trt10.N, trt11.N, jetpack5, jetpack6, trt-rtx or qnn-htp. "
            "Default: the installed TensorRT, else the newest known",
        )
        add(
            "freeze-input",
            metavar="NAME:VALUE",
            action="append",
            default=[],
            help="Turn an input into a constant, as in sr:16000 or flag:[true]. Repeatable",
        )
        add("enable", metavar="RULE", action="append", default=[], help="Switch an opt-in rule on. Repeatable")
        add("disable", metavar="RULE", action="append", default=[], help="Switch a rule off. Repeatable")
        add("no-bool", action="store_true", help="Leave no boolean tensor in the model")
        add("fp16", action="store_true", help="Convert the model to FP16 wherever that is safe")
        add(
            "fp16-io",
            metavar="NAME",
            action="extend",
            nargs="*",
            help="As --fp16, with these inputs and outputs in FP16 too, as in 'past*'. Default: all float ones",
        )
        add(
            "fixed-outputs",
            metavar="N",
            type=int,
            help="Pad each output whose length follows the data to N rows, and add an output NAME_count for its length",
        )
        add(
            "load",
            metavar="SCRIPT",
            action="append",
            default=[],
            help="Run this Python file first, so that it registers rules or operators of your own. Repeatable",
        )
        if not self._prefix:
            add(
                "plugins",
                metavar="LIB",
                action="extend",
                nargs="+",
                default=[],
                help="TensorRT plugin libraries that the fixed model may use",
            )
        add(
            "check",
            choices=["none", "parse", "build"],
            default=None if self._prefix else "build",
            help="How far the target's real compiler confirms the result, if it is installed. Default: build"
            + (", unless the command itself compiles the model" if self._prefix else ""),
        )
        add("no-verify", action="store_true", help="Do not compare the outputs of the original and the fixed model")
        add(
            "timeout",
            metavar="SECONDS",
            type=float,
            default=1800,
            help="The time limit for each run of the model and for the compiler. Default: 1800",
        )

    def parse_impl(self, args: argparse.Namespace) -> None:
        def given(name: str) -> Any:
            return getattr(args, (self._prefix + name).replace("-", "_"))

        self.scripts: list[str] = given("load")
        self.options: dict[str, Any] = {
            "target": given("target"),
            "freeze": dict(map(_frozen, given("freeze-input"))),
            "enable": given("enable"),
            "disable": given("disable"),
            "no_bool": given("no-bool"),
            "fp16": given("fp16") or given("fp16-io") is not None,
            "fp16_io": given("fp16-io") or given("fp16-io") is not None,
            "fixed_outputs": given("fixed-outputs"),
            "plugins": getattr(args, "plugins", None) or [],
            "check": given("check"),
            "verify": not given("no-verify"),
            "timeout": given("timeout"),
        }
        if not self._prefix:
            load_scripts(self.scripts)


def load_scripts(paths: Iterable[str]) -> None:
    """Run the user's files, each once in a process, since a rule cannot be registered twice."""
    for path in paths:
        try:
            _run_script(os.path.realpath(path))
        except Exception as error:  # from the user's file
            G_LOGGER.critical(f"Cannot load the script '{path}': {type(error).__name__}: {error}")


@functools.cache
def _run_script(path: str) -> None:
    name = f"polyfix_script_{_run_script.cache_info().misses}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), vars(module))


def _frozen(argument: str) -> tuple[str, Any]:
    name, _, value = argument.rpartition(":")
    try:
        parsed = json.loads(re.sub(r"[^][,\s]+", lambda word: _as_json(word[0]), value.lower()))
    except ValueError:
        name = ""
    if not name:
        G_LOGGER.critical(f"Cannot read --freeze-input {argument!r}. Write NAME:VALUE, as in sr:16000 or flag:[true].")
    return name, parsed


def _as_json(word: str) -> str:
    """JSON lacks `.5`, `+3` and `inf`."""
    if word in ("true", "false"):
        return word
    return json.dumps(int(word) if word.lstrip("+-").isdigit() else float(word))


def data_options(loader: DataLoaderArgs) -> dict[str, Any]:
    """Polygraphy's data-loader flags: either the data itself, or how to make it up."""
    if loader.is_using_random_data():
        return {"value_ranges": loader.val_range or {}, "seed": loader.seed or 0, "iterations": loader.iterations or 1}
    if loader.load_inputs_paths:
        return {"data": list(loader.load_inputs_paths)}
    try:
        return {"data": list(loader.get_data_loader())}
    except PolygraphyException:
        raise
    except Exception as error:  # from the user's script
        return G_LOGGER.critical(f"Cannot load the input data: {type(error).__name__}: {error}")
