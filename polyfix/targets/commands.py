"""Parts of the `polygraphy` commands that a summary suggests."""

from __future__ import annotations

from pathlib import Path


def file_argument(path: Path) -> str:
    """Written so that it cannot pass for a flag."""
    return "./" * str(path).startswith("-") + str(path)


def model_arguments(path: Path) -> list[str]:
    return [file_argument(path), *["--model-type", "onnx"] * (path.suffix != ".onnx")]
