import pytest

from polyfix.authoring import RULES
from polyfix.engine import selection  # noqa: F401 (registers the stock rules)
from polyfix.targets import LIMITS


def _restored(table):
    stock = dict(table)
    yield table
    table.clear()
    table.update(stock)


@pytest.fixture
def own_rules():
    yield from _restored(RULES)


@pytest.fixture
def own_limits():
    yield from _restored(LIMITS)
