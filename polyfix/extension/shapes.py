"""The flags that give the inputs' sizes, in Polygraphy's spelling, in trtexec's, and by the dimensions' names."""

from __future__ import annotations

import argparse
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from polygraphy.logger import G_LOGGER
from polygraphy.tools.args.base import BaseArgs

from polyfix.words import fits

_ENDS = {"min": "least", "opt": "usual", "max": "greatest"}
# x:[1,3,224] or x:1x3x224, up to a comma or the end. A name may hold colons, and trtexec lets it be quoted.
_SHAPE = re.compile(
    r"""\s*(['"]?)(?P<name>.+?)\1\s*:\s*(?:\[(?P<list>[^][]*)]|(?P<word>[-\dxX\s]+|scalar))\s*(?:,\s*|$)""", re.DOTALL
)
_DIM = re.compile(r"\s*(?P<name>[^=]+?)\s*=\s*(?P<sizes>\d+(?:\s*:\s*\d+){0,2})\s*(?:,\s*|$)")


class ShapeArgs(BaseArgs):
    """
    Input Shapes: the sizes that the model must work for. The names of inputs take the wildcards * and ?.
    """

    def add_parser_args_impl(self) -> None:
        def add(flag: str, metavar: str, description: str, nargs: Any = "+") -> None:
            self.group.add_argument(flag, metavar=metavar, action="extend", nargs=nargs, default=[], help=description)

        for end, word in _ENDS.items():
            about = f"The {word} shapes of the profile. Dimensions stay dynamic. Name an input once for each profile"
            add(f"--trt-{end}-shapes", "NAME:[D0,D1,...]", about)
        for end, word in _ENDS.items():
            add(f"--{end}Shapes", "NAME:D0xD1,...", f"The {word} shapes of the profile, as trtexec takes them", 1)
        add("--dim", "NAME=MIN:OPT:MAX", "The sizes of a named dimension on all inputs. NAME=N makes it static")
        add("--override-input-shapes", "NAME:[D0,D1,...]", "Make these inputs static")

    def parse_impl(self, args: argparse.Namespace) -> None:
        self.options: dict[str, Any] = {
            "profile": _profiles(args),
            "dims": _dims(args.dim),
            "input_shapes": dict(_shapes(args.override_input_shapes)),
        }


def _items(pattern: re.Pattern[str], arguments: Iterable[str], what: str, how: str) -> Iterator[re.Match[str]]:
    for argument in arguments:
        start = 0
        while start < len(argument) or not argument:
            if not (match := pattern.match(argument, start)):
                G_LOGGER.critical(f"Cannot read the {what} {argument[start:]!r}. Write {how}.")
            assert match is not None
            yield match
            start = match.end()


def _shapes(arguments: Iterable[str]) -> Iterator[tuple[str, list[Any]]]:
    """What is no number stays text, for the message that names it."""
    for match in _items(_SHAPE, arguments, "shape", "NAME:[D0,D1,...], as in x:[1,3,224,224], or x:1x3x224x224"):
        words = re.split("[xX]", match["word"].removeprefix("scalar")) if match["word"] else match["list"].split(",")
        sizes = filter(None, map(str.strip, words))
        yield match["name"], [int(size) if re.fullmatch(r"-?\d{1,20}", size) else size for size in sizes]


def _dims(arguments: Iterable[str]) -> dict[str, int | list[int]]:
    dims: dict[str, int | list[int]] = {}
    for match in _items(_DIM, arguments, "dimension", "NAME=MIN:OPT:MAX, as in batch=1:4:8, or NAME=N"):
        name, sizes = match["name"], [int(size[:20]) for size in match["sizes"].split(":")]
        given = sizes[0] if len(sizes) == 1 else [*sizes[:2], sizes[-1]]
        if dims.setdefault(name, given) != given:
            G_LOGGER.critical(f"--dim gives '{name}' twice, with other sizes.")
    return dims


def _profiles(args: argparse.Namespace) -> list[dict[str, list[Any]]]:
    """The first shape that a flag gives an input is for the first profile, the second for the second, and so on."""
    profiles: dict[int, dict[str, dict[str, list[Any]]]] = defaultdict(dict)
    for end in _ENDS:
        mentions: dict[str, int] = defaultdict(int)
        for name, shape in _shapes([*getattr(args, f"trt_{end}_shapes"), *getattr(args, f"{end}Shapes")]):
            profiles[mentions[name]].setdefault(name, {})[end] = shape
            mentions[name] += 1
    for each in profiles.values():  # an input that one flag names takes its other shapes from a pattern
        for name, pattern in itertools.permutations(each, 2):
            if fits(name, pattern):
                each[name] = each[pattern] | each[name]
    trtexec_ends = [end for end in _ENDS if getattr(args, f"{end}Shapes")]
    return [{name: _three(name, ends, trtexec_ends) for name, ends in each.items()} for each in profiles.values()]


def _three(name: str, ends: dict[str, list[Any]], trtexec_ends: list[str]) -> list[Any]:
    """As in trtexec, a flag of its own that is left out takes the shapes of the nearest one that is given."""
    if missing := [end for end in trtexec_ends if end not in ends]:
        G_LOGGER.critical(f"'{name}' is in --{next(iter(ends))}Shapes and not in --{missing[0]}Shapes.")
    if not trtexec_ends and not {"min", "max"} <= ends.keys():
        G_LOGGER.critical(f"The profile of '{name}' needs both --trt-min-shapes and --trt-max-shapes.")
    usual = next(ends[end] for end in ("opt", "max", "min") if end in ends)
    return [ends.get("min", usual), usual, ends.get("max", usual)]
