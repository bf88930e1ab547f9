"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Site, Tensor, rule
from polyfix.facts import symbolic
from polyfix.forms.operators import missing_operator
from polyfix.rules.contrib import heads
from polyfix.rules.contrib.operands import require_known
from polyfix.rules.support.blocks import INT64, positions, scalar


def rotate(op: Site, x: Tensor, at: Tensor, cos: Tensor, sin: Tensor, half: int, interleaved: int) -> Tensor:
    """Turn the first `half` pairs of channels of each head by the angles of the positions `at`, [batch, position]."""
    size = x.static(3)
    op.require(2 * half <= size, "its angles are for more channels than a head has")
    turned = x if size == 2 * half else op.Slice(x, starts=[0], ends=[2 * half], axes=[3])
    channels = np.arange(2 * half)
    pair, side = np.divmod(channels, 2) if interleaved else np.divmod(channels, half)[::-1]
    partner = channels ^ 1 if interleaved else np.roll(channels, half)
    cos, sin = (op.Unsqueeze(op.Gather(op.Gather(table, at), pair, axis=2), axes=[1]) for table in (cos, sin))
    y = turned * cos + op.Gather(turned, partner, axis=3) * (sin * (2 * side - 1))
    return y if size == 2 * half else op.Concat(y, op.Slice(x, starts=[2 * half], ends=[size], axes=[3]), axis=3)


@rule("com.microsoft::RotaryEmbedding", cures=missing_operator)
def expand_contrib_rotary_embedding(
    op: Site, x: Tensor, at: Tensor, cos: Tensor, sin: Tensor, *, num_heads: int = 0, rotary_embedding_dim: int = 0
) -> Tensor:
    """Turns each pair of channels (a, b) into (a * cos - b * sin, b * cos + a * sin). The head size must be static."""
    require_known(op, 4, "interleaved is_packed_batching num_heads rotary_embedding_dim", scale=1)
    half, y = rotary_embedding_dim // 2 or cos.static(1), x
    if x.rank == 3:
        y = heads.split(op, x, num_heads or x.static(2) // (2 * half))
    if at.rank < 2:
        op.require(symbolic.equal(symbolic.product(at.shape), 1) is not False, "its positions are not one offset")
        at = op.Unsqueeze(positions(op, y.shape[2]) + scalar(op, at).cast(INT64), axes=[0])
    y = rotate(op, y, at, cos, sin, half, op.view.attr("interleaved"))
    return heads.merge(op, y) if x.rank == 3 else y
