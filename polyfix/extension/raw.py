"""`polygraphy run --polyfix-save-raw`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args import ComparatorRunArgs, DataLoaderArgs
from polygraphy.tools.args.base import BaseArgs
from polygraphy.tools.script import Script

from polyfix.extension.flag import invoke

RAW_RUNNER = "polyfix-raw"  # the start of the option of each runner that replays files


class SaveRawArgs(BaseArgs):
    """
    polyfix Files For A Device: the inputs as qnn-net-run takes them, and the outputs to expect.
    """

    def add_parser_args_impl(self) -> None:
        self.group.add_argument(
            "--polyfix-save-raw",
            metavar="DIR",
            help="Write the inputs as .raw files with an input_list.txt, and each runner's outputs to DIR/RUNNER",
        )

    def parse_impl(self, args: argparse.Namespace) -> None:
        self.folder = None if args.polyfix_save_raw is None else Path(args.polyfix_save_raw).expanduser()
        if self.folder is None:
            return
        if not args.runners:
            G_LOGGER.critical("--polyfix-save-raw needs a runner, such as --onnxrt or --qnn.")
        if self.folder.exists() and not self.folder.is_dir():
            G_LOGGER.critical(f"--polyfix-save-raw needs a folder, and '{self.folder}' is a file.")
        written = [(self.folder / name).resolve() for name in ("input_list.txt", *args.runners)]
        replayed = [path for paths in args.polyfix_raw or () for path in paths]
        for path in (*self.arg_groups[DataLoaderArgs].load_inputs_paths, *replayed):
            if any(Path(path).resolve().is_relative_to(each) for each in written):
                G_LOGGER.critical(f"--polyfix-save-raw would overwrite '{path}', which this command reads.")

    def wrap(self, script: Script, option: str, runner: Any) -> Any:
        if self.folder is None or option.startswith(RAW_RUNNER):
            return runner
        listing = str(self.folder / "input_list.txt") if len(script.runners) == 1 else None
        warm_up = self.arg_groups[ComparatorRunArgs].warm_up
        return invoke(script, "SavingRunner", runner, str(self.folder / option), input_list=listing, warm_up=warm_up)
