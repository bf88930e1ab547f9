"""Builds plugins/ for the tests."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LIBRARY = "libpolyfix_plugins.so"

needs_compiler = pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and cmake")
needs_headers = pytest.mark.skipif(
    not os.environ.get("TensorRT_ROOT"),  # noqa: SIM112 (CMake's spelling)
    reason="set TensorRT_ROOT to a folder with TensorRT's include/ below it",
)


def run(*command, **environment: str) -> str:
    """The command's output. It must succeed."""
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert result.returncode == 0, f"{command[0]} exited with {result.returncode}:\n{result.stdout[-8000:]}"
    return result.stdout


def build(source: Path, folder: Path, *options: str) -> Path:
    """CMake takes TensorRT_ROOT from the environment."""
    run("cmake", "-S", source, "-B", folder, *options)
    run("cmake", "--build", folder)
    return folder
