import pytest


@pytest.fixture(autouse=True)
def fresh_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
