"""The limits of the QNN HTP behind ONNX Runtime's QNN provider, as its simulator shows them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from polyfix.targets.limits import Limit, Test, limit

NOT_ADDED = "Failed to add node."


def htp_limit(*operators: str, **settings: Any) -> Callable[[Test], Limit]:
    """As `limit`. A node with constant results is over none: ONNX Runtime folds it before the provider looks."""

    def register(test: Test) -> Limit:
        @functools.wraps(test)
        def unless_folded(node: Any) -> Any:
            return not all(fact.is_constant for fact in node.outputs) and test(node)

        return limit(*operators, on="qnn", **settings)(unless_folded)

    return register
