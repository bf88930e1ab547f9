"""Pairs off two collections. Taking the first fit could use up the only partner of a later item."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np


def match(
    count: int, others: int, fits: Callable[[int], np.ndarray], start: Iterable[tuple[int, int]] = ()
) -> np.ndarray:
    """A largest matching: for each of `count` items the index of its partner among `others`, or -1.

    `fits(item)` gives the indices of its possible partners, and `start` pairs that are known to fit.
    An item or partner, once paired, stays paired, and earlier items are served first.
    """
    partner, owner = np.full(count, -1), np.full(others, -1)
    for item, other in start:
        partner[item], owner[other] = other, item
    reached_from = np.full(others, -1)  # kept after a failed search, since what that reached is a dead end
    for item in np.flatnonzero(partner < 0).tolist():
        queue = deque([item])
        while queue:
            current = queue.popleft()
            new = fits(current)
            new = new[reached_from[new] < 0]
            reached_from[new] = current
            if (free := new[owner[new] < 0]).size:
                other = free[0]
                while other >= 0:
                    current = owner[other] = reached_from[other]
                    partner[current], other = other, partner[current]
                reached_from.fill(-1)
                break
            queue.extend(owner[new])
    return partner
