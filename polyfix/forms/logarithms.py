"""The Log of a power or of a scaled magnitude, as in a spectrogram. What it takes spans more decades than FP16 has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.forms.form import form
from polyfix.ir.traits import PICKING

_TINY_FLOOR, _LARGE_GAIN = 1e-6, 512
_MAX_DEPTH = 24


@dataclass(frozen=True)
class Term:
    """A tensor that is not negative, as a formula. Its `kind` is one of these:

    plain: Any other tensor, which may be negative after all.
    size: The absolute value of `value`.
    power: The first part to the power of `number`.
    scaled: The first part times `number`.
    floor: The first part plus `number`, or at least `number`, as the node has it.
    sum: Of the two parts.
    moved: The first part's elements, rearranged by the node.
    mixed: Sums of the first part's elements, by a reduction or by a MatMul with constant weights.
    """

    kind: str
    value: ir.Value
    node: NodeView | None = None
    parts: tuple[Term, ...] = ()
    number: float = 1

    @property
    def is_proven(self) -> bool:
        """Whether it cannot be negative."""
        is_clipped = self.kind == "floor" and self.node is not None and self.node.operator != "Add"
        return is_clipped or (self.kind != "plain" and all(part.is_proven for part in self.parts))

    @property
    def has_power(self) -> bool:
        return (self.kind == "power" and self.number > 1) or any(part.has_power for part in self.parts)

    @property
    def gain(self) -> float:
        return (self.number if self.kind == "scaled" else 1) * (self.parts[0].gain if self.parts else 1)


def _positive(view: NodeView, at: int) -> float | None:
    """An input that is one positive constant, and adds no axis to the result."""
    fact = view.input(at)
    if fact is None or fact.size != 1 or fact.value is None or fact.rank > view[int(at == 0)].rank:
        return None
    return number if 0 < (number := fact.value.item()) < np.inf else None


def term_at(value: ir.Value, facts: Facts, depth: int = 0) -> Term:
    plain, node = Term("plain", value), value.producer()
    if node is None or node.domain or depth > _MAX_DEPTH or not node.inputs or facts[value].is_constant:
        return plain
    view, inputs = NodeView(node, facts), [each for each in node.inputs if each is not None]
    operator = view.operator
    if view[0].dtype != ir.DataType.FLOAT:
        return plain

    def part(at: int) -> Term:
        return term_at(inputs[at], facts, depth + 1)

    def made(kind: str, *parts: Term, number: float = 1) -> Term:
        return Term(kind, value, view, parts, number)

    def size(of: Term) -> Term:
        return of if of.is_proven else Term("size", of.value)

    if operator == "Abs":
        return size(part(0))
    if operator == "Mul" and inputs[0] is inputs[1]:
        return made("power", size(part(0)), number=2)
    if operator in ("Pow", "Sqrt") and (n := _positive(view, 1) if operator == "Pow" else 0.5):
        base = size(part(0)) if n % 2 == 0 else part(0)
        return made("power", base, number=n) if base.is_proven else plain
    if operator in ("Add", "Max", "Mul", "Div", "Clip") and len(inputs) == 2:
        for at in (0,) if operator in ("Clip", "Div") else (0, 1):
            if number := _positive(view, 1 - at):
                kind = "scaled" if operator in ("Div", "Mul") else "floor"
                return made(kind, part(at), number=1 / number if operator == "Div" else number)
        if operator == "Add" and (first := part(0)).is_proven and (second := part(1)).is_proven:
            return made("sum", first, second)
    if operator in {*PICKING, "Cast"} - {"Split"} and (inner := part(0)).kind != "plain":
        return made("moved", inner)
    at = int(operator == "MatMul" and view[0].is_constant)
    if _mixes(view, at) and (inner := part(at)).is_proven:
        return made("mixed", inner)
    return plain


def _mixes(view: NodeView, at: int) -> bool:
    if view.operator != "MatMul":
        return view.operator in ("ReduceMean", "ReduceSum") and bool(view.ints("axes"))
    weights = view[1 - at].value
    return weights is not None and min(weights.ndim, view[at].rank) > 1 and weights.min() >= 0 < weights.max()


@form("Log")
def log_beyond_fp16(node: NodeView) -> bool:
    """Log of a power, or of a value with a large factor or a tiny floor, where a floor keeps it above 0."""
    if node[0].dtype != ir.DataType.FLOAT or (source := node.input_value(0)) is None:
        return False
    term = term_at(source, node.facts)
    while term.kind in ("moved", "scaled"):
        term = term.parts[0]
    if term.kind != "floor":
        return False
    is_scaled = term.gain >= _LARGE_GAIN * max(term.number, 1)
    return term.has_power or is_scaled or term.number < _TINY_FLOOR
