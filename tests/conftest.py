import pytest
from polygraphy import config

from polyfix.extension.internals import select_tensorrt

pytest.register_assert_rewrite("harness")


@pytest.fixture(autouse=True)
def same_tensorrt():
    """`--polyfix` may switch the process to TensorRT-RTX, and a real command has a process of its own."""
    before = config.USE_TENSORRT_RTX
    yield
    select_tensorrt(rtx=before)
