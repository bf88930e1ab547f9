"""Forms of elementwise and random operators."""

from __future__ import annotations

import math

import onnx_ir as ir

from polyfix.facts import NodeView
from polyfix.facts.ranges import range_of
from polyfix.forms.form import form
from polyfix.forms.indexing import can_be_negative
from polyfix.forms.types import INTEGERS
from polyfix.ir.traits import DEQUANTIZING, ELEMENTWISE

_MAX_CHAIN = 32
LEAST_EXPONENT = -87  # its Exp is about the smallest normal FLOAT


@form("Mod")
def floored_float_mod(node: NodeView) -> bool:
    """Mod of floats without `fmod=1`."""
    return not node.attr("fmod") and (dtype := node[0].dtype) is not None and dtype.is_floating_point()


@form("Mod")
def truncated_float_mod(node: NodeView) -> bool:
    """Mod of floats with `fmod=1`."""
    return bool(node.attr("fmod")) and (dtype := node[0].dtype) is not None and dtype.is_floating_point()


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
    """A Cast to BOOL of an integer that can be negative or of FLOAT16, or from UINT8 to a float."""
    if node.outputs[0].dtype == ir.DataType.BOOL:
        if node[0].dtype == ir.DataType.FLOAT16:
            return True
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


@form("Cast")
def cast_to_byte(node: NodeView) -> bool:
    """A Cast to UINT8 of an integer that may not fit."""
    if node[0].dtype not in INTEGERS or node.outputs[0].dtype != ir.DataType.UINT8:
        return False
    values = range_of(node.node.inputs[0], node.facts)  # type: ignore[arg-type]
    return values.lo < 0 or values.hi > 255


@form("Cast")
def cast_of_truncated(node: NodeView) -> bool:
    """A Cast of an integer that has just been cast from a float, as in `x.long().float()`."""
    first, result = node.producer(0, "Cast"), node.outputs[0].dtype
    if first is None or first[0].dtype is None or result is None or node[0].dtype not in INTEGERS:
        return False
    return first[0].dtype.is_floating_point() and (result == ir.DataType.INT64 or not result.is_integer())


@form("Cast")
def cast_of_transposed(node: NodeView) -> bool:
    """A Cast to INT64 behind a Transpose, with at most elementwise operators between."""
    if node.outputs[0].dtype != ir.DataType.INT64:
        return False
    chain = [node]
    for step in chain:
        producers = (step.producer(at, "Transpose", *ELEMENTWISE) for at in range(len(step.inputs)))
        chain += [each for each in producers if each and len(chain) < _MAX_CHAIN]
    return any(step.operator == "Transpose" and step[0].dtype != ir.DataType.INT64 for step in chain)


@form("Div")
def division_by_power_of_two(node: NodeView) -> bool:
    """Div of integers that can be negative by one constant power of two."""
    if node[0].dtype not in INTEGERS or node[1].size != 1 or node[1].value is None:
        return False
    divisor = int(node[1].value.item())
    return divisor > 1 and divisor.bit_count() == 1 and can_be_negative(node, 0)


@form("Mul")
def integer_outer_product(node: NodeView) -> bool:
    """Mul of integers on four axes, where both operands are broadcast."""
    result = node.outputs[0]
    return result.dtype in INTEGERS and result.rank == 4 and result.size not in (None, node[0].size, node[1].size)


@form("Exp", "Softplus")
def exp_underflows(node: NodeView) -> bool:
    """Exp or Softplus of floats that can be below -87."""
    x = node.input_value(0)
    return x is not None and node.producer(0, *DEQUANTIZING) is None and range_of(x, node.facts).lo < LEAST_EXPONENT


@form("Pow")
def power_of_negative_zero(node: NodeView) -> bool:
    """Pow of floats that may be -0, with an exponent that is even or 1/2."""
    exponent = node[1].value
    if node[0].dtype in INTEGERS or node.producer(0, "Abs", *DEQUANTIZING) or exponent is None or exponent.size != 1:
        return False
    return exponent.item() == 0.5 or (exponent.item() > 0 and exponent.item() % 2 == 0)


@form("RandomNormalLike", "RandomUniformLike")
def random_like_constant(node: NodeView) -> bool:
    """Random numbers in the shape of an initializer."""
    return node.is_initializer(0)


@form("GreaterOrEqual", "LessOrEqual")
def comparison_without_shape(node: NodeView) -> bool:
    """GreaterOrEqual or LessOrEqual before opset 16, where ONNX infers no shape for it."""
    return node.since < 16
