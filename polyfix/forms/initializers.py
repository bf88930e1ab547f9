"""Inputs that configure an operator, such as `axes`, and that a parser wants to know before any shape."""

from __future__ import annotations

from polyfix.facts import NodeView
from polyfix.facts.origins import how_to_settle, origins
from polyfix.forms.form import Finding, form
from polyfix.ir.traits import REDUCTIONS

# For each operator, the inputs that configure it.
_SETTINGS = {
    **dict.fromkeys((*REDUCTIONS, "Pad", "Slice", "Squeeze", "Unsqueeze"), ("axes",)),
    "CumSum": ("axis",),
    "Dropout": ("training_mode",),
    "OneHot": ("depth",),
    "STFT": ("frame_step", "window", "frame_length"),
    "TopK": ("K",),
}


def computed_inputs(node: NodeView) -> list[str]:
    """The inputs that should be initializers and are not."""
    names = _SETTINGS[node.operator]
    return [name for name in names if node.input(name) is not None and not node.is_initializer(name)]


def _finding(node: NodeView, name: str) -> Finding:
    value = node.input_value(name)
    assert value is not None
    return Finding(f"`{name}` is the tensor '{value.name}'.", how_to_settle(value, node.facts))


@form(*_SETTINGS)
def computed_setting(node: NodeView) -> Finding | None:
    """An input that configures the operator, and is not an initializer."""
    return next((_finding(node, name) for name in computed_inputs(node)), None)


@form(*_SETTINGS)
def run_time_setting(node: NodeView) -> Finding | None:
    """An input that configures the operator, and is known only at run time."""
    for name in computed_inputs(node):
        fact, value = node.input(name), node.input_value(name)
        if fact is not None and value is not None and not fact.is_constant and not origins(value, node.facts).shapes:
            return _finding(node, name)
    return None
