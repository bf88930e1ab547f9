"""`polyfix-build-plugins`: builds the CUDA plugins from the sources that ship with the package."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parent
_HEADER = "NvInferRuntime.h"
# NVIDIA's Debian and RPM packages, and so JetPack and the containers, install below /usr. The rest are archives.
_ROOTS = ("usr", "usr/local/tensorrt", "usr/local/TensorRT*", "opt/tensorrt", "opt/TensorRT*")
_BELOW_ROOT = (f"include/{_HEADER}", f"include/*-linux-gnu/{_HEADER}", _HEADER)
_CUDA_TOOLS = "/usr/local/cuda/bin"  # JetPack does not put it on the path
_WHERE_TO_GET = (
    "Install NVIDIA's package libnvinfer-headers-dev, or clone https://github.com/NVIDIA/TensorRT and pass that folder."
)


def sources() -> Path:
    """In the package once installed, and beside it in a checkout."""
    shipped = _PACKAGE / "plugin_sources"
    return shipped if shipped.is_dir() else _PACKAGE.parent / "plugins"


def find_headers(given: Path | None, system: Path = Path("/")) -> Path:
    """The folder with the headers of TensorRT 10 or later: below `given`, or else where `system` has them."""
    roots = [given] if given else [root for pattern in _ROOTS for root in sorted(system.glob(pattern))]
    found = [header for root in roots for pattern in _BELOW_ROOT for header in sorted(root.glob(pattern))]
    for header in found:
        if b"IPluginV3" in header.read_bytes():
            return header.parent
    if found:
        sys.exit(f"The headers in '{found[0].parent}' are older than TensorRT 10, which the plugins need to run.")
    if given:
        sys.exit(f"'{given}' has no include/{_HEADER}. {_WHERE_TO_GET}")
    sys.exit(f"Cannot find TensorRT's headers, which its pip packages do not carry. {_WHERE_TO_GET}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Build libpolyfix_plugins.so. Needs CMake and the CUDA toolkit.")
    parser.add_argument(
        "tensorrt_root",
        type=Path,
        nargs="?",
        default=os.environ.get("TensorRT_ROOT") or None,  # noqa: SIM112 (CMake's spelling)
        help="the folder with TensorRT's include/ below it, 10.x or 11.x. Default: $TensorRT_ROOT, or a search",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("polyfix-plugins"), help="default: polyfix-plugins/")
    parser.add_argument("--architectures", default="", help="such as 89, '80;90' or native. Default: sm_75 to sm_120")
    args = parser.parse_args()
    headers = find_headers(args.tensorrt_root)
    if shutil.which("cmake") is None:
        sys.exit("CMake is not installed.")
    environment = os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), _CUDA_TOOLS])}
    settings = [f"-DTensorRT_ROOT={headers.resolve()}", f"-DPOLYFIX_ARCHITECTURES={args.architectures}"]
    folder = args.output.resolve()
    for step in (["-S", str(sources()), "-B", str(folder), *settings], ["--build", str(folder), f"-j{os.cpu_count()}"]):
        if subprocess.run(["cmake", *step], env=environment, check=False).returncode:
            sys.exit("The build failed; CMake's messages above say why.")
    print(f"Pass this to polygraphy: --plugins {folder / 'libpolyfix_plugins.so'}")
