"""Forms of elementwise and random operators."""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.ranges import range_of
from polyfix.forms.form import form
from polyfix.forms.indexing import can_be_negative
from polyfix.forms.types import INTEGERS
from polyfix.ir.traits import DEQUANTIZING


@form("Mod")
def floored_float_mod(node: NodeView) -> bool:
    """Mod of floats without `fmod=1`."""
    return not node.attr("fmod") and (dtype := node[0].dtype) is not None and dtype.is_floating_point()


@form("Mod")
def truncated_float_mod(node: NodeView) -> bool:
    """Mod of floats with `fmod=1`."""
    return bool(node.attr("fmod")) and node[0].dtype not in (None, *INTEGERS)


@form("Max", "Mean", "Min", "Sum")
def single_operand(node: NodeView) -> bool:
    """Max, Mean, Min or Sum of a single input."""
    return len(node.inputs) == 1


@form("Equal")
def infinity_test(node: NodeView) -> bool:
    """A test for infinity on a value that has not passed a Relu."""
    is_infinity = node[1].size == 1 and node[1].is_constant and node[1].value in (math.inf, -math.inf)
    return is_infinity and node.producer(0, "Relu") is None


@form("IsNaN")
def nan_guard(node: NodeView) -> bool:
    """IsNaN behind a Softmax in which a whole row can be minus infinity."""
    if (softmax := node.producer(0, "Softmax")) is None or (source := softmax.input_value(0)) is None:
        return False
    scores = range_of(source, node.facts)
    return scores.lo == -math.inf and not scores.nan


@form("Cast")
def cast_of_sign_or_byte(node: NodeView) -> bool:
    """A Cast to BOOL of an integer that can be negative, or from UINT8 to a float."""
    if node.outputs[0].dtype == ir.DataType.BOOL:
        return node[0].dtype in INTEGERS and can_be_negative(node, 0)
    return node[0].dtype == ir.DataType.UINT8 and node.outputs[0].dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)


@form(*("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"))
def random_seed(node: NodeView) -> bool:
    """A random operator with a `seed`."""
    return "seed" in node.node.attributes


@form("Clip")
def computed_bound(node: NodeView) -> bool:
    """Clip with a bound that is not a constant."""
    sources = ((fact, node.producer(at, *DEQUANTIZING)) for at, fact in enumerate(node.inputs) if at and fact)
    return not all((source[0] if source else fact).is_constant for fact, source in sources)
