"""`polyfix-build-plugins`: builds the CUDA plugins from the sources that ship with the package."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent


def sources() -> Path:
    """In the package once installed, and beside it in a checkout."""
    shipped = _PACKAGE / "plugin_sources"
    return shipped if shipped.is_dir() else _PACKAGE.parent / "plugins"


def main() -> None:
    parser = argparse.ArgumentParser(description="Build libpolyfix_plugins.so. Needs CMake and the CUDA toolkit.")
    parser.add_argument("tensorrt_root", type=Path, help="the folder with TensorRT's include/ below it, 10.x or 11.x")
    parser.add_argument("-o", "--output", type=Path, default=Path("polyfix-plugins"), help="default: polyfix-plugins/")
    parser.add_argument("--architectures", default="", help="such as 89, '80;90' or native. Default: sm_75 to sm_120")
    args = parser.parse_args()
    if not any(args.tensorrt_root.glob("include/**/NvInferRuntime.h")):
        sys.exit(f"'{args.tensorrt_root}' has no include/NvInferRuntime.h. TensorRT's pip packages carry no headers.")
    if shutil.which("cmake") is None:
        sys.exit("CMake is not installed.")
    settings = [f"-DTensorRT_ROOT={args.tensorrt_root.resolve()}", f"-DPOLYFIX_ARCHITECTURES={args.architectures}"]
    folder = args.output.resolve()
    for step in (["-S", str(sources()), "-B", str(folder), *settings], ["--build", str(folder), f"-j{os.cpu_count()}"]):
        if subprocess.run(["cmake", *step], check=False).returncode:
            sys.exit("The build failed; CMake's messages above say why.")
    print(f"Pass this to polygraphy: --plugins {folder / 'libpolyfix_plugins.so'}")
