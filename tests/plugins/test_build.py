"""The CUDA build, which needs neither a GPU nor TensorRT's headers."""

import ctypes
import re
import subprocess

import numpy as np

from .binding import Kernels, Tensor
from .toolchain import BUILD_PLUGINS, LIBRARY, ROOT, needs_compiler, run


@needs_compiler
def test_kernels_compile_for_sm_75_to_sm_120_without_headers(tmp_path):
    assert "TensorRT_ROOT is not set" in run("cmake", "-S", ROOT / "plugins", "-B", tmp_path, "-DTensorRT_ROOT=")
    log = run("cmake", "--build", tmp_path, "--verbose")
    assert set(re.findall(r"\bsm_(\d+)", log)) == {"75", "80", "90", "100", "120"}
    assert "warning" not in log

    assert not hasattr(ctypes.CDLL(tmp_path / LIBRARY), "getCreators")
    kernels = Kernels(tmp_path / LIBRARY, memory=None)
    assert kernels.workspace_bytes("topk", Tensor.describe(np.float32, [10**6]), 0) > 10**6


def test_build_command_names_missing_headers(tmp_path):
    result = subprocess.run([BUILD_PLUGINS, tmp_path], cwd=tmp_path, text=True, capture_output=True)
    assert result.returncode == 1
    assert "has no include/NvInferRuntime.h" in result.stderr
    assert not any(tmp_path.iterdir())
