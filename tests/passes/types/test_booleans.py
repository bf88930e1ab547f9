import numpy as np
from models.booleans import same_without_booleans

from polyfix.authoring import Grade


def test_boolean_ports_become_float():
    result = same_without_booleans(
        "(bool[4] a, bool[4] b) => (bool[4] y) { y = Or(a, b) }", a=np.arange(4) > 1, b=np.arange(4) % 2 > 0
    )
    assert [fix.node for fix in result.fixes if fix.grade == Grade.INTERFACE] == ["a", "b", "y"]
