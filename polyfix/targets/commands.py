"""Parts of the `polygraphy` commands that a summary suggests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from polyfix.ir.profile import Profile


def file_argument(path: Path) -> str:
    """Written so that it cannot pass for a flag."""
    return "./" * str(path).startswith("-") + str(path)


def model_arguments(path: Path) -> list[str]:
    return [file_argument(path), *["--model-type", "onnx"] * (path.suffix != ".onnx")]


def profile_arguments(profiles: Sequence[Profile]) -> Iterator[str]:
    for profile in filter(None, profiles):
        for index, end in enumerate(("min", "opt", "max")):
            yield f"--trt-{end}-shapes"
            yield from (f"{name}:[{','.join(map(str, three[index]))}]" for name, three in profile.items())
