"""LSTM, GRU and RNN in the forms that the parser reads."""

from __future__ import annotations

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.recurrent import (
    activations_by_direction,
    lstm_input_forget,
    recurrent_directions_differ,
    recurrent_hidden_size,
    recurrent_layout,
    widened_recurrent_input,
)
from polyfix.ir.traits import RECURRENT

_X, _W, _R, _B, _LENGTHS, _H, _C, _PEEPHOLES = range(8)


@rule(*RECURRENT, cures=recurrent_layout)
def sequence_axis_first(op: Site, *xs: Tensor | None) -> list[Tensor | None]:
    """Turns `layout=1` into `layout=0`, with a Transpose on the data, the states and the outputs."""
    inputs = [op.Transpose(x, perm=[1, 0, 2]) if x is not None and at in (_X, _H, _C) else x for at, x in enumerate(xs)]
    results = enumerate(op.same(*inputs, layout=None))
    return [
        op.Transpose(y, perm=[1, 0, 2] if at else [2, 0, 1, 3]) if op.view.uses_output(at) else None
        for at, y in results
    ]


@rule(*RECURRENT, cures=recurrent_hidden_size)
def state_hidden_size(op: Site, x: Tensor, w: Tensor, r: Tensor) -> list[Tensor]:
    """Reads `hidden_size` off the recurrence weights."""
    return op.same(hidden_size=r.static(2))


def _taken(op: Site, x: Tensor, indices: np.ndarray, axis: int) -> Tensor:
    return op.const(x.constant.take(indices, axis)) if x.fact.value is not None else op.Gather(x, indices, axis=axis)


@rule(*RECURRENT, cures=recurrent_directions_differ)
def split_directions(op: Site, *xs: Tensor | None) -> list[Tensor | None]:
    """A bidirectional node is a forward and a reverse one, concatenated."""
    op.require(not op.view.attr("layout"), "the batch axis comes first")
    halves = []
    for half, settings in enumerate(activations_by_direction(op.view)):
        inputs = [
            x if x is None or at in (_X, _LENGTHS) else _taken(op, x, np.array([half]), 0) for at, x in enumerate(xs)
        ]
        halves.append(op.same(*inputs, direction=("forward", "reverse")[half], **settings))
    pairs = enumerate(zip(*halves, strict=True))
    return [op.Concat(*pair, axis=0 if at else 1) if op.view.uses_output(at) else None for at, pair in pairs]


@rule("LSTM", cures=lstm_input_forget, grade=Grade.ROUNDING, tolerance=1e-5, finite_only=True)
def uncouple_lstm_gates(op: Site, *xs: Tensor | None, hidden_size: int, activations: list[str] | None) -> list[Tensor]:
    """With `input_forget` the forget gate is 1 - sigmoid(z) = sigmoid(-z), so it gets the input gate's weights negated.

    The gates' activation must be Sigmoid.
    """
    op.require(all(name == "Sigmoid" for name in (activations or ())[::3]), "the gates' activation is not Sigmoid")
    op.require(hidden_size, "`hidden_size` is absent")
    gates = {_W: [0, 1, 0, 3], _R: [0, 1, 0, 3], _B: [0, 1, 0, 3, 4, 5, 4, 7], _PEEPHOLES: [0, 1, 0]}
    inputs = list(xs)
    for at, x in enumerate(xs):
        if x is not None and at in gates:
            rows = np.add.outer(np.multiply(gates[at], hidden_size), np.arange(hidden_size)).ravel()
            signs = np.where(np.arange(rows.size) // hidden_size % 4 == 2, -1, 1).astype(x.dtype.numpy())
            signs = signs[:, None] if at in (_W, _R) else signs
            taken = _taken(op, x, rows, 1)
            inputs[at] = op.const(taken.constant * signs) if x.fact.value is not None else taken * signs
    return op.same(*inputs, input_forget=None)


@rule("GRU", "LSTM", "RNN", cures=widened_recurrent_input)
def separate_cast_from_recurrence(op: Site, x: Tensor) -> list[Tensor]:
    """Feeds the layer max(x, x), which is x, and which the builder does not merge with the Cast."""
    return op.same(X=op.Max(x, x))
