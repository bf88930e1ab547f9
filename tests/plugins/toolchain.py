"""Builds plugins/ for the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LIBRARY = "libpolyfix_plugins.so"
BUILD_PLUGINS = Path(sys.executable).with_name("polyfix-build-plugins")
HEADERS = os.environ.get("TensorRT_ROOT")  # noqa: SIM112 (CMake's spelling)

needs_compiler = pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and cmake")
needs_headers = pytest.mark.skipif(
    not HEADERS, reason="set TensorRT_ROOT to a folder with TensorRT's include/ below it"
)


def run(*command, **environment: str) -> str:
    """The command's output. It must succeed."""
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert result.returncode == 0, f"{command[0]} exited with {result.returncode}:\n{result.stdout[-8000:]}"
    return result.stdout
