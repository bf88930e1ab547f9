"""Runs the kernels' own source on the CPU, under AddressSanitizer and UBSan, against ONNX Runtime.

The sanitizer must be loaded before Python starts, so each file of checks runs in a child pytest.
"""

import os
import re
import sys

import pytest

from .toolchain import HERE, LIBRARY, ROOT, needs_compiler, needs_headers, run

pytestmark = needs_compiler


@pytest.fixture(scope="module")
def host_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    run("cmake", "-S", HERE, "-B", folder)  # CMake takes TensorRT_ROOT from the environment
    run("cmake", "--build", folder)
    return folder


def run_checks(folder, checks):
    compiler = os.environ.get("CXX", "c++")
    runtimes = [run(compiler, f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")]
    options = ["-q", "-c", os.devnull, "--rootdir", ROOT, "--confcutdir", HERE, "--capture=sys"]
    output = run(
        *[sys.executable, "-m", "pytest", *options, checks],
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0",  # Python never frees everything
        POLYFIX_KERNELS_MEMORY="host",
        POLYFIX_KERNELS_LIBRARY=str(folder / "plugins" / LIBRARY),
        POLYFIX_DRIVER=str(folder / "libdriver.so"),
    )
    assert re.search(r"^\d+ passed", output, re.MULTILINE), output


@pytest.mark.parametrize("checks", sorted(HERE.glob("check_*.py")), ids=lambda path: path.stem)
def test_kernels(host_build, checks):
    run_checks(host_build, checks)


@needs_headers
def test_adapter(host_build):
    run_checks(host_build, HERE / "adapter_checks.py")
