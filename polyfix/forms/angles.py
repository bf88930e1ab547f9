"""Angles that are a position times a frequency, as in rotary embeddings. FP16 holds too few of their digits."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from polyfix.facts import Facts, NodeView
from polyfix.facts.ranges import range_of
from polyfix.forms.form import form
from polyfix.forms.types import INTEGERS
from polyfix.ir.traits import PICKING

_SMALL_ANGLE = 16  # up to here FP16 rounds it by less than 0.004


@dataclass(frozen=True)
class Product:
    """The integers in `positions`, rearranged by `moves` in turn, times `frequencies`, with which they broadcast."""

    positions: ir.Value
    moves: tuple[NodeView, ...]
    frequencies: np.ndarray


def _float_producer(value: ir.Value | None, facts: Facts) -> NodeView | None:
    node = None if value is None or facts[value].dtype != ir.DataType.FLOAT else value.producer()
    return None if node is None else NodeView(node, facts)


def product_at(value: ir.Value | None, facts: Facts) -> Product | None:
    if (view := _float_producer(value, facts)) is None or not view.inputs or (source := view.input_value(0)) is None:
        return None
    if view.operator == "Cast":
        return Product(source, (), np.ones(())) if view[0].dtype in INTEGERS else product_at(source, facts)
    if view.operator in PICKING - {"Split"}:
        inner = product_at(source, facts)
        if inner is None or inner.frequencies.size != 1 or inner.frequencies.ndim:
            return None
        return replace(inner, moves=(*inner.moves, view))
    is_outer = view.operator == "MatMul" and min(view[0].rank, view[1].rank) > 1 and view[0].dims[-1] == 1
    for at in (0, 1) if is_outer or view.operator == "Mul" else (0,) * (view.operator == "Div"):
        if (factor := view[1 - at].value) is not None and (inner := product_at(view.input_value(at), facts)):
            with np.errstate(all="ignore"):
                scaled = inner.frequencies * factor.astype(np.float64) ** (-1 if view.operator == "Div" else 1)
            return replace(inner, frequencies=np.asarray(scaled)) if np.isfinite(scaled).all() else None
    return None


def rearranged(value: ir.Value | None, facts: Facts) -> tuple[NodeView, int] | None:
    """The node that gives this tensor by only moving the elements of its first inputs, and how many those are."""
    view = _float_producer(value, facts)
    if view is None or view.operator not in {*PICKING, "Cast", "Concat"} - {"Split"}:
        return None
    return view, len(view.inputs) if view.operator == "Concat" else 1


def _products(value: ir.Value | None, facts: Facts) -> list[Product]:
    """All that the tensor is put together from. Empty if some element is no such product."""
    if product := product_at(value, facts):
        return [product]
    if (found := rearranged(value, facts)) is None:
        return []
    parts = [_products(each, facts) for each in found[0].node.inputs[: found[1]]]
    return [product for part in parts for product in part] if all(parts) else []


@form("Cos", "Sin")
def wave_of_positions(node: NodeView) -> bool:
    """Sin or Cos of integers times constant frequencies, where that angle can be large."""
    return any(
        range_of(each.positions, node.facts).size * np.abs(each.frequencies).max(initial=0) > _SMALL_ANGLE
        for each in _products(node.input_value(0), node.facts)
    )
