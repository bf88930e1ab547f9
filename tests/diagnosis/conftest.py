import pytest

from polyfix.authoring import RULES
from polyfix.rewrite import selection  # noqa: F401 (registers the stock rules)
from polyfix.targets.target import OWN_LIMITS
from polyfix.targets.tensorrt.target import TensorRT


@pytest.fixture
def own_rules():
    stock = dict(RULES)
    yield RULES
    RULES.clear()
    RULES.update(stock)


@pytest.fixture
def own_limits():
    yield
    OWN_LIMITS.clear()


@pytest.fixture
def no_tables(monkeypatch):
    """TensorRT as polyfix would know it with no limit on record."""
    monkeypatch.setattr(TensorRT, "table", [])
