"""Which of the model's inputs a value depends on, and so which flag would make it a constant."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx_ir as ir

from polyfix import shell
from polyfix.facts import symbolic
from polyfix.facts.fact import MAX_ELEMENTS
from polyfix.facts.view import Facts
from polyfix.ir import graphs

_MAX_STEPS = 500


@dataclass
class Origins:
    shapes: set[str] = field(default_factory=set)
    switches: set[ir.Value] = field(default_factory=set)
    on_data: bool = False


def origins(value: ir.Value, facts: Facts) -> Origins:
    """`shapes` are dynamic dimensions, `switches` small inputs; anything else is data."""
    found, pending, seen = Origins(), [value], {value}
    while pending:
        current = pending.pop()
        fact, producer = facts[current], current.producer()
        if fact.is_constant:
            continue
        if fact.is_informative and all(item is not None and symbolic.is_formula(item) for item in fact.items()):
            found.shapes.update(_describe(atom) for item in fact.items() for atom in symbolic.roots(item))
        elif producer is not None and graphs.operator(producer) in ("Shape", "Size"):
            found.shapes.add("the inputs' dynamic dimensions")
        elif producer is not None and not graphs.bodies(producer) and len(seen) < _MAX_STEPS:
            fresh = [source for source in producer.inputs if source is not None and source not in seen]
            seen.update(fresh)
            pending += fresh
        elif producer is None and current.graph is facts.model.graph and fact.largest_size <= MAX_ELEMENTS // 8:
            found.switches.add(current)
        else:
            found.on_data = True
    return found


def _describe(atom: symbolic.Atom) -> str:
    source, axis, _ = atom.args
    return f"axis {axis} of '{source.name}'"


def how_to_settle(value: ir.Value, facts: Facts) -> str:
    found = origins(value, facts)
    if found.on_data:
        return "It depends on the data, so no flag can settle it. Change that at export."
    ways = sorted(f"--freeze-input {shell.quote(f'{switch.name}:VALUE')}" for switch in found.switches)
    if found.shapes:
        ways.append(
            "a profile (--trt-min-shapes, --trt-max-shapes) or --override-input-shapes "
            f"that decides it for {' and '.join(sorted(found.shapes))}"
        )
    return f"Settle it with {' and '.join(ways)}." if ways else "It is a constant that could not be computed."
