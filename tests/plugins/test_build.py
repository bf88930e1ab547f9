"""The CUDA build, which needs neither a GPU nor TensorRT's headers."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

from polyfix.build_plugins import find_headers

from .binding import Kernels, Tensor
from .toolchain import BUILD_PLUGINS, LIBRARY, ROOT, needs_compiler, run


@needs_compiler
def test_kernels_compile_for_sm_75_to_sm_120_without_headers(tmp_path):
    assert "TensorRT_ROOT is not set" in run("cmake", "-S", ROOT / "plugins", "-B", tmp_path, "-DTensorRT_ROOT=")
    log = run("cmake", "--build", tmp_path, "--verbose")
    assert set(re.findall(r"\bsm_(\d+)", log)) - {"87"} == {"75", "80", "90", "100", "120"}
    assert "warning" not in log

    assert not hasattr(ctypes.CDLL(tmp_path / LIBRARY), "getCreators")
    kernels = Kernels(tmp_path / LIBRARY, memory=None)
    assert kernels.workspace_bytes("topk", Tensor.describe(np.float32, [10**6]), 0) > 10**6


def test_build_command_names_missing_headers(tmp_path):
    result = subprocess.run([BUILD_PLUGINS, tmp_path], cwd=tmp_path, text=True, capture_output=True)
    assert result.returncode == 1
    assert "has no include/NvInferRuntime.h" in result.stderr
    assert not any(tmp_path.iterdir())


def header_in(folder, text="class IPluginV3;"):
    folder.mkdir(parents=True)
    (folder / "NvInferRuntime.h").write_text(text)
    return folder


@pytest.mark.parametrize(
    "place",
    [
        "usr/include/aarch64-linux-gnu",
        "usr/include/x86_64-linux-gnu",
        "usr/include",
        "usr/local/tensorrt/include",
        "opt/TensorRT-10.3.0.26/include",
    ],
)
def test_installed_headers_are_found(tmp_path, place):
    folder = header_in(tmp_path / place)
    assert find_headers(None, system=tmp_path) == folder


def test_a_given_folder_goes_first_and_may_be_the_include_folder(tmp_path):
    header_in(tmp_path / "usr/include")
    folder = header_in(tmp_path / "mine [1]/include")
    assert find_headers(folder.parent, system=tmp_path) == find_headers(folder, system=tmp_path) == folder


def test_headers_before_version_10_are_passed_over(tmp_path):
    header_in(tmp_path / "usr/include/aarch64-linux-gnu", "class IPluginV2;")
    with pytest.raises(SystemExit, match="aarch64-linux-gnu' are older than TensorRT 10"):
        find_headers(None, system=tmp_path)
    newer = header_in(tmp_path / "opt/TensorRT-10.3/include")
    assert find_headers(None, system=tmp_path) == newer


def test_without_headers_one_line_says_where_to_get_them(tmp_path):
    with pytest.raises(SystemExit, match=r"\A[^\n]*libnvinfer-headers-dev[^\n]*github.com/NVIDIA/TensorRT[^\n]*\Z"):
        find_headers(None, system=tmp_path)
