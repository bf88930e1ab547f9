"""Inputs that the parser must know before any shape is."""

from __future__ import annotations

from polyfix.facts import NodeView
from polyfix.facts.operators.contraction import REDUCTIONS
from polyfix.facts.origins import how_to_settle, origins
from polyfix.targets.limits import TENSORRT, Finding, limit

# operator: the inputs, and the versions in which a computed constant does not do
_INITIALIZERS = {
    **dict.fromkeys(REDUCTIONS, (("axes",), TENSORRT)),
    "CumSum": (("axis",), "trt<10.8"),
    "Dropout": (("training_mode",), TENSORRT),
    "Pad": (("axes",), "trt<10.4"),
    "STFT": (("frame_step", "window", "frame_length"), TENSORRT),
    "Slice": (("axes",), "trt<10.3"),
    "Squeeze": (("axes",), "trt<10.7"),
    "Unsqueeze": (("axes",), "trt<10.7"),
}
_CONSTANTS = {"CumSum": "axis", "OneHot": "depth", "Squeeze": "axes", "Unsqueeze": "axes"}


def computed_inputs(node: NodeView) -> list[str]:
    """The inputs that should be initializers and are not."""
    names = _INITIALIZERS[node.operator][0] if node.operator in _INITIALIZERS else (_CONSTANTS[node.operator],)
    return [name for name in names if node.input(name) is not None and not node.is_initializer(name)]


def _finding(node: NodeView, name: str) -> Finding:
    value = node.input_value(name)
    assert value is not None
    return Finding(f"`{name}` is the tensor '{value.name}'.", how_to_settle(value, node.facts))


@limit(
    {operator: versions for operator, (_, versions) in _INITIALIZERS.items()},
    error="Axis input must be an initializer! / Axis input must resolve to a build-time constant",
)
def input_must_be_initializer(node: NodeView) -> Finding | None:
    """An input that configures the operator must be an initializer."""
    return next((_finding(node, name) for name in computed_inputs(node)), None)


@limit(
    {"CumSum": "trt>=10.8 rtx", "OneHot": "trt>=10 rtx", "Squeeze": "trt>=10.7 rtx", "Unsqueeze": "trt>=10.7 rtx"},
    error="must be a build-time constant",
)
def input_must_be_constant(node: NodeView) -> Finding | None:
    """An input that configures the operator must be known when the engine is built."""
    for name in computed_inputs(node):
        fact, value = node.input(name), node.input_value(name)
        if fact is not None and value is not None and not fact.is_constant and not origins(value, node.facts).shapes:
            return _finding(node, name)
    return None


_NAME_THE_AXES = "Give a profile in which each axis is always 1 or never 1, or name the axis at export: squeeze(dim)."


def _squeezes_dynamic_shape(node: NodeView) -> bool:
    """In a dynamic model the parser loses track of static dimensions sooner than the facts do."""
    has_axes = node.input("axes") is not None or node.attr("axes") is not None
    return not has_axes and (node.facts.has_dynamic_inputs or node[0].size is None)


@limit(
    "Squeeze",
    on="trt rtx<1.7",
    error="Cannot infer squeeze dimensions from a dynamic shape! Please re-export your model with the Squeeze axes",
    advice=_NAME_THE_AXES,
)
def squeeze_without_axes(node: NodeView) -> bool:
    """Squeeze without axes needs a static shape."""
    return _squeezes_dynamic_shape(node)


@limit("Squeeze", on="rtx>=1.7", advice=_NAME_THE_AXES, misread=True)
def squeeze_keeps_dynamic_axes(node: NodeView) -> bool:
    """Squeeze without axes keeps each dynamic axis, also when its size is 1."""
    return _squeezes_dynamic_shape(node)
