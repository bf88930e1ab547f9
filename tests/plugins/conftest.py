"""Fixtures of the check_*.py files, which test_host.py and scripts/test-gpu run against a library they build."""

import os

import numpy as np
import pytest

from .binding import Kernels
from .memory import CudaMemory, HostMemory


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
