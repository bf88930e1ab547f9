import pytest
from polygraphy import config

from polyfix.extension.backend import select_tensorrt


@pytest.fixture(autouse=True)
def fresh_command(tmp_path, monkeypatch):
    """`--polyfix` may switch the process to TensorRT-RTX, and a real command has a process of its own."""
    monkeypatch.chdir(tmp_path)
    before = config.USE_TENSORRT_RTX
    yield
    select_tensorrt(rtx=before)
