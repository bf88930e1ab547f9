"""LSTM, GRU and RNN written out, with a copy of the cell for each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from polyfix.authoring import Grade, Site, Tensor, rule
from polyfix.forms.kernels import CELLS, MEASURED
from polyfix.forms.operators import missing_operator
from polyfix.forms.recurrent import USUAL_ACTIVATIONS, short_sequences, unusual_cell
from polyfix.ir.traits import RECURRENT
from polyfix.rules.elementwise.accurate import COARSE_KERNELS, unfused
from polyfix.rules.support.blocks import cut, reshape, within_budget

MAX_STEPS = 1024
_ACTIVATIONS = ("Relu", "Sigmoid", "Softplus", "Tanh")

Function = Callable[[Tensor], Tensor]


@rule(
    *RECURRENT,
    cures=[missing_operator, short_sequences, unusual_cell],
    grade=Grade.ROUNDING,
    tolerance=1e-4,
    finite_only=True,
)
def unroll_recurrence(op: Site, x: Tensor, *, direction: str, layout: int = 0) -> list[Tensor | None]:
    """Writes out the cell for each step, of which there may be 1,024. Past a sequence's end its state is held.

    The input's share of all steps is one MatMul. The activations must be ones that take no numbers.
    """
    op.require(not layout, "the batch axis comes first")
    op.require(not op.view.attr("input_forget"), "its gates are coupled")
    op.require(within_budget(op, x.static(0), MAX_STEPS, "steps"), "the sequence is empty")
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    halves = [_Direction(op, index).run(x, is_reversed) for index, is_reversed in enumerate(backwards)]

    def joined(at: int) -> Tensor:
        parts = [op.Unsqueeze(half[at], axes=[0 if at else 1]) for half in halves]
        return op.Concat(*parts, axis=0 if at else 1) if parts[1:] else parts[0]

    return [joined(at) if op.view.uses_output(at) else None for at in range(len(op.outputs))]


@rule(*CELLS, needs=COARSE_KERNELS, grade=Grade.ROUNDING, tolerance=1e-4, finite_only=True)
def unroll_coarse_recurrence(op: Site, x: Tensor, *, direction: str) -> list[Tensor | None] | None:
    """As `unroll-recurrence`, where a run of the simulator shows that the HTP's own cell is too coarse."""
    if not (measured := op.node.meta.get(MEASURED)):
        return None
    op.detail, op.cost = measured, "It takes several kernels for each step."
    return unroll_recurrence(op, x, direction=direction)


class _Direction:
    """One direction of the node, with its share of the weights. A state is a matrix with a row for each sequence."""

    def __init__(self, op: Site, index: int) -> None:
        self._op, self._index, self._kind = op, index, op.view.operator
        self._size = op.tensor(op.view.input_value("R")).static(2)
        usual = USUAL_ACTIVATIONS[self._kind]
        names = list(op.view.attr("activations") or usual * 2)[index * len(usual) :][: len(usual)]
        op.require(len(names) == len(usual), "the activations are not listed for both directions")
        self._functions = [self._activation(name) for name in names]

    def _activation(self, name: str) -> Function:
        self._op.require(name in _ACTIVATIONS, f"it has the activation {name}")
        return lambda x: self._op.emit(name, unfused(self._op, x) if x.made_by("Add") else x)

    def _clipped(self, x: Tensor) -> Tensor:
        limit = self._op.view.attr("clip")
        return x if limit is None else self._op.Clip(x, min=-limit, max=limit)

    def _part(self, name: str, first: int = 0, stop: int | None = None) -> Tensor | None:
        """This direction's part of an input: all of it, or the gates from `first` on. Weights come transposed."""
        op = self._op
        if (value := op.view.input_value(name)) is None:
            return None
        whole = op.tensor(value)
        rows = (0, whole.static(1)) if stop is None else (first * self._size, stop * self._size)
        if whole.fact.value is not None:
            array = whole.constant[self._index, slice(*rows)]
            return op.const(array.T if name in ("W", "R") else array)
        part = op.Gather(whole, op.const(self._index))
        part = part if stop is None else cut(op, part, *rows)
        return op.Transpose(part, perm=[1, 0]) if name in ("W", "R") else part

    def _gates(self, x: Tensor, count: int) -> list[Tensor]:
        return self._op.Split(x, axis=1, split=[self._size] * count, outputs=count)

    def run(self, x: Tensor, is_reversed: bool) -> list[Tensor]:
        """The outputs of all steps, and the last states."""
        op, (steps, batch, width) = self._op, map(x.static, range(3))
        step, count = {"RNN": (self._rnn, 1), "GRU": (self._gru, 3), "LSTM": (self._lstm, 4)}[self._kind]
        fed = _plus(reshape(op, x, [steps * batch, width]) @ self._part("W"), self._part("B", 0, count))
        zeros = op.const(np.zeros([batch, self._size]), x.dtype)
        starts = [self._part(name) for name in ("initial_h", "initial_c")[: 1 + (self._kind == "LSTM")]]
        states: Sequence[Tensor] = [zeros if each is None else each for each in starts]
        lengths = op.view.input_value("sequence_lens")
        ends = None if lengths is None else op.Unsqueeze(op.tensor(lengths), axes=[1])
        cell, outputs = step(), {}
        for at in reversed(range(steps)) if is_reversed else range(steps):
            new = cell(cut(op, fed, at * batch, (at + 1) * batch) if steps > 1 else fed, *states)
            if ends is None:
                outputs[at], states = new[0], new
            else:
                is_live = ends > at
                outputs[at] = op.Where(is_live, new[0], zeros)
                states = [op.Where(is_live, *pair) for pair in zip(new, states, strict=True)]
        if ends is not None:  # as in ONNX Runtime, where a sequence of no steps gives zeros
            states = [op.Where(ends > 0, state, zeros) for state in states]
        rows = op.Concat(*(outputs[at] for at in range(steps)), axis=0) if steps > 1 else outputs[0]
        return [reshape(op, rows, [steps, batch, self._size]), *states]

    def _rnn(self) -> Callable[..., list[Tensor]]:
        (f,), r, bias = self._functions, self._part("R"), self._part("B", 1, 2)
        return lambda fed, h: [f(self._clipped(_plus(h @ r, bias) + fed))]

    def _gru(self) -> Callable[..., list[Tensor]]:
        (f, g), resets_last = self._functions, self._op.view.attr("linear_before_reset")
        r_gates, b_gates = self._part("R", 0, 2), self._part("B", 3, 5)
        r_new, b_new = self._part("R", 2, 3), self._part("B", 5, 6)

        def cell(fed: Tensor, h: Tensor) -> list[Tensor]:
            gates, new = self._op.Split(fed, axis=1, split=[2 * self._size, self._size], outputs=2)
            keep, reset = self._gates(f(self._clipped(_plus(h @ r_gates, b_gates) + gates)), 2)
            recalled = reset * _plus(h @ r_new, b_new) if resets_last else _plus((reset * h) @ r_new, b_new)
            candidate = g(self._clipped(new + recalled))
            return [candidate + keep * (h - candidate)]

        return cell

    def _lstm(self) -> Callable[..., list[Tensor]]:
        (f, g, squash), r, bias = self._functions, self._part("R"), self._part("B", 4, 8)
        peepholes = [self._part("P", at, at + 1) for at in range(3)]

        def gate(x: Tensor, at: int, c: Tensor) -> Tensor:
            return f(self._clipped(x if (peephole := peepholes[at]) is None else x + peephole * c))

        def cell(fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            take, give, keep, new = self._gates(_plus(h @ r, bias) + fed, 4)
            c = gate(keep, 2, c) * c + gate(take, 0, c) * g(self._clipped(new))
            return [gate(give, 1, c) * squash(c), c]

        return cell


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias
