"""Counts of the n-grams in a text."""

from __future__ import annotations

import functools
import itertools
import operator

import numpy as np

from polyfix.authoring import Site, Tensor, rule
from polyfix.forms.operators import missing_operator
from polyfix.rules.support.blocks import (
    FLOAT,
    INT64,
    full,
    gather_windows,
    positions,
    within_budget,
)

MAX_COMPARISONS = 2**26


@rule("TfIdfVectorizer", cures=missing_operator)
def tf_idf_by_comparison(
    op: Site,
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None,
    weights: list[float] | None,
) -> Tensor:
    """Compares the n-grams at each place and skip with the pool, and counts the matches.

    For integer tokens. The budget is 67,108,864 comparisons for each text.
    """
    if pool_int64s is None:
        op.decline("its tokens are strings")
    op.require(len(set(ngram_indexes)) == len(ngram_indexes), "several n-grams share an output")
    op.require(not weights or len(weights) == len(ngram_indexes), "its weights do not match its n-grams")
    counts, last = [], x.rank - 1
    for n, (start, stop) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        pool = np.array(pool_int64s[start:stop], np.int64).reshape(-1, n)
        if len(pool) and min_gram_length <= n <= max_gram_length:
            counts.append(_matches(op, x.cast(INT64), pool))
        elif len(pool):
            counts.append(full(op, [*x.shape[:-1], len(pool)], 0, FLOAT))
    y = op.Concat(*counts, full(op, [*x.shape[:-1], 1], 0, FLOAT), axis=last)
    y = op.Min(y, 1) if mode == "IDF" else y
    if weights and mode != "TF":
        y *= np.array([*weights, 0])
    sources = np.full(max(ngram_indexes) + 1, len(ngram_indexes))  # an output without an n-gram reads the last 0
    sources[list(ngram_indexes)] = np.arange(len(ngram_indexes))
    return op.Gather(y, sources, axis=last)


def _matches(op: Site, x: Tensor, pool: np.ndarray) -> Tensor:
    """How often each row of the pool occurs along the last axis."""
    length, last, n = x.shape[-1], x.rank - 1, pool.shape[1]
    skips = op.view.attr("max_skip_count") + 1 if n > 1 else 1
    within_budget(op, length * skips * pool.size, MAX_COMPARISONS, "comparisons")
    places = [positions(op, length, after=2) + np.arange(1, skips + 1)[:, None] * token for token in range(n)]
    agreements = [
        op.Equal(gather_windows(op, x, last, place), tokens) for place, tokens in zip(places, pool.T, strict=True)
    ]
    is_match = functools.reduce(operator.and_, agreements, places[-1] < length)
    return op.ReduceSum(is_match.cast(FLOAT), axes=[last, last + 1], keepdims=0)
