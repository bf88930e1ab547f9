"""The check_*.py files get `kernels` from a library that test_host.py or scripts/test-gpu builds."""

import os

import numpy as np
import pytest

from .binding import Kernels
from .memory import CudaMemory, HostMemory
from .toolchain import BUILD_PLUGINS, HEADERS, LIBRARY, run


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The TensorRT plugins, built as a user would."""
    folder = tmp_path_factory.mktemp("cuda")
    assert str(folder / LIBRARY) in run(BUILD_PLUGINS, HEADERS, "-o", folder, "--architectures", "75-real")
    return folder / LIBRARY


@pytest.fixture(scope="session")
def loaded_kernels():
    memory = {"host": HostMemory, "cuda": CudaMemory}[os.environ["POLYFIX_KERNELS_MEMORY"]]()
    return Kernels(os.environ["POLYFIX_KERNELS_LIBRARY"], memory)


@pytest.fixture
def kernels(loaded_kernels):
    yield loaded_kernels
    loaded_kernels.memory.release()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
